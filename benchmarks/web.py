"""The settings API: usage over a year of requests, a session's turns meanwhile, and a save of a large config."""

import time
from contextlib import closing
from datetime import date, timedelta
from statistics import median
from unittest.mock import patch

import anyio
import tomlkit

from acp_adapter.messages import Spend, Usage
from acp_adapter.store import sessions
from acp_adapter.store.attempts import add_attempt
from acp_adapter.store.database import Database
from benchmarks._gauges import milliseconds
from tests.harness.attempts import attempt
from tests.harness.settings_page import settings_server
from tests.harness.world import POOL, open_world

DAYS = 365
ROUNDS = 21
TURNS = 200
SPENDS = [Spend(f"model-{n}", n > 0, 1, Usage(900, 8000, 0, 300), 0.002, 0.02) for n in range(5)]


async def measure() -> dict[str, float]:
    async with open_world(strict=False) as world, settings_server(world.home) as web:
        return await _usage(web) | await _turns(world, web) | await _save(world, web)


async def _usage(web) -> dict[str, float]:
    _record(web.home, 10_000)
    few = await _read_usage(web, 10_000)
    _record(web.home, 90_000)
    many = await _read_usage(web, 100_000)
    _record_attempts(web.home, 20_000)
    with_attempts = await _read_usage(web, 100_000)
    return {
        "usage of 10,000 requests, ms": few,
        "usage of 100,000 requests, ms": many,
        "the second over the first": many / few,
        "usage with 20,000 attempts too, ms": with_attempts,
    }


def _record(home, requests):
    """One by one, as sessions do, spread evenly over a year."""

    class Calendar:
        day = date.today()

        @classmethod
        def today(cls):
            return cls.day

    last = Calendar.day
    with closing(Database(home)) as database, patch.object(sessions, "date", Calendar):
        database.run("INSERT OR IGNORE INTO sessions VALUES (1, 'earlier', '/', NULL, 0, '')")
        earlier = sessions.find(database, "earlier")
        for number in range(requests):
            Calendar.day = last - timedelta(number * DAYS // requests)
            earlier.add_spend(SPENDS[number % len(SPENDS)])


def _record_attempts(home, count):
    """Five models in twenty projects, spread evenly over a year."""
    now = time.time()
    with closing(Database(home)) as database:
        for number in range(count):
            who = {"model": f"fake:model-{number % 5}", "main_model": "fake:model-0", "project": f"/{number // 5 % 20}"}
            when = now - number * (DAYS - 1) * 86_400 / count
            add_attempt(database, attempt(time=when, session="s", verdict="passed" if number % 3 else "failed", **who))


async def _read_usage(web, requests) -> float:
    items = (await web.get("usage")).json()["items"]
    assert (len(items), sum(item["requests"] for item in items)) == (DAYS * len(SPENDS), requests)
    return median([await milliseconds(web.get("usage")) for _ in range(ROUNDS)])


async def _turns(world, web) -> dict[str, float]:
    async def keep_reading():
        while True:
            (await web.get("usage")).raise_for_status()

    async def take_turns():
        session = await editor.new_session()
        await editor.prompt(session, "Warm up")
        return [await milliseconds(editor.prompt(session, "Hello")) for _ in range(TURNS)]

    async with world.editor() as editor:
        alone = await take_turns()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep_reading)
            beside = await take_turns()
            tasks.cancel_scope.cancel()
    items = (await web.get("usage")).json()["items"]
    assert sum(item["requests"] for item in items if item["model"] == "main") == 2 * (TURNS + 1)
    return {
        "a session's turn, median ms": median(alone),
        "the same while usage is read nonstop, median ms": median(beside),
        "the same, slowest ms": max(beside),
    }


async def _save(world, web) -> dict[str, float]:
    model = '\n# Model {0}\n[models.m{0}]\nprovider = "fake"\nmodel = "id-{0}"\nmax_context_size = 8192\n'
    world.configure(POOL + "".join(model.format(number) for number in range(198)))
    ours, theirs = [], []
    for steps in range(1, ROUNDS + 1):
        ours.append(await milliseconds(web.post("config", {"subagent": {"max_steps": steps}})))
        assert (web.saved["subagent"]["max_steps"], len(web.saved["models"])) == (steps, 200)
        theirs.append(_tomlkit_alone(web.file))
    return {
        "a save with 200 models, ms": median(ours),
        "tomlkit's own read and write, ms": median(theirs),
        "the save over tomlkit": median(ours) / median(theirs),
    }


def _tomlkit_alone(file) -> float:
    start = time.perf_counter()
    file.with_suffix(".copy").write_text(tomlkit.dumps(tomlkit.parse(file.read_text())))
    return (time.perf_counter() - start) * 1000
