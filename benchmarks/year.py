"""`usage`, `sessions` and a start on a year of data: 5 sessions a day, and ten times that."""

import os
import time
from contextlib import closing
from datetime import date
from random import Random
from statistics import median

from acp_adapter.store import sessions
from acp_adapter.store.attempts import add_attempt
from acp_adapter.store.database import Database
from benchmarks._gauges import command_cpu_milliseconds
from tests.harness.attempts import attempt
from tests.harness.delegation import delegating, spawn
from tests.harness.world import POOL, open_world

DAYS, PROJECTS, ATTEMPTS_A_SESSION = 365, 20, 4
RUNS = 3
COMMANDS = ("usage", "usage --days 365", "sessions", "sessions --all", "run Hello", "run --continue Hello")


async def measure():
    figures = {}
    for count in (0, 5 * DAYS, 50 * DAYS):
        async with open_world(strict=False) as world:
            world.configure(f'{POOL}route = "learned"\n')
            delegating(world, spawn("Work"))
            await world.run("run", "Go")
            copy_the_session(world, count)
            for line in COMMANDS:
                costs = [await command_cpu_milliseconds(command(world, line)) for _ in range(RUNS)]
                figures[f"{count:,} sessions: {line}, CPU ms"] = median(costs)
            costs = [await command_cpu_milliseconds(in_editor(world)) for _ in range(RUNS)]
            figures[f"{count:,} sessions: session/list, a subagent, /usage and /pool over ACP, CPU ms"] = median(costs)
    return figures


def copy_the_session(world, count):
    """With a short log, its spending and some attempts, spread evenly over the days and the projects."""
    dice, now, [original] = Random(0), time.time(), world.stored_sessions()
    with closing(Database(world.home)) as database:
        database.run("PRAGMA synchronous=OFF")
        model = sessions.find(database, original)
        for number in range(count):
            when = now - (count - number) * (DAYS - 1) * 86_400 / count
            project = os.path.join(world.cwd, "other" * (number % PROJECTS)).rstrip("/")
            copy = model.fork(model.state)
            database.run("UPDATE sessions SET cwd = ?, updated = ? WHERE id = ?", (project, int(when * 1e6), copy.id))
            for _ in range(ATTEMPTS_A_SESSION):
                name, verdict = dice.choice(("cheap", "cheap", "main")), dice.choice(("passed", "passed", "failed"))
                fields = {"time": when, "project": project, "session": copy.id, "verdict": verdict}
                add_attempt(database, attempt(model=f"fake:{name}-model", **fields))
        database.run("CREATE TEMP TABLE today AS SELECT * FROM daily_spending")
        for day in range(1, DAYS if count else 0):
            database.run("UPDATE today SET day = ?", (date.fromtimestamp(now - day * 86_400).isoformat(),))
            database.run("INSERT OR IGNORE INTO daily_spending SELECT * FROM today")


async def command(world, line):
    done = await world.run(*line.split())
    assert done.returncode == 0, done.stderr
    assert done.stdout


async def in_editor(world):
    async with world.editor() as editor:
        assert (await editor.request("session/list", cwd=str(world.cwd)))["sessions"]
        delegating(world, spawn("Work", verify="true"))
        session = await editor.new_session("yolo")
        for prompt in ("Go", "/usage", "/pool"):
            await editor.prompt(session, prompt)
        assert "cheap" in editor.said()
