"""A subagent's change to an ignored file that the user has is merged like any other."""

import pytest

from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor_workspace import bash, edit, read, write
from tests.harness.provider import call, say
from tests.harness.repository import commit
from tests.harness.sandbox import needs_sandbox, without_sandbox
from tests.harness.worktrees import ISOLATED, LINES, delegate, replacing, resume, then_running
from tests.harness.world import POOL

EDITED = LINES.replace("line 3\n", "edited\n")


def plant(world, name="l.cfg"):
    commit(world, {".gitignore": "*.cfg\nlocal/\n", "a.txt": "one\n"})
    return world.write(name, LINES)


def editing(name="l.cfg"):
    return read(name), edit(name, "line 3\n", "edited\n")


def doing(*calls, meanwhile=lambda: None):
    """A subagent that makes these calls and edits a tracked file. The user acts once its worktree is made."""

    def child(request):
        if request.results:
            return say("Done.")
        meanwhile()
        return call(*calls, read("a.txt"), edit("a.txt", "one", "two"))

    return child


@needs_sandbox
@pytest.mark.parametrize(
    "calls",
    [
        editing(),
        (bash("sed -i '/^line 3$/a edited' l.cfg"), read("l.cfg"), edit("l.cfg", "line 3\n", "")),
        (bash(replacing("line 3$", "edited", "l.cfg") + " && git add -f l.cfg"),),
    ],
    ids=["edit", "command and edit", "forced add"],
)
@pytest.mark.parametrize("added", ["", "the user's\n"])
async def test_a_change_to_a_copied_file_is_merged(world, calls, added):
    path = plant(world)
    result = await delegate(world, doing(*calls, meanwhile=lambda: added and path.write_text(LINES + added)))
    assert header(result)["status"] == "completed"
    assert (path.read_text(), (world.cwd / "a.txt").read_text()) == (EDITED + added, "two\n")


@pytest.mark.parametrize("name", ["l.cfg", "local/settings"])
async def test_an_edit_of_a_file_that_the_setup_supplied_is_applied(world, name):
    path = plant(world, name)
    world.configure(POOL + f'worktree_setup = "cp -R {world.cwd}/{name.partition("/")[0]} ."\n')
    assert header(await delegate(world, doing(*editing(name))))["status"] == "completed"
    assert path.read_text() == EDITED


@needs_sandbox
async def test_the_users_change_of_the_same_line_conflicts_until_it_is_resolved(world):
    path, users = plant(world), LINES.replace("line 3\n", "mine\n")
    main = delegating(world, ISOLATED, doing(*editing(), meanwhile=lambda: path.write_text(users)))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "Go")
        assert "conflicts with changes made meanwhile to l.cfg" in main.results[0]
        assert (path.read_text(), (world.cwd / "a.txt").read_text()) == (users, "one\n")
        result = await resume(world, editor, session, main.results[0], then_running("sed -i '/^[<=>]/d' l.cfg"))
    assert header(result)["status"] == "completed"
    assert path.read_text() == LINES.replace("line 3\n", "mine\nedited\n")


@needs_sandbox
async def test_a_file_that_the_user_deleted_meanwhile_does_not_come_back(world):
    path = plant(world)
    assert "conflicts with" in await delegate(world, doing(*editing(), meanwhile=path.unlink))
    assert not path.exists()


@needs_sandbox
async def test_a_command_does_not_erase_a_copied_file_unasked(world):
    path = plant(world)
    result = await delegate(world, doing(bash("echo other > l.cfg; git add -f l.cfg")))
    assert "erased uncommitted work" in result
    assert (path.read_text(), (world.cwd / "a.txt").read_text()) == (LINES, "two\n")


@needs_sandbox
async def test_an_edit_that_was_taken_back_is_no_change(world):
    plant(world)
    result = header(await delegate(world, doing(*editing(), edit("l.cfg", "edited\n", "line 3\n"))))
    assert (result["files_changed"], result.get("not_applied")) == ("a.txt", None)


async def test_a_file_that_the_worktree_lacked_is_not_overwritten(world):
    without_sandbox(world)
    path = plant(world)
    assert "conflicts with" in await delegate(world, doing(write("l.cfg", "unseen\n")))
    assert path.read_text() == LINES


@needs_sandbox
async def test_what_a_check_does_to_a_copied_file_is_not_applied_with_a_later_edit(world):
    path = plant(world)
    check = "grep -q edited l.cfg || { echo checked >> l.cfg; false; }"
    steps = [call(write("new.txt", "new")), say("Done."), call(*editing()), say("Done.")]
    main = delegating(world, spawn("Work", isolation="worktree", verify=check), lambda _: steps.pop(0))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert header(main.results[0])["status"] == "completed"
    assert path.read_text() == EDITED
