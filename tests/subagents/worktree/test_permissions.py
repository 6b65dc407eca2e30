"""Permissions and checks for isolated subagents."""

import pytest

from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import answering
from tests.harness.provider import call, say
from tests.harness.repository import commit, files_in, worktrees
from tests.harness.sandbox import without_sandbox
from tests.harness.worktrees import delegate, kept, resume, running, then_running
from tests.harness.world import POOL


async def test_edits_inside_are_free_and_a_refused_change_is_kept(world):
    commit(world, {"a.txt": "old\n"})
    steps = [call(("Read", {"path": "a.txt"})), call(("Write", {"path": "a.txt", "content": "new\n"})), say("Done.")]
    result = await delegate(world, lambda r: steps[len(r.results)], mode="default", on_apply=answering("reject_once"))

    [question] = world.last_editor.questions
    assert question["toolCall"]["content"][0]["path"] == str(world.cwd / "a.txt")
    assert (header(result)["status"], header(result)["files_changed"]) == ("failed", "none")
    assert ((world.cwd / "a.txt").read_text(), (kept(result) / "a.txt").read_text()) == ("old\n", "new\n")


async def test_the_original_tree_and_the_users_rules_hold_even_in_yolo(world):
    without_sandbox(world)
    commit(world, {"private/notes": "hidden words\n"})
    world.configure(POOL + f'[[permission.rules]]\ndecision = "deny"\npattern = "Read({world.cwd}/private/**)"\n')
    calls = call(("Write", {"path": str(world.cwd / "a.txt"), "content": "x"}), ("Read", {"path": "private/notes"}))
    result = await delegate(world, lambda r: say("\n".join(r.results)) if r.results else calls)

    assert result.count("Refused") == 2
    assert not (world.cwd / "a.txt").exists()


async def test_relative_rules_guard_the_originals_as_well_as_the_copies(world):
    commit(world, {"private/notes": "hidden words\n", "lib/private/notes": "hidden words\n"})
    side = world.write("../side/notes", "hidden words\n")
    rule = '[[permission.rules]]\ndecision = "deny"\npattern = "Read({})"\n'
    world.configure(POOL + rule.format("private/**") + rule.format("../side/**"))
    paths = [world.cwd / "private/notes", world.cwd / "lib/private/notes", "lib/private/notes", side]
    calls = call(
        *(("Read", {"path": str(path)}) for path in paths), ("Grep", {"pattern": "hid", "path": str(world.cwd)})
    )
    extra = [str(world.cwd / "lib")]
    result = await delegate(
        world, lambda r: say("\n".join(r.results)) if r.results else calls, additionalDirectories=extra
    )

    assert result.count("forbids this") == 4
    assert "hidden words" not in result


async def test_reading_the_users_own_folder_is_as_free_as_for_any_agent(world):
    commit(world, {".gitignore": "vendor\n", "vendor/a.txt": "only here\n"})
    read = call(("Read", {"path": str(world.cwd / "vendor/a.txt")}))
    result = await delegate(world, lambda r: say(r.results[0]) if r.results else read, mode="default")

    assert result.endswith("only here")
    assert world.last_editor.questions == []


async def test_always_names_two_commands_in_plain_words(world):
    commit(world, {"a.txt": "old\n"})
    world.configure(POOL + 'worktree_setup = "true"\n')
    await delegate(
        world, lambda r: say("Done."), spawn("Work", isolation="worktree", verify="test -f a.txt"), "default"
    )

    [question] = world.last_editor.questions
    assert question["options"][1]["name"] == "Always allow these 2 exact commands (this session)"


@pytest.mark.parametrize(("path", "mode"), [(".envrc", "accept-edits"), ("locked.txt", "yolo")])
async def test_applying_is_judged_path_by_path(world, path, mode):
    commit(world, {"a.txt": "old\n"})
    world.configure(POOL + '[[permission.rules]]\ndecision = "deny"\npattern = "Edit(locked.txt)"\n')
    child = running(f"echo new > a.txt; echo x > {path}")
    result = await delegate(world, child, mode=mode, on_apply=answering("reject_once"))
    assert files_in(world.cwd) == {"a.txt": (b"old\n", False)}
    assert (kept(result) / path).exists()


@pytest.mark.parametrize(("written", "status"), [("wrong", "failed"), ("right too", "completed")])
async def test_verify_tests_the_subagents_own_change(world, written, status):
    commit(world, {"answer": "right\n"})
    calls = spawn("Work", isolation="worktree", verify="grep right answer")
    result = await delegate(world, running(f"echo {written} > answer"), calls)
    assert header(result)["status"] == status
    assert (world.cwd / "answer").read_text() == ("right\n" if status == "failed" else "right too\n")
    assert len(worktrees(world)) == (status == "failed")


async def test_work_that_failed_its_check_must_still_pass_it_after_a_resume(world):
    commit(world, {"answer": "old\n"})
    calls = spawn("Work", isolation="worktree", verify="grep right answer")
    first = delegating(world, calls, running("echo wrong > answer"))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "Go")
        results = [
            header(await resume(world, editor, session, first.results[0], then_running(command)))
            for command in ("true", "echo right > answer", "echo another task >> answer")
        ]
    outcomes = [(fields["status"], fields["files_changed"], "attempts" in fields) for fields in results]
    assert outcomes == [("failed", "none", True), ("completed", "answer", True), ("completed", "answer", False)]


async def test_a_check_that_names_the_original_folder_is_refused(world):
    commit(world, {"answer": "right\n"})
    checks = (f"cd {world.cwd} && grep right answer", f"grep right '{world.cwd}/answer'", f"echo {world.cwd}-2")
    main = delegating(world, [spawn("Work", isolation="worktree", verify=check) for check in checks])
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert ["use relative paths" in result for result in main.results] == [True, True, False]
