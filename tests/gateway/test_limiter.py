"""The limiter: its state machine alone, then the whole gateway on a virtual clock."""

import random
from itertools import pairwise
from math import inf

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_adapter.gateway.limiter import MEMORY, OPENING, SHORT_WAIT, Throttle
from acp_adapter.providers.errors import ProviderError
from tests.harness.limits import (
    at_once,
    changing,
    fixed_window,
    ideal_seconds,
    naming_one_second,
    sliding_window,
    token_bucket,
)
from tests.harness.simulation import Server, World, model, simulated

STEPS = st.tuples(
    st.sampled_from(["start", "start", "start", "eager", "served", "served", "rejected", "failed"]),
    st.sampled_from([0, 0, 0.01, 0.3, 7, 45, 200]),  # seconds since the last step
    st.sampled_from([0, 0, 0.5, 9, 50]),  # a rejection's wait
    st.integers(0, 99),  # which request ends
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(STEPS, min_size=20, max_size=120), st.sampled_from([None, 1, 3]))
def test_any_history_keeps_the_ceiling_and_the_hints_and_never_jams(steps, ceiling):
    throttle, flying, now, hinted_until, rejections = Throttle(), [], 0.0, 0.0, 0
    for step, elapsed, wait, which in steps:
        now += elapsed
        if step in ("start", "eager"):
            if throttle.delay(now, ceiling, eager=step == "eager") == 0:
                assert now >= hinted_until
                flying.append(throttle.start(now))
        elif flying:
            started = flying.pop(which % len(flying))
            throttle.end(now)
            if step == "served":
                throttle.served(now, started)
            elif step == "rejected":
                throttle.rejected(now, started, wait, crowded=which < 70)
                rejections += 1
                if not flying and wait <= SHORT_WAIT:
                    hinted_until = max(hinted_until, now + wait)
        delay = throttle.delay(now, ceiling)
        assert throttle.active == len(flying) <= (ceiling or inf)
        assert 0 <= throttle.delay(now, ceiling, eager=True) <= delay
        assert flying or delay <= MEMORY, "with nothing in flight, only the clock can wake the queue"
        assert delay == inf or throttle.delay(now + delay + 1e-9, ceiling) == 0
        assert rejections or delay == 0 or len(flying) >= (ceiling or OPENING), "nothing waits before a rejection"


LIMITS = {
    "1 at once": lambda: at_once(1),
    "2 at once": lambda: at_once(2),
    "4 at once": lambda: at_once(4),
    "16 at once": lambda: at_once(16),
    "falling": lambda: changing(at_once(8), 1, at_once(2)),
    "rising": lambda: changing(at_once(2), 4, at_once(8)),
    "rising far": lambda: changing(at_once(4), 1, at_once(16)),
    "10 a minute": lambda: sliding_window(10, 60),
    "20 a minute": lambda: sliding_window(20, 60),
    "32 a calendar minute": lambda: fixed_window(32, 60),
    "60 a minute": lambda: sliding_window(60, 60),
    "20 a minute, refilled evenly": lambda: token_bucket(20, 1 / 3),
    "8 a second": lambda: sliding_window(8, 1),
    "one every half second": lambda: token_bucket(1, 2),
    "one every twentieth of a second": lambda: token_bucket(1, 20),
}


HINTED = ["4 at once", "20 a minute", "60 a minute", "20 a minute, refilled evenly", "8 a second"]


@pytest.mark.parametrize(("limit", "hints"), [(name, False) for name in LIMITS] + [(name, True) for name in HINTED])
@pytest.mark.parametrize("parallel", [32, 64])
@simulated
async def test_a_swarm_finds_an_unknown_limit(limit, hints, parallel):
    server = Server(LIMITS[limit](), hints=hints)
    world = World(cheap=server)
    assert await world.swarm(model("cheap"), 64, parallel=parallel) == ["cheap"] * 64
    assert anyio.current_time() <= 1.5 * ideal_seconds(LIMITS[limit](), 64, server.latency, parallel)
    assert server.rejected <= 48
    assert world.notices == ["cheap is rate-limited; requests are waiting their turn."]


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize(("latency", "jitter"), [(0.25, 0), (1, 0.3)])
@simulated
async def test_a_wait_of_one_second_binds_its_request_and_slows_no_other(limit, latency, jitter):
    sent = {}
    server = Server(naming_one_second(LIMITS[limit]()), latency=latency, jitter=jitter, hints=True)
    server.fault = lambda prompt: sent.setdefault(prompt.system, []).append(anyio.current_time())
    assert await World(cheap=server).swarm(model("cheap"), 64) == ["cheap"] * 64
    assert anyio.current_time() <= 1.5 * ideal_seconds(LIMITS[limit](), 64, latency, 32)
    assert min(later - earlier for times in sent.values() for earlier, later in pairwise(times)) >= 1


@pytest.mark.parametrize("limit", ["4 at once", "rising", "20 a minute", "8 a second", "one every half second"])
@simulated
async def test_answers_that_outlast_a_rate_limit_do_not_make_it_a_concurrency_limit(limit):
    server = Server(LIMITS[limit](), latency=5, jitter=0.5)
    assert await World(cheap=server).swarm(model("cheap"), 64) == ["cheap"] * 64
    assert anyio.current_time() <= 1.5 * ideal_seconds(LIMITS[limit](), 64, server.latency, 32)
    assert server.rejected <= 72


@pytest.mark.parametrize(
    ("limit", "latency", "jitter"),
    [
        (lambda: sliding_window(21, 1), 0.15, 0.2),
        (lambda: fixed_window(19, 1), 0.15, 0.2),
        (lambda: token_bucket(1, 2), 0.15, 0.1),
        (lambda: token_bucket(1, 18), 2, 0.3),
        (lambda: token_bucket(2, 20), 0.15, 0.09),
        (lambda: token_bucket(1, 17), 0.4, 0.06),
        (lambda: changing(at_once(20), 3.4, at_once(15)), 2, 0.36),
        (lambda: changing(at_once(3), 1.45, at_once(19)), 0.4, 0.1),
        (lambda: at_once(2), 20, 0.2),
    ],
)
@simulated
async def test_rates_with_no_burst_and_short_windows_are_found_quickly_and_politely(limit, latency, jitter):
    server = Server(naming_one_second(limit()), latency=latency, jitter=jitter, hints=True)
    await World(cheap=server).swarm(model("cheap"), 64)
    assert anyio.current_time() <= 1.5 * ideal_seconds(limit(), 64, latency, 32)
    assert server.rejected <= 64


@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_rejections_at_random_do_not_bring_a_swarm_to_a_crawl(seed):
    dice = random.Random(seed)
    server = Server(lambda now, active: 1.0 if dice.random() < 0.25 else None, latency=3, jitter=0.3, hints=True)
    assert await World(cheap=server).swarm(model("cheap"), 192, attempts=9) == ["cheap"] * 192
    assert anyio.current_time() <= 5 * 18, "with no rejections it takes six rounds of 3 s"


@pytest.mark.parametrize("accepted", [0, 1, 20])
@pytest.mark.parametrize("round_trip", [0.001, 0.3])
def test_a_provider_that_takes_no_more_is_asked_ever_less_often(accepted, round_trip):
    throttle, now, tries = Throttle(), 0.0, 0
    for _ in range(accepted):
        throttle.start(now)
    while (now := now + throttle.delay(now, None)) < 600 and tries < 100:
        start, now, tries = throttle.start(now), now + round_trip, tries + 1
        throttle.end(now)
        throttle.rejected(now, start, 0.0, crowded=True)
    assert tries < 40


@simulated
async def test_a_minute_of_rejections_after_one_answer_is_not_taken_for_one_request_a_minute():
    world = World(cheap=Server(changing(at_once(99), 0.1, changing(at_once(0), 61, at_once(99)))))
    await world.call(model("cheap"), world.main)
    assert await world.swarm(model("cheap"), 32) == ["cheap"] * 32
    assert anyio.current_time() < 120


@simulated
async def test_a_swarm_need_not_wait_once_the_main_agent_has_got_through():
    server = Server(changing(at_once(0), 20, at_once(99)))
    world = World(cheap=server)
    assert await world.call(model("cheap"), world.main) == "cheap"
    through = anyio.current_time()
    await world.swarm(model("cheap"), 32)
    assert anyio.current_time() < through + 2 * server.latency


@simulated
async def test_the_hints_of_a_first_burst_do_not_put_off_growth():
    server = Server(changing(at_once(1), 2, at_once(8)), hints=True)
    await World(cheap=server).swarm(model("cheap"), 64)
    assert anyio.current_time() < 10, "one at a time takes 16 s"


@simulated
async def test_with_no_limit_only_a_first_large_burst_waits_and_only_for_a_moment():
    server = Server()
    await World(cheap=server).swarm(model("cheap"), 400, parallel=200)
    assert server.arrivals[:32] == [0] * 32
    assert server.arrivals[199] < 0.04
    assert server.arrivals[200:] == pytest.approx([first + 0.2525 for first in server.arrivals[:200]])


@simulated
async def test_tries_above_the_limit_use_no_attempts_of_a_model_that_shares_it():
    busy = Server(latency=100)
    world = World(busy=busy, waiting=Server(lambda now, active: at_once(1)(now, active + busy.active)))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(world.call, model("busy", provider="shared"))
        await anyio.sleep(2)
        assert await world.call(model("waiting", provider="shared")) == "waiting"
    assert world.servers["waiting"].rejected < 12


@simulated
async def test_waiting_in_line_uses_no_attempts():
    assert await World(cheap=Server(at_once(1))).swarm(model("cheap"), 40, attempts=1) == ["cheap"] * 40


@simulated
async def test_a_learned_limit_is_forgotten_when_idle():
    server = Server(at_once(2))
    world = World(cheap=server)
    await world.swarm(model("cheap"), 8)
    server.limit = None
    await anyio.sleep(MEMORY + 1)
    await world.swarm(model("cheap"), 32)
    assert server.peak == 32


@simulated
async def test_a_brief_stall_does_not_slow_a_swarm_for_long():
    server = Server(changing(at_once(99), 30, changing(at_once(0), 31, at_once(99))), latency=10)
    world = World(cheap=server)
    for _ in range(3):
        await world.call(model("cheap"), world.main)
    assert await world.swarm(model("cheap"), 32) == ["cheap"] * 32
    assert anyio.current_time() < 30 + 5 * 10


@simulated
async def test_a_lone_rejection_does_not_slow_the_next_swarm():
    server = Server(changing(at_once(99), 0.1, changing(at_once(0), 1, at_once(99))), hints=True)
    world = World(cheap=server)
    assert [await world.call(model("cheap"), world.main) for _ in range(2)] == ["cheap"] * 2
    await world.swarm(model("cheap"), 32)
    assert (server.rejected, server.peak) == (1, 32)


@simulated
async def test_a_hint_holds_every_model_of_the_provider_and_no_other():
    errors = [ProviderError("rate_limit", "slow down", retry_after=3)]
    world = World(a=Server(fault=lambda _: errors and errors.pop()), b=Server(), other=Server())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(world.call, model("a", provider="shared"))
        await anyio.sleep(1)
        tasks.start_soon(world.call, model("b", provider="shared"))
        tasks.start_soon(world.call, model("other"))
    assert min(world.servers["a"].arrivals[1], *world.servers["b"].arrivals) >= 3
    assert world.servers["other"].arrivals == [1]


@pytest.mark.parametrize(("limit", "ceiling"), [(at_once(2), None), (None, 2)])
@simulated
async def test_the_main_agent_takes_the_next_slot(limit, ceiling):
    server = Server(limit, latency=10)
    world, shared = World(shared=server), model("shared", max_concurrency=ceiling)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(world.swarm, shared, 64)
        await anyio.sleep(5)
        assert await world.call(shared, world.main) == "shared"
        assert anyio.current_time() < 21
    assert server.peak == 2


@simulated
async def test_the_main_agent_is_not_bound_by_a_guess():
    server = Server(changing(at_once(2), 5, at_once(9)), latency=10)
    world = World(shared=server)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(world.swarm, model("shared"), 64)
        await anyio.sleep(5)
        await world.call(model("shared"), world.main)
        assert anyio.current_time() < 16


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.sampled_from([0, 0.001, 0.1, 0.2525, 0.3, 0.505, 1, inf]), min_size=5, max_size=30), st.booleans())
@simulated
async def test_cancelled_waiters_lose_no_slot(deadlines, learned):
    server = Server(at_once(2) if learned else None)
    world, binding, finished = World(cheap=server), model("cheap", max_concurrency=3), []

    async def member(deadline):
        with anyio.move_on_after(deadline):
            finished.append(await world.call(binding))
        assert anyio.current_time() <= deadline + 1e-6

    async with anyio.create_task_group() as tasks:
        for deadline in deadlines:
            tasks.start_soon(member, deadline)
    assert finished.count("cheap") == len(finished) >= deadlines.count(inf)
    assert server.peak <= 3
    server.limit, server.peak = None, 0
    await anyio.sleep(MEMORY + 1)
    await world.swarm(binding, 6)
    assert server.peak == 3
