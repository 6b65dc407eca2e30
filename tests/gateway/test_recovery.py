"""Retries and fail-overs that take minutes, on a virtual clock."""

from itertools import pairwise

import anyio
import pytest

from acp_adapter.gateway.gateway import ModelFailed
from acp_adapter.providers.errors import ProviderError
from tests.harness.limits import at_once, changing
from tests.harness.simulation import Server, World, model, simulated

WITH_SPARE = model("first", model("spare"))


def failing(kind, retry_after=None, times=10**6):
    left = iter(range(times))
    return Server(fault=lambda _: next(left, None) is not None and ProviderError(kind, "no", retry_after=retry_after))


@pytest.mark.parametrize(("kind", "expected"), [("outage", [0.5, 1, 2, 4]), ("rate_limit", [1, 4, 16, 45])])
@simulated
async def test_back_off_grows_and_ends_in_a_named_failure(kind, expected):
    world = World(first=failing(kind))
    failure = await world.call(model("first", provider="acme"), world.main)
    assert str(failure) == "first failed (provider acme, model first, after 5 attempts): no."
    assert failure.kind == kind
    waits = [later - earlier for earlier, later in pairwise(world.servers["first"].arrivals)]
    assert waits == pytest.approx(expected, rel=0.27)
    assert [notice[-17:] for notice in world.notices] == [f"(attempt {n} of 5)." for n in (2, 3, 4, 5)]


@pytest.mark.parametrize(("kind", "status"), [("outage", 529), ("rate_limit", 429)])
@pytest.mark.parametrize("who", ["main", 1, 32])
@pytest.mark.parametrize("fallback", [False, True])
@simulated
async def test_a_busy_minute_is_outlasted_unless_there_is_a_fallback(kind, status, who, fallback):
    busy = Server(fault=lambda _: anyio.current_time() < 61 and ProviderError(kind, "no", status=status))
    world, binding = World(first=busy, spare=Server()), WITH_SPARE if fallback else model("first")
    results = [await world.call(binding, world.main)] if who == "main" else await world.swarm(binding, who)
    assert set(results) == {"spare" if fallback else "first"}
    assert anyio.current_time() < (10 if fallback else 90)
    assert fallback or any("etrying in" in notice or "another minute" in notice for notice in world.notices)


@pytest.mark.parametrize("kind", ["outage", "rate_limit"])
@pytest.mark.parametrize("hint", [0.01, 2, 45])
@simulated
async def test_a_hint_is_honoured(kind, hint):
    world = World(first=failing(kind, hint, times=1))
    assert await world.call(model("first"), world.main) == "first"
    assert hint <= world.servers["first"].arrivals[1] <= hint * 1.1 + 0.01


@pytest.mark.parametrize(("kind", "hint"), [("quota", None), ("rate_limit", 86400), ("outage", 86400)])
@simulated
async def test_a_hopeless_wait_fails_at_once(kind, hint):
    world = World(first=failing(kind, hint))
    assert isinstance(await world.call(model("first"), world.main), ModelFailed)
    assert len(world.servers["first"].arrivals) == 1


@pytest.mark.parametrize("kind", ["rejected", "overflow", "stale_thinking"])
@simulated
async def test_what_a_retry_cannot_mend_neither_retries_nor_moves(kind):
    world = World(first=failing(kind), spare=Server())
    assert (await world.call(WITH_SPARE)).kind == kind
    assert (len(world.servers["first"].arrivals), world.servers["spare"].arrivals) == (1, [])


@simulated
async def test_a_stale_connection_is_retried_quietly_but_not_for_ever():
    world = World(first=failing("stale_connection", times=2), broken=failing("stale_connection"))
    assert await world.call(model("first"), world.main, attempts=1) == "first"
    assert world.notices == []
    assert (await world.call(model("broken"), world.main)).kind == "outage"


@pytest.mark.parametrize(
    ("kind", "hint", "tries"),
    [
        ("quota", None, 1),
        ("rate_limit", 11, 1),
        ("rate_limit", 6, 2),
        ("rate_limit", None, 3),
        ("outage", None, 2),
        ("outage", 11, 1),
    ],
)
@simulated
async def test_when_work_moves_and_when_it_comes_back(kind, hint, tries):
    world = World(first=failing(kind, hint, times=tries), spare=Server())
    assert await world.call(WITH_SPARE) == "spare"
    assert world.servers["spare"].arrivals[0] <= 10
    assert world.notices[-1].endswith("; continuing on spare.")
    assert world.gateway.model_in_use(WITH_SPARE).name == "spare"
    world.next_turn()
    assert await world.call(WITH_SPARE, world.main) == "spare"
    assert len(world.servers["first"].arrivals) == tries
    await anyio.sleep(301)
    assert await world.call(WITH_SPARE) == "first"


@pytest.mark.parametrize(("kind", "hint"), [("outage", None), ("rate_limit", 9)])
@simulated
async def test_a_passing_fault_moves_nothing(kind, hint):
    assert await World(first=failing(kind, hint, times=1), spare=Server()).call(WITH_SPARE) == "first"


@simulated
async def test_a_swarm_that_is_getting_through_stays_on_its_model():
    world = World(first=Server(at_once(2), latency=30), spare=Server())
    assert await world.swarm(WITH_SPARE, 64) == ["first"] * 64


@simulated
async def test_a_queue_follows_the_first_member_to_the_fallback():
    world = World(first=Server(changing(at_once(4), 0.5, at_once(0))), spare=Server())
    results = await world.swarm(WITH_SPARE, 64)
    assert (results.count("first"), results.count("spare")) == (8, 56)
    assert anyio.current_time() < 12
    assert len(world.notices) == 2


@simulated
async def test_a_long_wait_for_one_model_leaves_its_neighbour_free():
    world = World(first=failing("rate_limit", 60), spare=Server())
    assert await world.call(model("first", model("spare", provider="acme"), provider="acme")) == "spare"
    assert anyio.current_time() < 1


@simulated
async def test_the_list_is_followed_in_order_and_its_end_names_every_cause():
    world = World(first=failing("quota", times=1), second=failing("outage"), third=failing("outage"))
    chain = model("first", model("second"), model("third"))
    failure = await world.call(chain, world.main)
    assert [len(server.arrivals) for server in world.servers.values()] == [1, 2, 5]
    assert failure.binding.name == "third"
    assert str(failure).endswith("It was a fallback: first is out of quota; second is failing.")
    world.servers["first"].fault = None
    world.servers["third"].fault = lambda _: ProviderError("quota", "no")
    await world.call(chain, world.main)
    assert await world.call(chain, world.main) == "first", "with every model cooling down, the first is tried again"


@pytest.mark.parametrize(("kind", "most"), [("outage", 45), ("rate_limit", 25), ("quota", 8)])
@simulated
async def test_a_provider_that_is_down_fails_a_swarm_quickly_and_is_tried_again_later(kind, most):
    world = World(first=failing(kind))
    results = await world.swarm(model("first"), 200, parallel=8)
    assert {failure.kind for failure in results} == {kind}
    assert len(world.servers["first"].arrivals) <= most
    assert anyio.current_time() < (90 if kind == "rate_limit" else 30)
    assert sum("can be resumed" in notice for notice in world.notices) == 1
    world.servers["first"].fault = None
    world.servers["main"] = Server()
    await world.call(model("main"), world.main)
    assert await world.swarm(model("first"), 8) == ["first"] * 8


@simulated
async def test_a_fallback_is_not_sent_more_than_its_window():
    world = World(first=failing("quota"), spare=Server())
    failure = await world.call(WITH_SPARE, tokens=WITH_SPARE.fallback[0].window + 1)
    assert (failure.kind, failure.binding.name, world.servers["spare"].arrivals) == ("overflow", "spare", [])
    assert await world.call(WITH_SPARE, tokens=1000) == "spare"


@simulated
async def test_another_key_starts_afresh():
    world = World(first=failing("quota", times=1), spare=Server())
    assert await world.call(model("first", model("spare"), api_key="old")) == "spare"
    assert await world.call(model("first", model("spare"), api_key="new")) == "first"


@pytest.mark.parametrize("kind", ["outage", "rate_limit"])
@pytest.mark.parametrize("parallel", [1, 8])
@simulated
async def test_one_request_that_always_fails_spoils_no_other(kind, parallel):
    world = World(first=Server(fault=lambda prompt: prompt.system == "3" and ProviderError(kind, "no")))
    results = await world.swarm(model("first"), 20, parallel=parallel)
    assert [index for index, result in enumerate(results) if result != "first"] == [3]
