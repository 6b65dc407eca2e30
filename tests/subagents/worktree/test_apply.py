"""Applying an isolated subagent's change: all of it or none, merged with the user's own."""

import re
import shutil
from pathlib import Path

import anyio
import pytest

from tests.harness.delegation import delegating, header, spawn, swarm
from tests.harness.editor import RpcFailure, never, text_of
from tests.harness.provider import call, say
from tests.harness.repository import commit, files_in, git, git_state, worktrees
from tests.harness.worktrees import ISOLATED, LINES, after, delegate, kept, replacing, resume, running, then_running


async def test_every_kind_of_change_lands(world):
    names = ("gone/only", "old name", "script", "tool", "to-link", "to-folder", "to-file/inside", "-dash", "a\nb")
    commit(world, {"binary": b"\0\1", "target": "t\n", "big": b"x" * (9 << 20), **{n: f"{n}\n" for n in names}})
    (world.cwd / "tool").chmod(0o755)
    for link in ("moved-link", "from-link"):
        (world.cwd / link).symlink_to("target")
    script = r"""set -e; printf '\0\2' > binary; rm -r gone; mv 'old name' 'né "w" *'; chmod +x script; chmod -x tool
        ln -sf target to-link; ln -sf script moved-link; rm from-link; echo file > from-link; : > empty; echo y >> big
        rm to-folder; mkdir to-folder; echo in > to-folder/file; rm -r to-file; echo flat > to-file
        echo more >> ./-dash; echo more >> a?b; printf 'caf\351\n' > latin; echo x > "$(printf 'odd\377')" || :"""
    expected = world.root / "expected"
    shutil.copytree(world.cwd, expected, symlinks=True)
    await anyio.run_process(["bash", "-c", script], cwd=expected)

    result = await delegate(world, running(script), mode="default")

    assert header(result)["status"] == "completed", result
    assert files_in(world.cwd) == files_in(expected)
    assert not (world.cwd / "gone").exists()
    card = world.last_editor.questions[-1]["toolCall"]
    assert {"type": "diff", "path": f"{world.cwd}/-dash", "oldText": "-dash\n", "newText": "-dash\nmore\n"} in card[
        "content"
    ]
    for remark in ("binary: changed", "gone/only: deleted", "script: now executable", "to-link: a link to target"):
        assert remark in text_of(card)


async def test_changes_that_keep_a_files_size_and_time_land(world):
    commit(world, {"in-place": "old\n", "a/file": "a\n", "b/file": "b\n"})
    await delegate(world, running("echo new > in-place; mv a c; mv b a; mv c b"))
    assert [(world.cwd / name).read_text() for name in ("in-place", "a/file", "b/file")] == ["new\n", "b\n", "a\n"]


async def test_an_ignored_file_lands_only_if_it_was_written_on_purpose(world):
    commit(world, {".gitignore": "*.local\n"})
    calls = call(("Write", {"path": "notes.local", "content": "kept"}), ("Bash", {"command": "touch cache.local"}))
    await delegate(world, lambda r: say("Done.") if r.results else calls)
    assert [path.name for path in world.cwd.glob("*.local")] == ["notes.local"]


async def test_members_do_not_conflict_over_python_caches_that_nothing_ignores(world):
    commit(world, {"a.txt": "a\n"})
    world.write("src/__pycache__/a.pyc", "\0")
    files = files_in(world.cwd)
    caching = "mkdir -p src/__pycache__; pwd > src/__pycache__/a.pyc"
    check = f"git symbolic-ref -q HEAD || ({caching})"  # It writes nothing in the user's tree, which is on a branch.
    result = await delegate(world, running(caching), swarm(["a", "b"], isolation="worktree", verify=check))
    assert (header(result)["completed"], files_in(world.cwd)) == ("2", files)


async def test_an_edit_made_while_the_question_is_open_is_merged(world):
    commit(world, {"shared.txt": LINES})
    change = after(lambda: world.write("shared.txt", LINES + "ours\n"))
    await delegate(world, running(replacing("line 3$", "theirs")), mode="default", on_apply=change)
    assert (world.cwd / "shared.txt").read_text() == LINES.replace("line 3\n", "theirs\n") + "ours\n"


@pytest.mark.parametrize("editor_fails", [False, True])
async def test_unsaved_text_is_merged_through_the_editor(world, editor_fails):
    commit(world, {"a.txt": "a\n", "shared.txt": LINES.replace("\n", "\r\n")})
    files, buffers = files_in(world.cwd), {"shared.txt": LINES + "unsaved\n"}

    def write(params):
        path = Path(params["path"])
        if editor_fails and (path.name == "shared.txt" or path.read_text() != "a\n"):
            raise RpcFailure.of(-32603, "No space left")
        buffers[path.name] = params["content"]
        path.write_text(params["content"])
        return {}

    main = delegating(world, ISOLATED, running(replacing("line 33", "theirs") + "; echo b > a.txt"))
    async with world.editor({"fs": {"readTextFile": True, "writeTextFile": True}}) as editor:
        editor.handlers["fs/write_text_file"] = write
        editor.handlers["fs/read_text_file"] = lambda p: {
            "content": buffers.get(Path(p["path"]).name) or Path(p["path"]).read_text()
        }
        await editor.prompt(await editor.new_session("yolo"), "Go")

    if editor_fails:
        assert "Nothing was applied" in main.results[0]
        assert files_in(world.cwd)["a.txt"] == files["a.txt"]
        assert buffers["shared.txt"] == LINES + "unsaved\n"
    else:
        assert buffers == {"a.txt": "b\n", "shared.txt": LINES.replace("line 33", "theirs") + "unsaved\n"}


@pytest.mark.parametrize("setting", ["none", "true", "input", "* text eol=crlf", "* text=auto"])
async def test_line_endings_stay_as_the_user_has_them(world, setting):
    endings = {"lf": "\n", "crlf": "\r\n"}
    commit(world, {"lf": LINES, "crlf": LINES, ".gitattributes": setting if "*" in setting else ""})
    if setting in ("true", "input"):
        git(world, "config", "core.autocrlf", setting)
    git(world, "config", "core.safecrlf", "true")
    for name, ending in endings.items():
        world.write(name, (LINES + "ours\n").replace("\n", ending))
    await delegate(world, running("; ".join(replacing("line 33", "theirs", name) for name in endings)))
    for name, ending in endings.items():
        expected = (LINES.replace("line 33", "theirs") + "ours\n").replace("\n", ending)
        assert (world.cwd / name).read_bytes() == expected.encode()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (replacing("line 3$", "theirs"), LINES.replace("line 3\n", "ours\n")),
        ("rm shared.txt", LINES + "ours\n"),
        ("echo theirs >> shared.txt", None),
        (r"printf '\0' >> shared.txt", "ours\n" + LINES),
    ],
    ids=["one line", "deleted", "deleted by the user", "binary"],
)
async def test_a_conflict_applies_nothing_and_keeps_the_work(world, theirs, ours):
    commit(world, {"shared.txt": LINES})
    change = after(lambda: world.write("shared.txt", ours) if ours else (world.cwd / "shared.txt").unlink())
    result = await delegate(world, running(f"{theirs}; echo a > another"), mode="default", on_apply=change)

    assert header(result)["status"] == "failed"
    assert "conflicts with changes made meanwhile to shared.txt" in result
    assert files_in(world.cwd) == ({"shared.txt": (ours.encode(), False)} if ours else {})
    assert (kept(result) / "another").read_text() == "a\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_a_resume_after_a_conflict_gets_both_versions_and_lands_once_they_are_merged(world, ending):
    def text(content):
        return content.replace("\n", ending)

    def meanwhile(request):
        if request.results:
            world.write("shared.txt", text(LINES.replace("line 3\n", "ours\n") + "more of ours\n")).chmod(0o755)
            for name in ("new", "binary", ".env"):
                world.write(name, "ours\0" if name == "binary" else "ours\n")
        return running("sed -i.old '4s/line 3/theirs/' *.txt; rm *.old; echo theirs | tee new binary .env more")(
            request
        )

    commit(world, {"shared.txt": text(LINES), "binary": b"\0"})
    state, first = git_state(world), delegating(world, ISOLATED, meanwhile)
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "Go")
        files, result = files_in(world.cwd), first.results[0]
        give_way = f"cp {world.cwd}/binary {world.cwd}/.env ."
        unresolved = await resume(world, editor, session, result, then_running(f"cat .env; {give_way}"))
        told = world.provider.requests[-2].user_texts[-1]
        assert re.search("conflict markers.*: new, shared.txt. These cannot be merged.*: .env, binary", told)
        assert "meanwhile to new, shared.txt, so" in unresolved
        assert (unresolved.count("Its last words: theirs\n"), files_in(world.cwd)) == (1, files)

        keep_both = "sed -i.old '/^[<=>]\\{7\\}/d' shared.txt new && rm *.old"
        resolved = await resume(world, editor, session, result, then_running(keep_both))

    assert header(resolved)["files_changed"] == "more, new, shared.txt"
    merged = text(LINES.replace("line 3\n", "ours\ntheirs\n") + "more of ours\n").encode()
    landed = {"shared.txt": (merged, True), "new": (b"ours\ntheirs\n", False), "more": (b"theirs\n", False)}
    assert (files_in(world.cwd), git_state(world), worktrees(world)) == (files | landed, state, [])


async def test_a_write_that_fails_midway_puts_everything_back(world):
    commit(world, {"a": "a\n", "folder/b": "b\n", "z": "z\n"})
    files = files_in(world.cwd)
    protect = after(lambda: (world.cwd / "z").chmod(0o444))
    child = running("echo 1 > a; rm -r folder; mkdir new; echo 2 > new/c; echo 3 > z")
    result = await delegate(world, child, mode="default", on_apply=protect)

    assert re.search("z is read-only.*Nothing was applied", result)
    assert files_in(world.cwd) == files
    assert not (world.cwd / "new").exists()


@pytest.mark.parametrize("name", ["changed", "gone", "new"])
async def test_an_edit_made_while_other_files_are_being_written_is_not_overwritten(world, name):
    commit(world, dict.fromkeys(("a", "changed", "gone", "z"), "old\n"))
    files = files_in(world.cwd)

    def read(params):
        """The last of the files has been looked at for the second time, so all is planned."""
        if len([each for each in editor.received("fs/read_text_file") if each["path"].endswith("/z")]) == 2:
            world.write(name, "ours\n")
        return {"content": Path(params["path"]).read_text()}

    main = delegating(world, ISOLATED, running("echo theirs | tee a changed new z; rm gone"))
    async with world.editor({"fs": {"readTextFile": True}}) as editor:
        editor.handlers["fs/read_text_file"] = read
        await editor.prompt(await editor.new_session("yolo"), "Go")

    assert files_in(world.cwd) == files | {name: (b"ours\n", False)}
    assert f"Cannot change {name}: it was changed just now. Nothing was applied" in main.results[0]
    assert (kept(main.results[0]) / "a").read_text() == "theirs\n"


async def test_putting_back_spares_an_edit_made_since_but_not_the_editors_formatting(world):
    commit(world, dict.fromkeys(("edited", "formatted", "z"), "old\n"))

    def write(params):
        if params["path"].endswith("/z"):
            world.write("edited", "ours\n")
            raise RpcFailure.of(-32603, "No space left")
        Path(params["path"]).write_text(params["content"].replace("theirs", "Theirs"))
        return {}

    main = delegating(world, ISOLATED, running("echo theirs | tee edited formatted z"))
    async with world.editor({"fs": {"writeTextFile": True}}) as editor:
        editor.handlers["fs/write_text_file"] = write
        await editor.prompt(await editor.new_session("yolo"), "Go")

    assert [(world.cwd / name).read_text() for name in ("edited", "formatted", "z")] == ["ours\n", "old\n", "old\n"]
    assert "These could not be put back: edited." in main.results[0]


async def test_an_apply_that_was_killed_is_taken_back_at_the_next_start_and_can_be_resumed(world):
    commit(world, {"gone": "gone\n", "shared.txt": LINES, "z": "old\n"})

    async def write(params):
        Path(params["path"]).write_text(params["content"])
        return await never(params) if params["path"].endswith("tool") else {}

    def child(request):
        if request.results:
            world.write("shared.txt", LINES + "ours\n")
        script = f"rm gone; {replacing('line 3$', 'theirs')}; echo run > tool; chmod +x tool; echo new > z"
        return running(script)(request)

    delegating(world, ISOLATED, child)
    async with world.editor({"fs": {"writeTextFile": True}}) as editor:
        editor.handlers["fs/write_text_file"] = write
        await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await editor.wait_for(lambda: len(editor.received("fs/write_text_file")) == 2)
        await editor.kill()
    shared = ((LINES.replace("line 3\n", "theirs\n") + "ours\n").encode(), False)
    assert files_in(world.cwd) == {"shared.txt": shared, "tool": (b"run\n", False), "z": (b"old\n", False)}

    delegating(world, spawn("Finish", resume=worktrees(world)[0].name))
    async with world.editor() as editor:
        await editor.open("resume", session)
        before = {"gone": b"gone\n", "shared.txt": (LINES + "ours\n").encode(), "z": b"old\n"}
        assert files_in(world.cwd) == {name: (data, False) for name, data in before.items()}
        await editor.prompt(session, "Go on")
    assert files_in(world.cwd) == {"shared.txt": shared, "tool": (b"run\n", True), "z": (b"new\n", False)}
    assert worktrees(world) == []


@pytest.mark.parametrize(
    ("command", "lands"),
    [
        ("true", True),
        ("git -c protocol.file.allow=always submodule update --init", True),
        ("git -c protocol.file.allow=always submodule update --init && echo work >> lib/code", False),
        ("echo work > lib/code", False),
        ("git init -q nested && echo work > nested/code", False),
    ],
)
async def test_work_inside_another_repository_is_never_dropped(world, command, lands):
    commit(world, {"code": "library\n"})
    shutil.move(world.cwd, world.root / "library")
    commit(world, {"a.txt": "old\n"})
    git(world, "submodule", "add", "-q", str(world.root / "library"), "lib")
    world.write("lib/code", "the user's own change\n")
    git(world, "init", "-q", "vendored")

    result = await delegate(world, running(f"echo new > a.txt && {command}"))

    assert "without: the submodule lib, vendored/" in "".join(world.provider.requests[1].user_texts)
    assert (world.cwd / "a.txt").read_text() == ("new\n" if lands else "old\n")
    assert (world.cwd / "lib/code").read_text() == "the user's own change\n"
    assert lands or "work" in "".join(path.read_text() for path in kept(result).glob("*/code"))
