"""The checkpoints and the kept worktree that release 0.2.0 stored, as that release itself wrote them."""

from contextlib import suppress

import psutil
import pytest

from tests.harness import first_release
from tests.harness.delegation import all_gone, delegating, header, spawn, working_in
from tests.harness.editor_workspace import bash, edit, eventually
from tests.harness.repository import commit, files_in, worktrees
from tests.harness.undo import Scripted, new_session
from tests.harness.worktrees import LINES, resume, running, then_running

RELEASE = "7270957"

pytestmark = pytest.mark.skipif(not first_release.is_in_history(RELEASE), reason="this copy lacks git's history")


async def test_its_turns_are_undone_and_redone_and_its_worktree_is_applied(world):
    commit(world, {"a.txt": LINES, "b.txt": "b\n", "run": ""})
    world.write("a.txt", f"{LINES}uncommitted\n")
    (world.cwd / "empty").mkdir()
    states = [files_in(world.cwd)]
    async with world.editor(command=first_release.unpack(world.root / "release", RELEASE)) as editor:
        user = await new_session(world, editor)
        work = running("echo isolated >> a.txt; echo new > new.txt")
        main = delegating(world, spawn("Work", isolation="worktree", verify="test -e finished"), work)
        await user.command("Go")
        for step in (edit("a.txt", "line 3\n", "edited\n"), bash("rm b.txt; chmod +x run; ln -s run link")):
            await user.turn(step)
            states.append(files_in(world.cwd))
        await user.turn(bash("echo undone > c.txt"))
        await user.command("/undo")
        await user.begin(bash("echo killed > d.txt; touch ../ready; exec sleep 60"))
        await eventually((world.root / "ready").exists)
        await editor.kill()
    for process in working_in(world.cwd):  # That release can leave a command running after a kill.
        with suppress(psutil.NoSuchProcess):
            process.kill()
    await all_gone(lambda: working_in(world.cwd))
    assert len(worktrees(world)) == 1

    async with world.editor() as editor:
        await editor.open("resume", user.session)
        user = Scripted(world, editor, user.session)
        assert "+edited" in await user.command("/diff 3")
        for state in reversed(states):
            await user.command("/undo")
            assert files_in(world.cwd) == state
        for _ in range(4):
            await user.command("/redo")
        assert files_in(world.cwd) == states[2] | {"c.txt": (b"undone\n", False), "d.txt": (b"killed\n", False)}

        await user.turn(bash("touch e.txt"))  # It is compared with the baseline that the old release made.
        assert ":\n\n- deleted e.txt\n\nNot covered" in await user.command("/undo")
        result = await resume(world, editor, user.session, main.results[0], then_running("touch finished"))
    assert (header(result)["status"], worktrees(world), (world.cwd / "empty").is_dir()) == ("completed", [], True)
    assert (world.cwd / "a.txt").read_text() == LINES.replace("line 3\n", "edited\n") + "uncommitted\nisolated\n"
    assert (world.cwd / "new.txt").read_text() == "new\n"
