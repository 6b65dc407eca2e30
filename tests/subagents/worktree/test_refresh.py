"""A worktree catches up with the user's files when its subagent is resumed."""

from tests.harness.delegation import delegating, header, spawn
from tests.harness.repository import commit
from tests.harness.worktrees import LINES, kept, replacing, resume, running, then_running
from tests.harness.world import POOL


async def test_a_resumed_subagent_is_checked_with_what_has_changed_since(world):
    world.configure(POOL + 'worktree_setup = "echo made > from-setup"\n')
    commit(world, {"shared.txt": LINES, "gone": "old\n"})
    check = "test -f needed && test ! -e gone && grep -x theirs shared.txt && grep -x mine shared.txt"
    main = delegating(world, spawn("Work", isolation="worktree", verify=check), running(replacing("line 1$", "mine")))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "Go")
        [failed] = main.results
        assert header(failed)["status"] == "failed"
        (world.cwd / "gone").unlink()
        commit(world, {"needed": "new\n"})
        world.write("shared.txt", LINES.replace("line 70\n", "theirs\n"))
        result = await resume(world, editor, session, failed, then_running("cat from-setup"))
    assert (header(result)["status"], header(result)["files_changed"]) == ("completed", "shared.txt")
    assert result.endswith("made")
    assert (world.cwd / "shared.txt").read_text() == LINES.replace("line 70\n", "theirs\n").replace(
        "line 1\n", "mine\n"
    )
    assert not kept(failed).exists()
