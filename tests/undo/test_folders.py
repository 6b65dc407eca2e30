"""Undo and redo leave empty folders as they were."""

from tests.harness.delegation import delegating, spawn
from tests.harness.editor_workspace import bash, write
from tests.harness.repository import commit
from tests.harness.undo import scripted
from tests.harness.worktrees import running


def tree(world):
    paths = (path for path in world.cwd.rglob("*") if ".git" not in path.parts)
    return {str(path.relative_to(world.cwd)): path.stat().st_mode for path in paths}


async def test_empty_folders_come_and_go_with_their_turn(world):
    commit(world, {".gitignore": "*.log\n", "lib/a": "", "one/file": "", "swap": "", "logs/a.log": ""})
    for name in ("empty", "lib/empty", "nest/empty", "private"):
        (world.cwd / name).mkdir(0o700, parents=True)
    start = tree(world)
    async with scripted(world) as user:
        for steps in (
            [write("empty/deep/new", "")],
            [bash("touch private/new")],
            [bash("mkdir -p new/deep empty/inner")],
            [bash("mkdir made"), write("made/file", "")],
            [bash("rm -r lib nest")],
            [bash("rm one/file")],
            [bash("rm swap; mkdir swap; rmdir empty; touch empty")],
            None,
        ):
            if steps:
                await user.turn(*steps)
            else:
                delegating(world, spawn("Work", isolation="worktree"), running("mkdir empty; touch empty/new"))
                await user.command("Go")
            after = tree(world)
            assert after != start
            for command, expected in (("/undo", start), ("/redo", after), ("/undo", start)):
                assert "- " in await user.command(command), steps
                assert tree(world) == expected, (steps, command)

        await user.turn(bash("mkdir made"), (world.cwd / "mine").mkdir, bash("rm logs/a.log; touch empty/a.log"))
        assert "- deleted made/\n\n" in await user.command("/undo")
    assert tree(world).keys() ^ start.keys() == {"mine", "logs/a.log", "empty/a.log"}


async def test_a_private_folder_comes_back_private(world):
    commit(world, {"own/committed": "a\n"})
    for name in ("d/untracked", "d/open/inner/file"):
        world.write(name, "private\n")
    (world.cwd / "nest/empty").mkdir(parents=True)
    for name, mode in {"own": 0o700, "d": 0o700, "d/open/inner": 0o750, "nest": 0o700}.items():
        (world.cwd / name).chmod(mode)
    start = tree(world)
    async with scripted(world) as user:
        for line in ("rm -r d own nest", "mkdir -m 700 new; touch new/file", "rm -r d; touch d", None):
            if line:
                await user.turn(bash(line))
            else:
                delegating(world, spawn("Work", isolation="worktree"), running("rm -r own"))
                await user.command("Go")
            after = tree(world)
            assert after != start
            for command, expected in (("/undo", start), ("/redo", after), ("/undo", start)):
                await user.command(command)
                assert tree(world) == expected, (line, command)

        await user.turn(bash("rm -r d; mkdir d; touch d/other"))
        await user.command("/undo")
    assert tree(world) == start
