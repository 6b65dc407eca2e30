"""What the user is left with when the check that confirms a change in their tree is cut short."""

import pytest

from tests.harness.delegation import all_gone, delegating, header, spawn, working_in
from tests.harness.editor import NOTICES
from tests.harness.editor_workspace import eventually
from tests.harness.repository import commit
from tests.harness.sandbox import without_sandbox
from tests.harness.undo import Scripted
from tests.harness.worktrees import running

# The user's own branch is checked out only in their tree, where the change is confirmed.
VERIFY = "if grep -q new a && git symbolic-ref -q HEAD; then sleep 0.5; touch waiting; sleep 60; fi"


async def confirming(world, editor):
    """Gives the session and its prompt, once the change is in the user's tree and its check waits."""
    commit(world, {"a": "old\n", ".gitignore": "waiting\n"})
    delegating(world, spawn("Work", isolation="worktree", verify=VERIFY), running("echo new > a"))
    prompt = await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
    await eventually((world.cwd / "waiting").exists)
    return session, prompt


async def test_undo_does_not_bring_back_a_change_that_was_taken_back_after_a_kill(world):
    without_sandbox(world)  # A pass in a mounted copy would need no confirming.
    async with world.editor() as editor:
        session, _ = await confirming(world, editor)
        await editor.kill()
    await all_gone(lambda: working_in(world.root))
    async with world.editor(NOTICES) as editor:
        await editor.open("load", session)
        await editor.wait_for(editor.notices)
        for command in ("/undo", "/undo rest"):
            answer = await Scripted(world, editor, session).command(command)
            assert ((world.cwd / "a").read_text(), editor.questions) == ("old\n", [])
            assert "nothing to undo" in answer


async def test_the_user_is_told_of_unconfirmed_work_that_stays_in_a_file_that_they_edited(world):
    without_sandbox(world)
    async with world.editor(NOTICES) as editor:
        session, prompt = await confirming(world, editor)
        world.write("a", "new, and mine\n")
        await editor.cancel(session)
        await editor.result(prompt)
    assert (world.cwd / "a").read_text() == "new, and mine\n"
    [notice] = editor.notices()
    assert notice.endswith("may still hold part of it: a.")


@pytest.mark.parametrize("options", [{"isolation": "worktree"}, {}])
@pytest.mark.parametrize("killed", [False, True])
async def test_a_check_in_another_session_does_not_pass_on_a_change_that_is_then_taken_back(world, killed, options):
    without_sandbox(world)
    async with world.editor() as first, world.editor() as second:
        session, _ = await confirming(world, first)
        main = delegating(world, spawn("Work", verify="grep new a", **options), running("echo new > b"))
        other = await second.begin_prompt(await second.new_session("yolo"), "Go")
        await second.wait_for(lambda: main.results or any("Waiting to be" in card["title"] for card in second.cards()))
        await (first.kill() if killed else first.cancel(session))
        await second.result(other)
    assert (world.cwd / "a").read_text() == "old\n"
    assert header(main.results[0])["status"] == "failed"


async def test_a_check_that_waits_for_another_session_can_be_cancelled(world):
    without_sandbox(world)
    async with world.editor() as first, world.editor() as second:
        trying, tried = await confirming(world, first)
        delegating(world, spawn("Work", verify="touch checked"))
        prompt = await second.begin_prompt(session := await second.new_session("yolo"), "Go")
        await second.wait_for(lambda: any("Waiting to be" in card["title"] for card in second.cards()))
        await second.cancel(session)
        assert (await second.result(prompt))["stopReason"] == "cancelled"
        await first.cancel(trying)
        await first.result(tried)
    assert not (world.cwd / "checked").exists()
