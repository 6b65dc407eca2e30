"""/undo, /redo and /diff through the real process."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from acp_adapter.store.database import Database
from acp_adapter.store.sessions import create
from acp_adapter.undo.checkpoints import MAX_BYTES, MAX_TURNS, Checkpoints, Remark, append
from tests.harness.delegation import all_gone, delegating, spawn, working_in
from tests.harness.editor import NOTICES
from tests.harness.editor_workspace import FILES, Buffers, bash, edit, eventually, write
from tests.harness.provider import call, say
from tests.harness.repository import before_each_git, commit, files_in, git
from tests.harness.undo import Scripted, new_session, scripted
from tests.harness.world import KEY

pytestmark = pytest.mark.anyio

LINES = "".join(f"line {number}\n" for number in range(10, 40))


def replace(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def saved_in(answer):
    return Path(re.search(r"are in (\S+)\.", answer)[1])


@pytest.mark.parametrize("in_repository", [True, False])
async def test_turns_are_undone_and_redone_byte_for_byte(world, in_repository):
    files = {"a.txt": LINES, "crlf.txt": b"\xef\xbb\xbfa\r\nb\r\n", "lib/b.bin": b"\0\1", "run": "x", "own": "x"}
    for name, content in files.items():
        world.write(name, content)
    (world.cwd / "link").symlink_to("a.txt")
    (world.cwd / "own").chmod(0o600)
    if in_repository:
        commit(world, {})
    world.write("a.txt", LINES + "uncommitted\n")
    world.write(os.fsdecode(b"caf\xe9 [1]"), "untracked\n")
    states = [files_in(world.cwd)]
    async with scripted(world) as user:
        await user.turn(edit("crlf.txt", "b", "c"), write("new/deep/c.txt", "c\n"), prompt="First")
        states.append(files_in(world.cwd))
        line = "echo gone > a.txt; rm -r lib own caf*; echo file > lib; chmod +x run; ln -sf run link; rm crlf.txt"
        await user.turn(bash(line), prompt="Second")
        states.append(files_in(world.cwd))
        await user.turn(("Read", {"path": "a.txt"}), bash("true"), prompt="Third")
        requests = len(world.provider.requests)

        answer = await user.command("/undo")
        assert files_in(world.cwd) == states[1]
        assert all(words in answer for words in ("Second", "- changed a.txt", "- created own", "ignored files"))
        assert (world.cwd / "own").stat().st_mode & 0o777 == 0o600
        await user.command("/undo")
        assert (files_in(world.cwd), (world.cwd / "new").exists()) == (states[0], False)
        assert "nothing to undo" in await user.command("/undo")
        assert "alone" in await user.command("/redo 2")
        for state in states[1:]:
            await user.command("/redo")
            assert files_in(world.cwd) == state
        assert "nothing to redo" in await user.command("/redo")
        assert len(world.provider.requests) == requests
        await user.turn()
    assert world.provider.requests[-1].asked('took back the changes made for "First" to: crlf.txt, new/deep/c.txt')


async def test_what_the_user_changes_during_and_after_a_turn_stays(world):
    commit(world, {"a.txt": LINES, "b.txt": LINES, "c.txt": LINES})
    a, b = world.cwd / "a.txt", world.write("b.txt", LINES.replace("line 20", "uncommitted"))
    async with scripted(world) as user:
        await user.turn(
            bash("sed -i.bak 's/line 11/agent 1/' a.txt; rm a.txt.bak"),
            lambda: (replace(a, "line 25", "during"), world.write("c.txt", "mine"), world.write("d.txt", "mine")),
            edit("a.txt", "line 38", "agent 2"),
            edit("b.txt", "uncommitted", "agent 3"),
            bash("echo made > e.txt"),
        )
        assert "during" not in await user.command("/diff")
        replace(a, "line 18", "after")
        replace(b, "agent 3", "mine too")
        world.write("e.txt", "made\nand mine\n")
        expected = files_in(world.cwd)
        answer = await user.command("/undo")
        for line in ("/redo", "/undo"):
            assert "not put back" not in await user.command(line)
    expected["a.txt"] = (LINES.replace("line 25", "during").replace("line 18", "after").encode(), False)
    assert files_in(world.cwd) == expected
    assert "changed again: b.txt, e.txt." in answer
    assert "uncommitted" in (saved_in(answer) / "b.txt").read_text()


async def test_an_edit_that_a_repeated_command_overwrote_comes_back(world):
    async with scripted(world) as user:
        await user.turn(bash("echo made > a.txt"), lambda: world.write("a.txt", "mine\n"), bash("echo made > a.txt"))
        await user.command("/undo")
    assert (world.cwd / "a.txt").read_text() == "mine\n"


async def test_ignored_files_and_other_folders(world):
    commit(world, {".gitignore": "local*\n", "a.txt": "a\n"})
    for name in ("local.cfg", "local.log", "local.db"):
        os.utime(world.write(name, "mine\n"), (0, 0))
    (extra := world.root / "extra").mkdir()
    async with scripted(world, additionalDirectories=[str(extra)]) as user:
        await user.turn(
            edit("local.cfg", "mine", "edited"), bash(f"touch {extra}/made"), write(world.root / "outside", "x")
        )
        assert "outside is outside the workspace" in await user.command("/undo")
        assert ((world.cwd / "local.cfg").read_text(), files_in(extra)) == ("mine\n", {})

        # Neither of these creates a file, so undo must not delete one.
        await user.turn(bash("mv local.db moved.db"), bash("rm .gitignore"))
        answer = await user.command("/undo")
    assert set(files_in(world.cwd)) == {".gitignore", "a.txt", "local.cfg", "local.log", "moved.db"}
    assert all(name in answer for name in ("moved.db", "local.log"))


async def test_commits_stay_and_the_files_go_back_even_without_the_repository(world):
    commit(world, {"a.txt": "a\n", "b.txt": "b\n"})
    async with scripted(world) as user:
        await user.turn(bash("git switch -qc new; echo c > a.txt; git -c user.name=a -c user.email=a commit -qam New"))
        assert "committed or switched branch" in await user.command("/undo")
        assert git(world, "status", "--short", "--branch") == "## new\n M a.txt\n"
        await user.turn(bash("rm -rf .git *.txt"))
        await user.command("/undo")
    assert files_in(world.cwd) == {"a.txt": (b"a\n", False), "b.txt": (b"b\n", False)}


async def test_subagents_and_applied_worktrees_are_undone(world):
    commit(world, {".gitignore": "local\n", "a.txt": "a\n", "b.txt": "b\n"})
    files = files_in(world.cwd)

    def child(request):
        if request.results:
            return say("Done.")
        if request.asked("Apart"):
            return call(bash("rm b.txt"), write("local", "x"))
        return call(edit("a.txt", "a", "one"), bash("echo two >> a.txt"))

    async with scripted(world) as user:
        delegating(world, [spawn("Apart", isolation="worktree", verify="touch checked"), spawn("Here")], child)
        await user.command("Go")
        assert set(files_in(world.cwd)) == {".gitignore", "a.txt", "local"}
        assert "changed again" not in await user.command("/undo")
    assert files_in(world.cwd) == files


async def test_unsaved_text_stays_in_the_editor(world):
    commit(world, {"a.txt": LINES})
    buffer = {"content": LINES + "unsaved before\n"}
    async with scripted(world, {"fs": {"readTextFile": True, "writeTextFile": True}}) as user:
        user.editor.handlers["fs/read_text_file"] = lambda _: buffer
        user.editor.handlers["fs/write_text_file"] = lambda params: buffer.update(content=params["content"]) or {}
        await user.turn(edit("a.txt", "line 20", "agent"))
        buffer["content"] = "unsaved after\n" + buffer["content"]
        await user.command("/undo")
    assert buffer["content"] == f"unsaved after\n{LINES}unsaved before\n"


async def test_formatting_on_save_belongs_to_the_edit_and_is_undone_with_it(world):
    commit(world, {"a.txt": (untidy := LINES.replace("line 30", "line 30  "))})
    async with scripted(world, FILES) as user:
        buffers = Buffers(user.editor)
        user.editor.handlers["fs/write_text_file"] = lambda params: buffers.write(
            params | {"content": params["content"].replace("  \n", "\n")}
        )
        await user.turn(edit("a.txt", "line 20", "agent"))
        assert "-line 30  \n+line 30\n" in await user.command("/diff")
        for command, text in (("/undo", untidy), ("/redo", LINES.replace("line 20", "agent")), ("/undo", untidy)):
            await user.command(command)
            assert (world.cwd / "a.txt").read_text() == text


async def test_buffers_of_files_that_a_command_changed(world):
    commit(world, dict.fromkeys(("reloaded", "stale", "typed-over"), LINES))
    changed = LINES.replace("line 20", "agent")
    buffers = {"reloaded": changed + "unsaved\n", "stale": LINES + "unsaved\n"}
    buffers["typed-over"] = LINES.replace("line 20", "agent, unsaved")
    expected = buffers | {"reloaded": LINES + "unsaved\n"}

    def save(params):
        (path := Path(params["path"])).write_text(params["content"])
        buffers[path.name] = params["content"]
        return {}

    async with scripted(world, {"fs": {"readTextFile": True, "writeTextFile": True}}) as user:
        user.editor.handlers["fs/read_text_file"] = lambda params: {"content": buffers[Path(params["path"]).name]}
        user.editor.handlers["fs/write_text_file"] = save
        await user.turn(bash("sed -i.old 's/line 20/agent/' *; rm *.old"))
        assert "changed again: typed-over." in await user.command("/undo")
    assert buffers == expected
    assert [(world.cwd / name).read_text() for name in buffers] == [LINES + "unsaved\n", LINES, changed]


async def test_a_background_command_counts_only_if_it_ends_within_the_turn(world):
    commit(world, {"a.txt": "a\n"})
    os.mkfifo(gate := world.root / "gate")
    go_on = lambda: anyio.to_thread.run_sync(gate.write_text, "\n")  # noqa: E731
    async with scripted(world) as user:
        task = bash(f"read _ < {gate}; echo late > a.txt", run_in_background=True)
        await user.turn(task, go_on, lambda: all_gone(lambda: working_in(world.cwd)[1:]), bash("sleep 0.2"))
        await user.command("/undo")
        assert (world.cwd / "a.txt").read_text() == "a\n"

        await user.turn(bash("touch pid; sleep 60", run_in_background=True), lambda: world.write("a.txt", "mine\n"))
        answer = await user.command("/undo")
    assert files_in(world.cwd) == {"a.txt": (b"mine\n", False)}
    assert all(words in answer for words in ("so they stay: a.txt", "still running"))


async def test_a_cancelled_turn_and_a_killed_one_are_undone_from_run(world):
    commit(world, {"a.txt": "a\n", "b.txt": "b\n", "gone": ""})
    files, ready = files_in(world.cwd), world.root / "ready"
    async with scripted(world) as user:
        prompt = await user.begin(bash(f"echo cancelled > a.txt; touch {ready}; sleep 60"))
        await eventually(ready.exists)
        await user.editor.cancel(user.session)
        await user.editor.result(prompt)
        ready.unlink()
        await user.begin(write("c.txt", "c"), bash(f"echo killed >> a.txt; sleep 0.5; touch {ready}; sleep 60"))
        await eventually(ready.exists)
        await user.editor.kill()
    await all_gone(lambda: working_in(world.cwd))
    await anyio.sleep(0.02)  # File times come from a coarse clock.
    world.write("b.txt", "mine\n")
    (world.cwd / "gone").unlink()
    del files["gone"]
    done = await world.run("run", "--json", "--resume", user.session, "/undo")
    assert "so they stay: b.txt, gone." in json.loads(done.stdout)["answer"]
    assert (world.cwd / "a.txt").read_text() == "cancelled\n"
    assert (await world.run("run", "--resume", user.session, "/undo")).returncode == 0
    failed = await world.run("run", "--resume", user.session, "/undo twice")
    assert (failed.returncode, "/undo all" in failed.stdout) == (1, True)
    assert files_in(world.cwd) == files | {"b.txt": (b"mine\n", False)}


async def test_two_sessions_in_one_folder_undo_only_their_own_work(world):
    commit(world, {"a.txt": "a\n"})
    os.mkfifo(gate := world.root / "gate")
    async with scripted(world) as first:
        second = await new_session(world, first.editor)
        prompt = await first.begin(bash(f"touch first; read _ < {gate}"))
        await eventually((world.cwd / "first").exists)
        await second.turn(edit("a.txt", "a", "second"), bash("touch second"))
        await anyio.to_thread.run_sync(gate.write_text, "\n")
        await first.editor.result(prompt)
        await first.command("/undo")
        assert files_in(world.cwd) == {"a.txt": (b"second\n", False), "second": (b"", False)}
        await second.command("/undo")
        assert files_in(world.cwd) == {"a.txt": (b"a\n", False)}


async def test_a_fork_has_its_own_checkpoints_and_deleting_gives_the_disk_back(world):
    def size():
        return sum(path.stat().st_size for path in world.home.rglob("*") if path.is_file())

    async with scripted(world) as user:
        await user.turn(write("a.txt", os.urandom(100_000).hex()), bash("touch b.txt"))
        fork = Scripted(world, user.editor, (await user.editor.open("fork", user.session))["sessionId"])
        await user.editor.request("session/delete", sessionId=user.session)
        await fork.command("/undo")
        assert (files_in(world.cwd), size() > 300_000) == ({}, True)
        await user.editor.request("session/delete", sessionId=fork.session)
        assert size() < 150_000
    assert list(world.home.glob("checkpoints/*")) == []


async def test_diff_shows_the_turn_and_no_secret(world):
    commit(world, {"a.md": "old\n", ".env": "TOKEN=old-secret-value\n"})
    async with scripted(world) as user:
        await user.turn(write("first.txt", "first\n"))
        secrets = f"echo TOKEN=new-secret-value > .env; cp .env copy; (cat .env; echo) > quoted; echo {KEY} > key"
        await user.turn(bash(rf"printf '```\n\033[2Jnew\n' > a.md; {secrets}"))
        answer = await user.command("/diff")
        assert "+first" in await user.command("/diff 2")
    assert "````diff\n" in answer
    assert "--- a/a.md\n+++ b/a.md\n@@ -1 +1,2 @@\n-old\n+```\n+\\x1b[2Jnew\n" in answer
    assert "not shown: .env" in answer
    assert not [secret for secret in ("secret-value", KEY) if secret in answer]


async def test_reading_and_editing_start_no_git_and_reading_stores_nothing(world):
    world.write("a.txt", "a\n")
    spy = before_each_git(world, 'echo "$*" >> "$0.calls"')
    async with scripted(world) as user:
        await user.turn(("Read", {"path": "a.txt"}), bash("ls | wc -l"))
        assert not (world.home / "checkpoints").exists()
        await user.turn(edit("a.txt", "a", "b"))
    assert not spy.with_suffix(".calls").exists()


async def test_a_huge_folder_gets_one_notice_and_edits_are_still_undone(world):
    for number in range(8):
        os.truncate(world.write(f"video{number}", ""), 30 << 20)
    async with world.editor(NOTICES) as editor:
        for count, folder in enumerate((world.home.parent, world.cwd), 1):
            user = await new_session(world, editor, cwd=str(folder))
            await user.turn(bash("touch one"))
            await user.turn(bash("touch two"), write("three", ""))
            assert "was not recorded" in await user.command("/undo")
            assert [(folder / name).exists() for name in ("two", "three")] == [True, False]
            assert len([notice for notice in editor.notices() if "/undo" in notice]) == count


async def test_a_file_that_is_too_large_is_named_and_left_alone(world):
    os.truncate(path := world.write("data", ""), 40 << 20)
    async with scripted(world) as user:
        await user.turn(bash("echo small > data; touch other"))
        assert "a new repository): data." in await user.command("/undo")
    assert (path.read_text(), (world.cwd / "other").exists()) == ("small\n", False)


def test_the_oldest_checkpoints_go_first_and_a_torn_one_is_read_as_far_as_it_is_whole(tmp_path):
    checkpoints = Checkpoints(tmp_path / "session")
    paths = [checkpoints.push("undo", [Remark(str(number))]) for number in range(MAX_TURNS + 5)]
    checkpoints.prune()
    assert checkpoints.paths("undo") == paths[:4:-1]
    os.truncate(paths[-3], MAX_BYTES)
    append(paths[-1], [Remark("torn")])
    os.truncate(paths[-1], paths[-1].stat().st_size - 2)
    checkpoints.prune()
    assert [each.remarks for each in checkpoints.newest_first("undo")] == [["104"], ["103"]]


def test_a_database_of_the_first_format_shrinks_too(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "sessions.db")) as old:
        old.executescript(Path(__file__).parents[1].joinpath("stored/v1.sql").read_text())
    with closing(Database(tmp_path)) as database:
        for _ in range(2):
            (session := create(database, "/", b"{}")).append("", b"x" * 2_000_000)
            session.delete()
            assert path.stat().st_size < 500_000
