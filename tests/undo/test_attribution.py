"""Undo tells the changes of commands, MCP tools and other agents from files that the user saves meanwhile."""

import os

import anyio
import pytest

from tests.harness.delegation import delegating, spawn
from tests.harness.editor_workspace import bash, edit, eventually
from tests.harness.repository import before_each_git, commit, files_in
from tests.harness.undo import scripted
from tests.subagents.test_external_agents import enlist

pytestmark = pytest.mark.anyio

APART = 0.4  # For an unknown program undo goes by the files' times, so a moment has to pass before it ends.


def texts(world):
    return {name: data.decode() for name, (data, _) in files_in(world.cwd).items()}


async def test_what_the_user_saves_while_an_unknown_program_runs_stays(world):
    commit(world, start := dict.fromkeys(("first", "last", "mine", "edited"), "old\n"))
    os.mkfifo(gate := world.root / "gate")
    (script := world.root / "tool").write_text(f"touch ../started; read _ < {gate}; sleep {APART}; echo new > last")
    async with scripted(world) as user:
        line = f"echo new > first; sh {script}"
        prompt = await user.begin(edit("edited", "old", "new"), bash(line))
        await eventually((world.root / "started").exists)
        world.write("mine", "saved\n")
        saved = {"mine": "saved\n"}
        await anyio.to_thread.run_sync(gate.write_text, "\n")
        await user.editor.result(prompt)

        assert "so they stay: mine. To take them back too" in await user.command("/undo")
        assert "nothing to undo" in await user.command("/undo")
        assert texts(world) == start | saved
        await user.command("/undo rest")
        assert texts(world) == start
        await user.command("/redo")
        assert texts(world) == start | saved


async def test_what_a_background_command_changes_after_its_turn_can_be_taken_back(world):
    commit(world, {"a.txt": "uncommitted next\n"})
    world.write("a.txt", "uncommitted\n")
    os.mkfifo(gate := world.root / "gate")
    async with scripted(world) as user:
        await user.turn(bash(f"read _ < {gate}; echo late > a.txt; touch ../done", run_in_background=True))
        await anyio.to_thread.run_sync(gate.write_text, "\n")
        await eventually((world.root / "done").exists)
        assert "so they stay: a.txt" in await user.command("/undo")
        await user.command("/undo rest")
        assert texts(world) == {"a.txt": "uncommitted\n"}

        (world.root / "done").unlink()
        await user.turn(bash(f"read _ < {gate}; echo later > a.txt; touch ../done", run_in_background=True))
        await anyio.to_thread.run_sync(gate.write_text, "\n")
        await eventually((world.root / "done").exists)
        assert "- changed a.txt" in await user.command("/undo", doubtful="allow_once")
        assert "a.txt" in str(user.editor.questions[-1]["toolCall"])
        assert texts(world) == {"a.txt": "uncommitted\n"}
        await user.command("/redo")
    assert texts(world) == {"a.txt": "later\n"}


async def test_another_agents_edit_is_undone_and_hooks_see_it(world):
    commit(world, {"a.txt": "a\n"})
    enlist(world)
    async with scripted(world) as user:
        delegating(world, spawn("write"))
        await user.command("Go")
        assert "- deleted out.txt" in await user.command("/undo")

        enlist(world, more="[[hooks]]\nevent = 'PreToolUse'\nmatcher = 'Edit'\ncommand = '! grep -q out.txt || exit 2'")
        main = delegating(world, spawn("write"))
        await user.command("Again")
        assert "Could not." in main.results[0]
    assert texts(world) == {"a.txt": "a\n"}


async def test_a_small_folder_needs_git_only_when_something_has_changed(world):
    commit(world, {".gitignore": "build/\n", "src/a.txt": "a\n", "build/kept": ""})
    files, spy = files_in(world.cwd), before_each_git(world, 'echo "$*" >> "$0.calls"')
    async with scripted(world) as user:
        await user.turn(bash("sleep 0.05"))
        spy.with_suffix(".calls").unlink()
        await user.turn(bash("echo ignored >> build/kept"), bash(": > build/kept"))
        assert not spy.with_suffix(".calls").exists()
        # The size and the modification time stay the same.
        await user.turn(bash("cp -p src/a.txt ..; echo b > src/a.txt; touch -r ../a.txt src/a.txt"))
        assert "- changed src/a.txt" in await user.command("/undo")
    assert files_in(world.cwd) == files


async def test_what_the_user_saves_or_deletes_during_a_short_command_stays(world):
    commit(world, start := dict.fromkeys(("a.py", "src/b.py", "src/mine.py", "gone", "check"), "old\n"))
    os.mkfifo(gate := world.root / "gate")
    wait = f"touch ../started; read _ < {gate}"
    (script := world.root / "pytest").write_text(wait)
    script.chmod(0o755)
    mine = {"src/mine.py": "saved\n", "created": "saved\n"}
    async with scripted(world) as user:
        for line in (
            f"sed -i.bak 's/old$/(new)/' a.py && cd src && rm b.py; cd ..; {wait}",
            f"{wait}; cat src/mine.py > a.py; mv src/b* 'src/c d.py'",
            f"(cd src; rm -f created gone); cp gone a.py; rm -f mine.py; {wait}",
            f"mkdir -p src; rm -f src/mine; echo new | tee a.py; {script} src/mine.py",
        ):
            prompt = await user.begin(bash(line))
            await eventually((world.root / "started").exists)
            for name, text in mine.items():
                world.write(name, text)
            (world.cwd / "gone").unlink()
            await anyio.to_thread.run_sync(gate.write_text, "\n")
            await user.editor.result(prompt)

            assert "so they stay: created, gone, src/mine.py. To" in await user.command("/undo"), line
            assert texts(world) | {"gone": "old\n"} == start | mine
            await user.command("/undo rest")
            assert texts(world) == start
            (world.root / "started").unlink()


async def test_a_formatter_or_a_generator_is_undone_unasked_except_in_a_file_that_the_user_is_editing(world):
    commit(world, start := {"a.py": "x=1\n", "out.py": "old\n", "mine": "old\n"})
    (script := world.root / "tool").write_text("echo 'x = 1' > a.py; echo new > out.py; echo new > made")
    async with scripted(world) as user:
        for line in (
            f"sh {script} test",
            "grep -rl old *.py | xargs sed -i.bak s/old/new/",
            "for f in *.py; do rm $f; done",
        ):
            await user.turn(bash(line))
            assert "Only their times tie these to a command: " in await user.command("/undo"), line
            assert (texts(world), user.editor.questions) == (start, [])

        # The script stands in for the editor, which saves the file again just as the command ends.
        script.write_text("echo new > out.py; echo second > mine")
        await user.turn(lambda: anyio.sleep(0.03), lambda: world.write("mine", "first\n"), bash(f"sh {script}"))
        assert "so they stay: mine." in await user.command("/undo")
    assert texts(world) == start | {"mine": "second\n"}


async def test_what_a_linter_changes_after_an_edit_is_shown_and_can_be_undone_in_three_ways(world):
    commit(world, start := {"a.py": "x=1\n"})
    (world.cwd / "was-empty").mkdir()
    (linter := world.root / "lint").write_text("echo 'x = 5' > a.py; mkdir -p cache/empty; touch was-empty/report")
    linter.chmod(0o755)
    async with scripted(world) as user:
        for way in ("answer", "rest", "all"):
            await user.turn(edit("a.py", "x=1", "x=5"), bash(str(linter)))
            shown = await user.command("/diff")
            assert "-x=1\n+x = 5\n" in shown
            assert "asks about them: a.py, was-empty/report." in shown
            if way == "answer":
                await user.command("/undo", doubtful="allow_once")
            elif way == "rest":
                await user.command("/undo")
                assert texts(world) == {"a.py": "x = 5\n", "was-empty/report": ""}
                await user.command("/undo rest")
            else:
                await user.editor.request("session/close", sessionId=user.session)
                await world.run("run", "--resume", user.session, "/undo all")
            assert texts(world) == start, way
            assert sorted(os.listdir(world.cwd)) == [".git", "a.py", "was-empty"], way
