"""What checkpoints cost in a repository of 20,000 files, beside `git status`."""

import time
from statistics import median

from acp_adapter.workspace.git.watcher import Watcher
from benchmarks._gauges import milliseconds
from benchmarks._repository import large_repository
from tests.harness.editor_workspace import bash, write
from tests.harness.repository import git
from tests.harness.undo import scripted
from tests.harness.world import open_world

RUNS = 15


async def measure():
    async with open_world(strict=False) as world:
        await large_repository(world)
        began = time.perf_counter()
        watcher = await Watcher.create(world.root / "watcher", world.cwd, world.home)
        cold = (time.perf_counter() - began) * 1000
        async with scripted(world) as user:
            await user.turn(bash("touch made"))
            runs = [await _run(world, watcher, user, number) for number in range(1, RUNS + 1)]
    status, unchanged, changed, edit, command, undo = map(median, zip(*runs, strict=True))
    return {
        "git status, ms": status,
        "first checkpoint, ms": cold,
        "warm checkpoint, ms": unchanged,
        "warm checkpoint / git status": unchanged / status,
        "warm checkpoint with a changed file / git status": changed / status,
        "a turn with a Write, ms": edit,
        "a turn with a command, which takes two checkpoints, ms": command,
        "/undo, ms": undo,
    }


async def _run(world, watcher, user, number):
    began = time.perf_counter()
    git(world, "status")
    status = (time.perf_counter() - began) * 1000
    unchanged = await milliseconds(watcher.look(report=True))
    path = world.write(f"package0/module0/file{number}.py", "changed\n")
    changed = await milliseconds(watcher.look(report=True))
    edit = await milliseconds(user.turn(write(f"new{number}.txt", "new\n")))
    command = await milliseconds(user.turn(bash(f"echo more >> {path}")))
    undo = await milliseconds(user.command("/undo"))
    assert path.read_text() == "changed\n"
    return status, unchanged, changed, edit, command, undo
