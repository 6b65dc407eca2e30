import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.delegation import delegating, header, members, spawn, swarm
from tests.harness.editor import CHILD_SESSIONS
from tests.harness.editor_workspace import bash, edit, read
from tests.harness.provider import call, say
from tests.harness.repository import commit, files_in, git, git_state
from tests.harness.sandbox import HAS_OVERLAYS, needs_sandbox
from tests.harness.worktrees import ISOLATED, running
from tests.harness.world import ADAPTER, POOL

pytestmark = [pytest.mark.anyio, needs_sandbox]

CHECK = ".venv/bin/python -m unittest -q"
TEST = """\
import importlib, pathlib, unittest
from package._version import VERSION

class Test(unittest.TestCase):
    def test_values(self):
        values = [importlib.import_module(f"package.m{n}").VALUE for n in range(16)]
        self.assertIn(1, values)
        self.assertNotIn(-1, values)
"""


def plant_package(world):
    """A package in `src/`, installed in a real venv in the way of `pip install -e`."""
    modules = {f"src/package/m{n}.py": "VALUE = 0\n" for n in range(16)}
    commit(world, modules | {"test_it.py": TEST, "src/package/__init__.py": "", ".gitignore": ".venv\n_version.py\n"})
    world.write("src/package/_version.py", "VERSION = 1\n")
    subprocess.run([Path(sys.executable).resolve(), "-m", "venv", "--without-pip", world.cwd / ".venv"], check=True)
    (next(world.cwd.glob(".venv/lib/*/site-packages")) / "package.pth").write_text(f"{world.cwd}/src\n")


async def delegate(world, child, calls, mode="yolo"):
    main = delegating(world, calls, child)
    async with world.editor(CHILD_SESSIONS) as world.last_editor:
        await world.last_editor.prompt(await world.last_editor.new_session(mode), "Go")
    return main.results[0]


def checks_run(world):
    titles = [
        each["update"].get("title", "")
        for each in world.last_editor.received("session/update")
        if each["update"]["sessionUpdate"] == "tool_call"
    ]
    return [sum(f"{name}: " in title for title in titles) for name in ("Verify", "Confirm")]


async def test_a_swarm_of_16_tests_its_own_code_with_no_setup_and_no_question(world):
    plant_package(world)

    def child(request):
        number = int(str(request.turns).partition("Mend m")[2].partition(".")[0])
        path = f"{world.cwd}/src/package/m{number}.py"
        return say("Done.") if request.results else call(read(path), edit(path, "0", "-1" if number == 7 else "1"))

    calls = swarm([f"m{n}" for n in range(16)], "Mend {{item}}.", isolation="worktree", verify=CHECK)
    result = await delegate(world, child, calls, "sandboxed")
    assert not world.last_editor.questions
    assert [header(each)["status"] for each in members(result)] == ["completed"] * 7 + ["failed"] + ["completed"] * 8
    assert len(git(world, "status", "--porcelain").splitlines()) == 15
    assert checks_run(world)[1] == 1


@pytest.mark.parametrize("mode", ["yolo", "sandboxed"])
async def test_no_command_touches_the_original_or_its_ignored_folders(world, mode):
    commit(world, {"a.txt": "a\n", ".gitignore": "node_modules\n.env\n"})
    world.write("node_modules/lib/index.js", "library\n")
    world.write("node_modules/lib/other.js", "other\n")
    world.write(".env", "hush")
    # With the hard links gone, only the user's own objects can answer.
    unpin = lambda: [path.unlink() for path in world.home.glob("worktrees/*/*.git/pinned/*/*")]  # noqa: E731
    before, seen = (files_in(world.cwd), git_state(world)), []
    calls = [
        bash("pwd; git log --format=%s; cat node_modules/lib/index.js; cat .env"),
        bash(f"cd {world.cwd}; echo x > node_modules/lib/index.js; rm -rf n*/lib; echo b > a.txt; git status -s"),
        bash("cat node_modules/lib/index.js; : docker; pwd"),
        read(f"{world.cwd}/a.txt"),
        read("node_modules/lib/other.js"),
        edit("node_modules/lib/other.js", "other", "mine"),
    ]

    def child(request):
        if not request.results:
            unpin()
            return call(*calls)
        seen.extend([*request.results, (files_in(world.cwd), git_state(world))])
        return say("Done.")

    await delegate(world, child, ISOLATED, mode)
    looked, changed, daemon, copied, borrowed, refused, during = seen
    assert looked.startswith(f"{world.cwd}\nAdd files\nlibrary\ncat: .env: No such file")
    assert changed.endswith(" M a.txt") if HAS_OVERLAYS else "Read-only file system\n M a.txt\n" in changed
    assert (str(world.home) in daemon) == (mode == "yolo")
    assert (copied, borrowed) == ("1\tb", "1\tother")
    assert "ignored folders" in refused
    assert during == before
    assert files_in(world.cwd) == before[0] | {"a.txt": (b"b\n", False)}
    assert not world.last_editor.questions


async def test_a_lone_check_runs_again_only_if_the_user_has_other_files(world):
    plant_package(world)

    def child(request):
        if meanwhile:
            world.write(meanwhile, "VERSION = 22\n")
        return running(f"echo VALUE = 1 > src/package/m{number}.py")(request)

    rows = [(None, [1, 0]), ("notes.txt", [2, 1]), ("src/package/_version.py", [3, 2])]
    async with world.editor(CHILD_SESSIONS) as world.last_editor:
        session = await world.last_editor.new_session("yolo")
        for number, (meanwhile, runs_so_far) in enumerate(rows):  # noqa: B007 - `child` reads it
            main = delegating(world, spawn("Work", isolation="worktree", verify=CHECK), child)
            await world.last_editor.prompt(session, "Go")
            assert header(main.results[-1])["status"] == "completed"
            assert checks_run(world) == runs_so_far
            assert (world.cwd / f"src/package/m{number}.py").read_text() == "VALUE = 1\n"


async def test_another_acp_agent_cannot_change_the_original_either(world):
    commit(world, {"a.txt": "a\n"})
    inner = world.root / "inner.toml"
    inner.write_text('default_permission_mode = "yolo"\n' + world.config.read_text().replace("main-model", "inner"))
    command = json.dumps([ADAPTER, "--config", str(inner)])
    world.configure(f'[subagent]\ndefault_model = "other"\n[agents.other]\ncommand = {command}\n')
    main = delegating(world, ISOLATED)
    outer, theirs = world.provider.script, running(f"echo b > b.txt; echo b > {world.cwd}/a.txt")
    world.provider.script = lambda request: (theirs if request.model == "inner" else outer)(request)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert "a.txt: Read-only file system" in main.results[0]
    assert [(world.cwd / name).read_text() for name in ("a.txt", "b.txt")] == ["a\n", "b\n"]


async def test_a_setup_that_links_to_the_users_tree_keeps_working(world):
    commit(world, {"a.txt": "a\n", ".gitignore": "node_modules\nhard.js\n"})
    library = world.write("node_modules/index.js", "library\n")
    setup = f"ln -s {world.cwd}/node_modules . && ln {library} hard.js && touch ~/outside"
    world.configure(POOL + f'worktree_setup = "{setup}"\n')
    line = f"cat node_modules/index.js > b.txt; echo x > node_modules/index.js; echo x > {world.cwd}/a.txt"
    calls = spawn("Work", isolation="worktree", verify="test -s node_modules/index.js")
    result = await delegate(world, running(line), calls, "sandboxed")
    assert "a.txt: Read-only file system" in result
    assert [(world.cwd / name).read_text() for name in ("a.txt", "b.txt")] == ["a\n", "library\n"]
    assert library.read_text() == "library\n"
    assert len(world.last_editor.questions) == 1


async def test_a_setup_keeps_its_daemon(world):
    commit(world, {"a.txt": "a\n"})
    daemon = "setsid sh -c 'until [ -e asked ]; do sleep 0.01; done; touch answered' >/dev/null 2>&1 &"
    world.configure(POOL + f'worktree_setup = "{daemon}"\n')
    line = "touch asked; until [ -e answered ]; do sleep 0.01; done; rm asked answered"
    assert header(await delegate(world, running(line), ISOLATED))["status"] == "completed"


async def test_with_a_bubblewrap_that_has_no_overlays_ignored_folders_are_read_only(world):
    older = world.root / "older" / "bwrap"
    older.parent.mkdir()
    older.write_text(f'#!/bin/sh\ncase "$*" in *--tmp-overlay*) exit 1;; esac\nexec {shutil.which("bwrap")} "$@"\n')
    older.chmod(0o755)
    world.env["PATH"] = f"{older.parent}:{world.env['PATH']}"
    (world.home.parent / ".cache").mkdir()
    plant_package(world)
    line = 'mkdir "$XDG_CACHE_HOME" && echo VALUE = 1 > src/package/m0.py; touch .venv/new'
    result = await delegate(world, running(line), spawn("Work", isolation="worktree", verify=CHECK), "sandboxed")
    assert header(result)["status"] == "completed"
    assert "Read-only file system" in result
