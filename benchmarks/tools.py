"""Search on a large tree beside bare git, and memory with a huge file and huge output."""

import subprocess
import time
from statistics import median

import anyio

from benchmarks._gauges import milliseconds, resident_mib
from tests.harness.editor_workspace import bash, read, workbench
from tests.harness.world import open_world

FILES = 50_000
GIGABYTE = 10**9
RUNS = 7


async def measure() -> dict[str, float]:
    async with open_world(strict=False) as world:
        _plant(world)
        async with workbench(world) as bench:
            await bench.do(read("pkg0/mod0/file0.py"))
            return await _search(world, bench) | await _memory(world, bench)


def _plant(world):
    subprocess.run(["git", "init", "-q"], cwd=world.cwd, env=world.env, check=True)
    world.write(".gitignore", "*.log\n")
    for number in range(FILES):
        rare = number % 1000 == 1
        name = f"pkg{number // 1000}/mod{number // 50}/file{number}.{'rs' if rare else 'py'}"
        world.write(name, "def work(item):\n    return item\n" * 20 + f"needle_{number}\n" * rare)


async def _search(world, bench):
    """A tool's time is that of a whole turn with two model requests."""
    regex = r"needle_\d+"
    races = {
        "Grep": (regex, ["grep", "--no-index", "--exclude-standard", "-InP", regex]),
        "Glob": ("*.rs", ["ls-files", "--others", "--exclude-standard", ":(glob)**/*.rs"]),
    }
    figures = {}
    for tool, (pattern, arguments) in races.items():
        ours, bare = [], []
        for _ in range(RUNS):
            ours.append(await milliseconds(bench.do((tool, {"pattern": pattern}))))
            bare.append(_bare_git(world, arguments, expected=bench.results[0]))
        figures |= {f"{tool} in {FILES:,} files, ms": median(ours), f"bare git {arguments[0]}, ms": median(bare)}
    return figures


def _bare_git(world, arguments, expected):
    start = time.perf_counter()
    done = subprocess.run(["git", *arguments], cwd=world.cwd, env=world.env, capture_output=True, text=True, check=True)
    elapsed = time.perf_counter() - start
    assert done.stdout.strip() == expected
    assert done.stdout.count("\n") == FILES // 1000
    return elapsed * 1000


async def _memory(world, bench):
    with world.write("huge.log", "a line\n" * 10_000).open("r+b") as huge:
        huge.truncate(GIGABYTE)
    reading, _ = await _growth(bench, read("huge.log"))
    assert bench.results[0].startswith("1\ta line\n")
    printing, elapsed = await _growth(bench, bash(f"yes 'a line of output' | head -c {GIGABYTE}; echo end"))
    assert bench.results[0].endswith("end")
    return {
        "Read the head of 1 GB, added MiB": reading,
        "Bash prints 1 GB, added MiB": printing,
        "Bash prints 1 GB, ms": elapsed,
    }


async def _growth(bench, call):
    """The most that memory grew during a call, and the call's time."""
    samples = [resident_mib(bench.editor)]

    async def sample():
        while True:
            samples.append(resident_mib(bench.editor))
            await anyio.sleep(0.001)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(sample)
        elapsed = await milliseconds(bench.do(call))
        tasks.cancel_scope.cancel()
    return max(*samples, resident_mib(bench.editor)) - samples[0], elapsed
