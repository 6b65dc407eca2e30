"""What the sandbox adds to a command, in a small project and in one of 20,000 files. The bound is 15 ms."""

from statistics import median

import anyio

from benchmarks._gauges import milliseconds
from tests.harness.repository import commit
from tests.harness.trial import rules
from tests.harness.workbench import bash, workbench
from tests.harness.world import open_world

RUNS = 40
FILES_PER_FOLDER = 10


async def measure() -> dict[str, float]:
    return await _in_project(200) | await _in_project(20_000)


async def _in_project(files):
    """Both kinds are whole turns, taken alternately in one session."""
    async with open_world(strict=False) as world:
        world.configure(rules(allow=["Bash"]))
        sources = {f"pkg{n // 500}/mod{n // FILES_PER_FOLDER}/file{n}.py": "" for n in range(files)}
        commit(world, sources | {"AGENTS.md": "Be brief.", ".vscode/settings.json": "{}", ".gitignore": ".env"})
        world.write(".env", "TOKEN=1")
        for folder in (".ssh", ".aws", ".cache", ".npm"):
            (world.home.parent / folder).mkdir()
        await anyio.sleep(2)  # A folder that has just changed is listed again at each command.
        times = {True: [], False: []}
        async with workbench(world, mode="sandboxed") as bench:
            for sandbox in (True, False) * RUNS:
                times[sandbox].append(await milliseconds(bench.do(bash("test -w .git; echo $?", sandbox=sandbox))))
                assert bench.results == ["1" if sandbox else "0"]
    bare, sandboxed = median(times[False]), median(times[True])
    return {
        f"Turn with a bare command, {files:,} files, ms": bare,
        f"The sandbox adds, {files:,} files, ms": sandboxed - bare,
        f"The sandbox adds at best, {files:,} files, ms": min(times[True]) - min(times[False]),
    }
