"""What the user does between a kill and the next start is not undone."""

import time

import pytest

from tests.harness.delegation import all_gone, delegating, header, spawn, working_in
from tests.harness.editor import NOTICES
from tests.harness.editor_workspace import eventually
from tests.harness.repository import commit, files_in, git, worktrees
from tests.harness.sandbox import without_sandbox
from tests.harness.worktrees import running


async def killed_in_check(world, verify, reached):
    """The check must have run for a moment, since only then does it end with a killed adapter."""
    delegating(world, spawn("Work", isolation="worktree", verify=verify), running("echo new > a; echo new > b"))
    async with world.editor() as editor:
        await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await eventually(reached)
        await editor.kill()
    await all_gone(lambda: working_in(world.root))
    return session


@pytest.mark.parametrize("committed", [True, False])
async def test_an_interrupted_change_stays_if_the_user_has_committed_it(world, committed):
    without_sandbox(world)  # A pass in a mounted copy would need no confirming.
    commit(world, {"a": "old\n", "c": "old\n"})
    # The user's own branch is checked out only in their tree, where the change is confirmed.
    verify = "if test -e b && git symbolic-ref -q HEAD; then sleep 0.5; touch waiting; sleep 60; fi"
    world.write(".git/info/exclude", "waiting\n")
    await killed_in_check(world, verify, (world.cwd / "waiting").exists)
    world.write("c", "mine\n")
    git(world, "commit", "-qm", "Mine", "c", *["a"] * committed)

    async with world.editor(NOTICES) as editor:
        await editor.new_session()
        [notice] = await editor.wait_for(editor.notices)
    assert ("stays" if committed else "taken back") in notice
    assert (world.cwd / "a").read_text() == ("new\n" if committed else "old\n")
    assert (world.cwd / "b").exists() == committed


async def test_hand_edits_in_a_worktree_outlast_a_killed_check_and_its_leftovers_do_not(world):
    commit(world, {"a": "old\n", "c": "old\n", "d": "old\n"})
    verify = "if test -e b && ! test -e by-hand; then echo junk > d; sleep 0.5; touch .coverage; sleep 60; fi"
    session = await killed_in_check(world, verify, lambda: any(world.home.glob("worktrees/*/*/.coverage")))
    [place], killed = worktrees(world), time.time()
    await eventually(lambda: time.time() > killed + 1.1)  # No person is quicker than this.
    (place / "a").write_text("by hand\n")
    (place / "by-hand").write_text("by hand\n")
    (place / "c").unlink()

    main = delegating(world, spawn("Finish", resume=place.name))
    async with world.editor() as editor:
        await editor.open("resume", session)
        await editor.prompt(session, "Go on")
    assert header(main.results[0])["status"] == "completed"
    expected = {"a": b"by hand\n", "b": b"new\n", "by-hand": b"by hand\n", "d": b"old\n"}
    assert {name: data for name, (data, _) in files_in(world.cwd).items()} == expected
