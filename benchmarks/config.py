"""Loading and saving the config, at a usual size and at large ones, and choosing a subagent's model."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit

from acp_adapter.pool.choose import ModelRequest, choose
from acp_adapter.settings.source import ConfigSource


def _config(count: int) -> str:
    head = 'default_model = "m0"\n[providers.p]\nbase_url = "http://127.0.0.1:1"\n'
    model = '\n# Model {0}\n[models.m{0}]\nprovider = "p"\nmodel = "x{0}"\nprice = {{ input = 1, output = 2 }}\n'
    pool = "".join(f'm{number} = "a hint"\n' for number in range(count))
    return (
        f'{head}{"".join(map(model.format, range(count)))}[subagent]\ndefault_model = "m0"\n[subagent.models]\n{pool}'
    )


def _best_ms(work: Callable[[int], object], rounds: int = 5) -> float:
    times = []
    for number in range(rounds):
        start = time.perf_counter()
        work(number)
        times.append(time.perf_counter() - start)
    return min(times) * 1000


def _at_size(path: Path, count: int) -> dict[str, float]:
    path.write_text(_config(count))
    source = ConfigSource(path)
    load = _best_ms(lambda _: ConfigSource(path).current().models)
    save = _best_ms(lambda number: source.update(lambda _: {"subagent": {"default_model": f"m{number + 1}"}}), rounds=4)
    reference = _best_ms(lambda _: tomlkit.dumps(tomlkit.parse(path.read_text())), rounds=2)
    settings = source.current()
    caller = settings.bind("m0")
    assert len(settings.models) == count
    assert choose(settings, ModelRequest(), caller).name == "m4"
    return {
        f"Load, {count:,} models (ms)": load,
        f"Save, {count:,} models (ms)": save,
        f"tomlkit's own parse and dump, {count:,} models (ms)": reference,
        f"Choose, {count:,} models (µs)": _best_ms(lambda _: choose(settings, ModelRequest(), caller), rounds=100)
        * 1000,
    }


async def measure() -> dict[str, float]:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "config.toml"
        return {label: figure for count in (5, 200, 2000) for label, figure in _at_size(path, count).items()}
