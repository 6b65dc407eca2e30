"""Choosing a ladder and recording an attempt, with 100,000 attempts stored."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from acp_adapter.costs.recorder import AttemptRecorder
from acp_adapter.pool.choose import ModelRequest
from acp_adapter.pool.route import learned_route
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store.database import Database
from tests.harness.attempts import attempt

_ATTEMPTS, _PROJECTS = 100_000, 50
_MODELS = [f"m{number}" for number in range(7)]  # The first is the main model.


def _config() -> str:
    head = 'default_model = "m0"\n[providers.p]\nbase_url = "http://127.0.0.1:1"\n'
    model = '[models.{0}]\nprovider = "p"\nmodel = "{0}"\nprice = {{ input = 1, output = 2 }}\n'
    return f'{head}{"".join(map(model.format, _MODELS))}[subagent]\nroute = "learned"\nproviders = ["p"]\n'


def _median_us(work: Callable[[int], object], rounds: int) -> float:
    times = []
    for number in range(rounds):
        start = time.perf_counter()
        work(number)
        times.append(time.perf_counter() - start)
    return median(times) * 1e6


async def measure() -> dict[str, float]:
    with TemporaryDirectory() as folder, closing(Database(Path(folder))) as database:
        (path := Path(folder, "config.toml")).write_text(_config())
        settings, recorder, chance = ConfigSource(path).current(), AttemptRecorder(database, "", "/0"), Random(0)
        caller = settings.bind("m0")

        def add(number: int) -> None:
            model, verdict = chance.choice(_MODELS), "passed" if chance.random() < 0.6 else "failed"
            task = {"project": f"/{number % _PROJECTS}", "escalated": chance.random() < 0.4}
            recorder.add(attempt(model=f"p:{model}", verdict=verdict, cost=1 if model == "m0" else 0.05, **task))

        def route(seed: int) -> None:
            assert len(learned_route(settings, ModelRequest(), caller, recorder.track_record("coder"), str(seed))) == 4

        return {
            "Record an attempt (µs)": _median_us(add, _ATTEMPTS),
            f"Read the record and choose from 6 models, {_ATTEMPTS:,} attempts stored (µs)": _median_us(route, 1000),
        }
