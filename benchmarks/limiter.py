"""A swarm of 64 against providers that answer 429 beyond their limit.

The real process meets a provider that takes 250 ms a request. Then the gateway alone, on a virtual clock, meets limits
and latencies drawn at random. Each case runs with and without `Retry-After: 1`.
"""

import logging
import random
import statistics
import time
from functools import partial

import anyio

from acp_adapter.messages import AssistantMessage
from tests.harness import simulation
from tests.harness.delegation import delegating, header, swarm
from tests.harness.limits import (
    at_once,
    changing,
    fixed_window,
    ideal_seconds,
    naming_one_second,
    sliding_window,
    token_bucket,
    unlimited,
)
from tests.harness.provider import fail, say
from tests.harness.world import POOL, open_world

MEMBERS, PARALLEL, LATENCY = 64, 32, 0.25
HINTS = {"no wait named": {}, "Retry-After: 1": {"retry-after": "1"}}
LIMITS = {
    "1 at once": lambda: at_once(1),
    "2 at once": lambda: at_once(2),
    "4 at once": lambda: at_once(4),
    "16 at once": lambda: at_once(16),
    "8 at once, then 2": lambda: changing(at_once(8), 1, at_once(2)),
    "2 at once, then 8": lambda: changing(at_once(2), 4, at_once(8)),
    "4 at once, then 16": lambda: changing(at_once(4), 1, at_once(16)),
    "480 a minute, in bursts of 8": lambda: token_bucket(8, 8),
}


class Limited:
    def __init__(self, limit, headers):
        self.limit, self.headers, self.first, self.last = limit, headers, None, None
        self.active = self.rejected = 0

    async def __call__(self, request):
        self.first = self.first or time.perf_counter()
        if self.limit(time.perf_counter() - self.first, self.active) is not None:
            self.rejected += 1
            return fail(429, "Too many requests", self.headers)
        self.active += 1
        await anyio.sleep(LATENCY)
        self.active -= 1
        self.last = time.perf_counter()
        return say("Done.")


class Instant:
    async def answer(self, binding, prompt, listener):
        listener.used(simulation.USAGE)
        return AssistantMessage((), binding.author)


async def _overhead_microseconds(calls=5000):
    """The limiter, budgets and ledger alone: no network and no database."""
    world, binding = simulation.World(cheap=Instant()), simulation.model("cheap")
    start = time.perf_counter()
    for _ in range(calls):
        assert await world.call(binding) == "cheap"
    return (time.perf_counter() - start) / calls * 1e6


async def _run(server, parallel):
    async with open_world(strict=False) as world, world.editor() as editor:
        world.configure(f"{POOL}max_parallel = {parallel}\n")
        main = delegating(world, swarm([str(number) for number in range(MEMBERS)]), server)
        await editor.prompt(await editor.new_session(), "Go")
    assert header(main.results[0])["completed"] == str(MEMBERS), main.results[0][:1000]


async def _add_case(figures, name, limit, parallel, headers):
    await _run(server := Limited(limit(), headers), parallel)
    ideal = ideal_seconds(limit(), MEMBERS, LATENCY, parallel)
    figures[f"{name}: time, multiple of the ideal {ideal:g} s"] = (server.last - server.first) / ideal
    figures[f"{name}: rejected requests"] = server.rejected


def _draw_limits(dice):
    size, burst, per_second, per_minute = (
        dice.randint(1, 20),
        dice.randint(2, 12),
        dice.randint(2, 24),
        dice.randint(9, 55),
    )
    return {
        "concurrency": partial(at_once, size),
        "concurrency that changes": partial(changing, at_once(size), dice.uniform(1, 6), at_once(dice.randint(1, 20))),
        "token bucket": partial(token_bucket, burst, per_second),
        "even rate, no burst": partial(token_bucket, 1, per_second),
        "window of a second": partial(dice.choice([sliding_window, fixed_window]), per_second, 1),
        "window of a minute": partial(dice.choice([sliding_window, fixed_window]), per_minute, 60),
    }


@simulation.simulated
async def _simulate(limit, latency, jitter, hints):
    server = simulation.Server(naming_one_second(limit), latency=latency, jitter=jitter, hints=hints)
    assert await simulation.World(cheap=server).swarm(simulation.model("cheap"), MEMBERS) == ["cheap"] * MEMBERS
    return anyio.current_time(), server.rejected


def _simulated_figures(seeds=range(901, 906), draws=40):
    multiples, rejections = {}, {}
    for dice in (dice for dice in map(random.Random, seeds) for _ in range(draws)):
        latency, jitter = dice.choice([0.15, 0.4, 0.7, 2, 3, 8, 20]), dice.uniform(0, 0.4)
        for kind, limit in _draw_limits(dice).items():
            ideal = ideal_seconds(limit(), MEMBERS, latency, PARALLEL, jitter)
            for hint, headers in HINTS.items():
                seconds, rejected = _simulate(limit(), latency, jitter, bool(headers))
                multiples.setdefault(f"{kind}, {hint}", []).append(seconds / ideal)
                rejections.setdefault(hint, []).append(rejected)
    figures = {
        f"virtual clock, {hint}: mean rejections": statistics.mean(counts) for hint, counts in rejections.items()
    }
    for case, found in multiples.items():
        figures[f"virtual clock, {case}: cases of {len(found)} over 1.5 times the ideal"] = sum(x > 1.5 for x in found)
    return figures | {
        f"virtual clock, {case}: {name} multiple of the ideal": summary(found)
        for case, found in multiples.items()
        for name, summary in (("median", statistics.median), ("worst", max))
    }


async def measure() -> dict[str, float]:
    """Time runs from the first member's request to the last answer. The ideal is that of a client told the limit."""
    figures = {"the gateway's own time for a request, µs": await _overhead_microseconds()}
    await _add_case(figures, "no limit", lambda: unlimited, PARALLEL, {})
    async with anyio.create_task_group() as tasks:
        for hint, headers in HINTS.items():
            # This one mostly waits, for a minute, so the others run meanwhile.
            minute = partial(sliding_window, 40, 60)
            tasks.start_soon(_add_case, figures, f"40 in any minute, {hint}", minute, PARALLEL, headers)
            for name, limit in LIMITS.items():
                await _add_case(figures, f"{name}, {hint}", limit, PARALLEL, headers)
            wide = f"4 at once, max_parallel = {MEMBERS}, {hint}"
            await _add_case(figures, wide, LIMITS["4 at once"], MEMBERS, headers)
    logging.disable(logging.WARNING)  # The gateway logs every rejection.
    return figures | await anyio.to_thread.run_sync(_simulated_figures)
