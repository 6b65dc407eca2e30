"""What the sandbox adds to a command, in projects of 200 to 100,000 files. The bound is 15 ms."""

from statistics import median

import anyio

from benchmarks._gauges import milliseconds
from tests.harness.editor_workspace import bash, workbench
from tests.harness.repository import commit
from tests.harness.world import open_world

RUNS = 15
FILES_PER_FOLDER = 10


async def measure() -> dict[str, float]:
    return await _in_project(200) | await _in_project(20_000) | await _in_project(100_000)


async def _in_project(files):
    """Both kinds are whole turns, taken alternately in one session, each after a new file has appeared.

    Git ignores the sources, though the sandbox searches them. Otherwise both kinds would take two checkpoints of them,
    whose time varies by more than the bound.
    """
    async with open_world(strict=False) as world:
        sources = {f"pkg{n // 500}/mod{n // FILES_PER_FOLDER}/file{n}.py": "" for n in range(files)}
        commit(world, sources | {"AGENTS.md": "Be brief.", ".vscode/settings.json": "{}", ".gitignore": ".env\npkg*/"})
        world.write(".env", "TOKEN=1")
        world.write("pkg0/mod0/deepest/.env", "TOKEN=2")  # The search comes to this folder last.
        for folder in (".ssh", ".aws", ".cache", ".npm"):
            (world.home.parent / folder).mkdir()
        await anyio.sleep(2)  # A folder that has just changed is listed again at each command.
        times = {True: [], False: []}
        async with workbench(world, mode="sandboxed") as bench:
            for number, sandbox in enumerate((True, False) * RUNS):
                world.write(f"pkg0/mod1/new{number}.py", "")
                turn = bench.do(bash("test -w .git; echo $?", sandbox=sandbox), answer="allow_always")
                times[sandbox].append(await milliseconds(turn))
                assert bench.results == ["1" if sandbox else "0"]
            assert "Permission denied" in await bench.do(bash("cat $PWD/pkg0/mod0/deepest/.env"))
    bare, sandboxed = median(times[False]), median(times[True])
    return {
        f"Turn with a bare command, {files:,} files, ms": bare,
        f"The sandbox adds, {files:,} files, ms": sandboxed - bare,
        f"The sandbox adds at best, {files:,} files, ms": min(times[True]) - min(times[False]),
    }
