"""Undo takes a move back whole, and never deletes a file that it cannot put back where it came from."""

import os
import shutil
import sys

import pytest

from tests.harness.editor_workspace import bash, edit
from tests.harness.repository import commit, files_in
from tests.harness.undo import scripted
from tests.undo.test_folders import tree

pytestmark = pytest.mark.anyio

RENAME = f"{sys.executable} -c 'import os, sys; os.rename(*sys.argv[1:])'"
ONLY_COPY = "from an ignored path or from outside the workspace"


def old_file(path, text="precious\n", time=1_000_000):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (time, time))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("mv data/x.csv x.csv", "x.csv"),
        ("mv data/ahead .", "ahead"),
        ("mkdir fixtures && mv data/* fixtures/", "fixtures/x.csv"),
        ("mv ../outside/x.csv .", "x.csv"),
        ("mv ../outside fixtures", "fixtures/x.csv"),
        (f"{RENAME} run.log run.txt", "run.txt"),
    ],
)
async def test_a_file_that_was_moved_in_stays_even_with_undo_all(world, line, name):
    commit(world, {".gitignore": "data/\n*.log\n"})
    for path in (world.cwd / "data/x.csv", world.cwd / "run.log", world.root / "outside/x.csv"):
        old_file(path)
    old_file(world.cwd / "data/ahead", time=2**32)
    async with scripted(world) as user:
        await user.turn(bash(f"{line}; echo new > made"))
        answer = await user.command("/undo all")
    assert ((world.cwd / name).read_text(), (world.cwd / "made").exists()) == ("precious\n", False)
    assert f"{ONLY_COPY}, where undo cannot put them back: " in answer
    assert name in answer


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{RENAME} data/x.csv x.csv", "x.csv"),
        ("mv data/x.csv a.txt", "a.txt"),
        ("mv a.txt a.old; mv data/x.csv a.txt", "a.txt"),
        ("mv data/x.csv . && echo more >> x.csv", "x.csv"),
        ("cp data/x.csv y; rm data/x.csv; mv y x.csv", "x.csv"),
        ("tar cf - -C data x.csv | tar xf -", "x.csv"),
    ],
)
async def test_what_may_be_the_only_copy_goes_only_on_request(world, line, name):
    commit(world, {".gitignore": "data/\n", "a.txt": "a\n"})
    start = files_in(world.cwd)
    old_file(world.cwd / "data/x.csv")
    async with scripted(world) as user:
        await user.turn(bash(line))
        after = files_in(world.cwd)
        assert f"{ONLY_COPY}, so there may be no other copy: {name}." in await user.command("/undo")
        assert "no other copy" in str(user.editor.questions[-1]["toolCall"])
        assert files_in(world.cwd) == after
        await user.command("/undo rest")
    shutil.rmtree(world.cwd / "data")
    assert files_in(world.cwd) == start


async def test_copies_and_temporary_files_are_undone_unasked(world):
    old_file(world.cwd / "pkg/m.py")
    commit(world, {"a.txt": "b\na\n"})
    start = files_in(world.cwd)
    async with scripted(world) as user:
        for steps in (
            [bash("cp -a pkg lib")],
            [bash("sort a.txt > ../sorted && mv ../sorted a.txt")],
            [bash("sh -c 'echo new > ../made'; mv ../made .")],
            [bash("sed -i.bak s/absent// pkg/m.py; rm a.txt")],
            [bash("cp -p a.txt ../saved; touch made"), edit("a.txt", "a", "c"), bash("mv ../saved a.txt")],
        ):
            await user.turn(*steps)
            assert ONLY_COPY not in await user.command("/undo"), steps
            assert (files_in(world.cwd), user.editor.questions) == (start, []), steps


@pytest.mark.parametrize("name", ["pkg/m.py", "pkg"])
@pytest.mark.parametrize("change", ["echo more >> pkg/m.py", "echo new > pkg/new.py"])
async def test_what_was_set_aside_and_brought_back_is_undone_as_usual(world, name, change):
    old_file(world.cwd / "pkg/m.py")
    commit(world, {"a.txt": "a\n"})
    start = files_in(world.cwd)
    async with scripted(world) as user:
        await user.turn(
            bash(f"{change}; touch -t 200001010000 pkg/*"), bash(f"mv {name} ../x"), bash(f"mv ../x {name}")
        )
        assert ONLY_COPY not in await user.command("/undo")
        assert (files_in(world.cwd), user.editor.questions) == (start, [])


async def test_a_file_that_was_moved_in_where_another_was_deleted_goes_on_request(world):
    commit(world, {"a.txt": "a\n"})
    old_file(world.root / "outside/x")
    async with scripted(world) as user:
        await user.turn(bash("rm a.txt"), bash("mv ../outside/x a.txt"))
        assert "no other copy: a.txt" in await user.command("/undo")
        assert (world.cwd / "a.txt").read_text() == "precious\n"
        await user.command("/undo rest")
    assert (world.cwd / "a.txt").read_text() == "a\n"


@pytest.mark.parametrize(
    "line",
    [
        "mv pkg lib",
        "git mv pkg lib",
        "mv pkg sub/",
        "mv pkg old; mv sub pkg",
        "mv pkg lib; echo more >> lib/m.py",
        f"{RENAME} pkg lib",
    ],
)
async def test_a_renamed_folder_goes_back_whole(world, line):
    commit(world, {"pkg/m.py": "m\n", "pkg/deep/n.py": "n\n", "sub/m.py": "other\n"})
    (world.cwd / "pkg/empty").mkdir()
    start = tree(world), files_in(world.cwd)
    async with scripted(world) as user:
        await user.turn(bash(line))
        after = tree(world), files_in(world.cwd)
        for command, expected in (("/undo", start), ("/redo", after), ("/undo", start)):
            await user.command(command)
            assert (tree(world), files_in(world.cwd)) == expected, command
        assert not user.editor.questions


@pytest.mark.parametrize("command", ["/undo", "/undo all"])
async def test_the_ignored_files_of_a_renamed_folder_stay_and_are_named(world, command):
    commit(world, {".gitignore": "*.pyc\n/pkg/local.py\n", "pkg/m.py": "m\n"})
    for name in ("m.pyc", "local.py"):
        old_file(world.cwd / "pkg" / name)
    async with scripted(world) as user:
        await user.turn(bash("mv pkg lib"))
        answer = await user.command(command)
    assert set(files_in(world.cwd)) == {".gitignore", "pkg/m.py", "lib/m.pyc", "lib/local.py"}
    assert all(words in answer for words in ("put them: lib/m.pyc.", "put them back: lib/local.py."))
