"""Without a sandbox, a process that detached itself still ends with the subagent that started it, or a kill."""

import sys

import psutil
import pytest

from tests.harness.delegation import all_gone, delegating, header, spawn
from tests.harness.editor_workspace import TERMINAL, bash, is_alive, workbench
from tests.harness.repository import commit
from tests.harness.sandbox import without_sandbox
from tests.harness.worktrees import running
from tests.harness.world import POOL

DETACH = """\
import subprocess as s, sys
daemon = s.Popen(["sleep", "60"], start_new_session=True, stdout=s.DEVNULL, stderr=s.DEVNULL)
print(daemon.pid, file=open(sys.argv[1], "w"))
"""


@pytest.mark.parametrize(("isolation", "capabilities"), [("worktree", None), (None, TERMINAL)])
async def test_a_daemon_ends_with_its_subagent(world, isolation, capabilities):
    without_sandbox(world)
    commit(world, {"detach.py": DETACH})
    detach = f"{sys.executable} detach.py {world.root}"
    world.configure(POOL + f"worktree_setup = '{detach}/setup.pid'\n")
    # The check needs what the setup started.
    options = {"verify": f"ps -o stat= -p $(cat {world.root}/setup.pid) | grep -v Z"} if isolation else {}
    async with workbench(world, capabilities) as bench:
        main = delegating(world, spawn("Work", isolation=isolation, **options), running(f"{detach}/model.pid"))
        await bench.editor.prompt(bench.session, "Go")
        assert header(main.results[0])["status"] == "completed"
        pids = [int(path.read_text()) for path in world.root.glob("*.pid")]
        assert len(pids) == 1 + len(options)
        await all_gone(lambda: list(filter(is_alive, pids)))


@pytest.mark.parametrize(("killed", "capabilities"), [(True, None), (True, TERMINAL), (False, None)])
async def test_the_daemon_of_a_finished_command_outlives_an_exit_but_not_a_kill(world, killed, capabilities):
    def watchdogs():
        return [each for each in psutil.process_iter(["cmdline"]) if journal in (each.info["cmdline"] or ())]

    journal = str(world.home / "journal")
    world.write("detach.py", DETACH)
    async with workbench(world, capabilities) as bench:
        await bench.do(bash(f"{sys.executable} detach.py daemon.pid"))
        pid = int((world.cwd / "daemon.pid").read_text())
        assert is_alive(pid)
        assert watchdogs()
        if killed:
            await bench.editor.kill()
    await all_gone(watchdogs)
    if not killed:
        assert is_alive(pid)
        psutil.Process(pid).kill()
    await all_gone(lambda: list(filter(is_alive, [pid])))
