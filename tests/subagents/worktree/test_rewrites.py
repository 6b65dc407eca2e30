"""A command that rewrites the user's uncommitted lines on purpose erases nothing, and no change lands by half."""

import pytest

from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import answering
from tests.harness.provider import call, say
from tests.harness.repository import before_each_git, commit, files_in
from tests.harness.worktrees import ASK, ISOLATED, running

COMMITTED = "def load_user(): ...\n"
MINE = "print( load_user(), 'a b' )\n"
CODEMOD = "echo 'def fetch(): ...' > lib.py; echo 'print(fetch(), 1)' > wip.py"


async def test_substitutions_and_formatting_are_applied_in_yolo_and_lookalikes_are_not(world):
    commit(world, {"lib.py": COMMITTED})
    formatted = 'print(\n    load_user(),\n    "a b",\n)'
    outcomes = {
        "sed -i.old 's/load_/fetch_/g' *.py; rm *.old": MINE.replace("load_", "fetch_"),
        r"perl -pi -e 's|\bload_user\b|get|' *.py": MINE.replace("load_user", "get"),
        f"echo '{formatted}' > wip.py": formatted + "\n",
        "sed -i.old 's/load_user/get/' *.py; rm *.old; echo 'print(get())' > wip.py": MINE,
        "sed -i.old '/print/d' wip.py; rm *.old": MINE,
        "echo \"print(load_user(), 'a')\" > wip.py": MINE,
    }
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        for command, expected in outcomes.items():
            world.write("lib.py", COMMITTED)
            path, main = world.write("wip.py", MINE), delegating(world, ISOLATED, running(command))
            await editor.prompt(session, "Go")
            assert path.read_text() == expected, command
            assert (header(main.results[0])["status"] == "failed") == (expected == MINE), command
            assert expected != MINE or (world.cwd / "lib.py").read_text() == COMMITTED, command


@pytest.mark.parametrize("check", [{}, {"verify": "grep -q fetch lib.py"}])
async def test_a_change_that_overwrote_uncommitted_lines_lands_whole_or_not_at_all(world, check):
    commit(world, {"lib.py": COMMITTED})
    path, checked = world.write("wip.py", MINE), spawn("Rename", isolation="worktree", **check)
    before = files_in(world.cwd)

    def child(second_try):
        def reply(request):
            if request.turns[-1][0] == "result":
                return say("Done.")
            return call(second_try if "with Edit: wip.py" in request.user_texts[-1] else ("Bash", {"command": CODEMOD}))

        return reply

    edit = ("Edit", {"path": "wip.py", "old_string": "load_user", "new_string": "fetch"})
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        for second_try in (("Bash", {"command": CODEMOD}), ("Read", {"path": "wip.py"}), edit):
            assert files_in(world.cwd) == before
            main = delegating(world, checked, child(second_try))
            await editor.prompt(session, "Go")
            assert header(main.results[0])["status"] == ("completed" if second_try is edit else "failed")
    assert header(main.results[0])["files_changed"] == "lib.py, wip.py"
    assert path.read_text() == MINE.replace("load_user", "fetch")


async def test_only_the_user_can_choose_to_have_part_of_a_codemod(world):
    committed = "debug(1)\na = 1\nb = 2\nc = 3\n"
    commit(world, {"lib.py": committed, "other.py": committed})
    mine = world.write("lib.py", committed + "debug(2)\n")
    before = files_in(world.cwd)

    def no_answer(params):
        return {"outcome": {"outcome": "cancelled"}}

    async with world.editor() as editor:
        for mode, answer in (("yolo", None), ("accept-edits", no_answer), ("accept-edits", answering("reject_once"))):
            assert files_in(world.cwd) == before
            editor.handlers[ASK] = lambda p, answer=answer: (
                answer if "Erase" in p["toolCall"]["title"] else answering("allow_once")
            )(p)
            main = delegating(world, ISOLATED, running("sed -i.old /debug/d *.py; rm *.old"))
            await editor.prompt(await editor.new_session(mode), "Go")
    assert mine.read_text() == committed + "debug(2)\n"
    assert header(main.results[0])["files_changed"] == "other.py"
    assert "Nothing that they did to these files was applied: lib.py." in header(main.results[0])["not_applied"]


async def test_a_change_that_is_far_from_uncommitted_work_is_looked_for_only_once(world):
    commit(world, {"lib.py": COMMITTED})
    world.write("wip/wip.py", MINE)
    spy = before_each_git(world, 'echo "$PWD $*" >> "$0.calls"')
    async with world.editor() as editor:
        delegating(world, ISOLATED, running("echo new > lib.py"))
        await editor.prompt(await editor.new_session("yolo"), "Go")
    calls = spy.with_suffix(".calls").read_text().splitlines()
    assert len([call for call in calls if "/worktrees/" in call and "--modified" in call]) == 1
    assert (world.cwd / "lib.py").read_text() == "new\n"
