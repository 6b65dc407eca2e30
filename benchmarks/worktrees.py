"""What isolation costs in a repository of 20,000 files, beside a bare `git worktree add`."""

import os
import shutil
import time
from statistics import median

import anyio

from benchmarks._gauges import milliseconds
from benchmarks._repository import large_repository
from tests.harness.delegation import delegating, header, spawn
from tests.harness.provider import call, say
from tests.harness.repository import git, worktrees
from tests.harness.world import open_world

RUNS = 7


async def measure():
    async with open_world(strict=False) as world:
        await large_repository(world)
        async with world.editor() as editor:
            session = await editor.new_session("yolo")
            await _turn(world, editor, session, None)
            runs = [await _run(world, editor, session) for _ in range(RUNS)]
    bare, until_start, whole = map(median, zip(*runs, strict=True))
    return {
        "bare git worktree add, ms": bare,
        "isolation until the subagent starts, ms": until_start,
        "isolation with the change applied, ms": whole,
        "isolation with the change applied / bare": whole / bare,
    }


async def _run(world, editor, session):
    await _settle(world)
    began = time.perf_counter()
    git(world, "worktree", "add", "--detach", str(world.root / "bare"))
    bare = (time.perf_counter() - began) * 1000
    shutil.rmtree(world.root / "bare")
    git(world, "worktree", "prune")
    await _settle(world)
    plain, isolated = [await _turn(world, editor, session, isolation) for isolation in (None, "worktree")]
    return bare, isolated[0] - plain[0], isolated[1] - plain[1]


async def _turn(world, editor, session, isolation):
    """Milliseconds until the subagent's first request, and until the turn ends."""
    name, asked = f"{os.urandom(4).hex()}.txt", []

    def child(request):
        asked.append(time.perf_counter())
        return say("Done.") if request.results else call(("Write", {"path": name, "content": "made\n"}))

    main, began = delegating(world, spawn("Work", isolation=isolation), child), time.perf_counter()
    whole = await milliseconds(editor.prompt(session, "Go"))
    assert header(main.results[0])["files_changed"] == name
    assert (world.cwd / name).read_text() == "made\n"
    assert worktrees(world) == []
    return (asked[0] - began) * 1000, whole


async def _settle(world):
    """A used worktree's files are deleted after the result is given, and must not slow the next measurement."""
    while any(world.home.glob("worktrees/.trash/*")):  # noqa: ASYNC110 - only the disk tells
        await anyio.sleep(0.05)
    os.sync()
