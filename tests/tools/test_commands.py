"""Bash and Job, on this machine and in the editor's terminal."""

import re
import shlex
import signal
import sys
from pathlib import Path

import anyio
import pytest

from acp_adapter.tools import output
from tests.harness.editor import RpcFailure, text_of
from tests.harness.editor_workspace import (
    TERMINAL,
    TIMEOUTS,
    UNHURRIED_EXIT,
    adapter_after,
    bash,
    eventually,
    is_alive,
    override,
    read,
    workbench,
)
from tests.harness.provider import call, say
from tests.harness.world import KEY

anywhere = pytest.mark.parametrize("capabilities", [None, TERMINAL], ids=["local", "editor"])

# A child that ignores SIGTERM, an orphan in a session of its own, and the shell itself.
_DETACHED = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(60)"
FAMILY = f"""echo started
(trap '' TERM; sleep 60) & echo $! >> pids
({shlex.quote(sys.executable)} -IS -c '{_DETACHED}' >> pids &)
echo $$ >> pids; wait"""
PATIENT = adapter_after(override("acp_adapter.tools.shell._STRAGGLER_SECONDS", 600))


async def family(world):
    path = world.cwd / "pids"
    await eventually(lambda: path.exists() and len(path.read_text().split()) == 3)
    return [int(pid) for pid in path.read_text().split()]


async def all_end(pids):
    await eventually(lambda: not any(map(is_alive, pids)))


async def begin(bench, *calls):
    bench.world.provider.play(call(*calls), say("Done."))
    return await bench.editor.begin_prompt(bench.session, "Go.")


@anywhere
async def test_a_command_s_surroundings_and_result(world, capabilities):
    world.env |= {"OPENAI_API_KEY": "theirs", "OURS": "kept"}
    async with workbench(world, capabilities) as bench:
        await bench.do(
            bash("pwd; echo ${OPENAI_API_KEY-unset} $OURS"),
            bash("cat; read line", timeout=""),
            bash("echo 'a  b' | sed s/a/é/; [[ 1 ]] && printf '\\e[31mred\\e[0m\\n' >&2; exit 3"),
            bash("true"),
            bash("kill -9 $$"),
            bash("echo \0"),
        )
        assert bench.results[:5] == [
            f"{world.cwd}\nunset kept",
            "[Exit code 1]",
            "é  b\nred\n[Exit code 3]",
            "[No output]",
            f"[Exit code 137: {signal.strsignal(signal.SIGKILL)}]",
        ]
        assert "no NUL" in bench.results[5]
        assert [card["status"] == "completed" for card in bench.editor.cards()] == [1, 0, 0, 1, 0, 0]
        await bench.editor.wait_for(lambda: not capabilities or bench.terminals.all_released)


@anywhere
async def test_expiry_ends_the_tree_and_keeps_the_output(world, capabilities):
    async with workbench(world, capabilities) as bench:
        for timeout in TIMEOUTS:
            pids = world.write("pids", "")
            result = await bench.do(bash(FAMILY, timeout=timeout))
            if "started" in result and len(pids.read_text().split()) == 3:
                break
        assert result.startswith(f"started\n[Timed out after {timeout} s")
        await all_end(await family(world))
        await bench.editor.wait_for(lambda: not capabilities or bench.terminals.all_released)


async def test_expiry_ends_a_child_that_left_the_group_and_cleared_its_environment(world):
    async with workbench(world) as bench:
        for timeout in TIMEOUTS:
            result = await bench.do(bash("set -m; env -i /bin/sh -c 'echo $$; exec sleep 60' & wait", timeout=timeout))
            if result[0].isdigit():
                break
        await all_end([int(result.split()[0])])


@anywhere
async def test_a_cancel_ends_the_tree(world, capabilities):
    async with workbench(world, capabilities) as bench:
        turn = await begin(bench, bash(FAMILY))
        pids = await family(world)
        await bench.editor.cancel(bench.session)
        assert (await bench.editor.result(turn))["stopReason"] == "cancelled"
        await all_end(pids)
        await bench.editor.wait_for(lambda: not capabilities or bench.terminals.all_released)


@pytest.mark.parametrize("background", [False, True])
async def test_a_command_does_not_outlive_a_killed_adapter(world, background):
    async with workbench(world) as bench:
        # It kills the adapter itself, so that this happens in its first moment.
        line = "trap '' TERM; set -m; sleep 600 & set +m; sleep 600 & echo $$ $(jobs -p) > pids; kill -9 $PPID; wait"
        await begin(bench, bash(line, run_in_background=background))
        await bench.editor.process.wait()
        pids = [int(pid) for pid in (world.cwd / "pids").read_text().split()]
        assert len(pids) == 3
        await all_end(pids)


@anywhere
@pytest.mark.parametrize("background", [False, True])
async def test_the_editor_s_leaving_ends_the_tree(world, capabilities, background):
    async with workbench(world, capabilities, command=adapter_after(UNHURRIED_EXIT)) as bench:
        await (bench.do(bash(FAMILY, run_in_background=True)) if background else begin(bench, bash(FAMILY)))
        pids = await family(world)
    assert bench.editor.process.returncode == 0
    await all_end(pids)


@anywhere
async def test_background_commands(world, capabilities):
    server = "echo first; until [ -e go ]; do sleep 0.01; done; echo second; touch said; sleep 60"
    async with workbench(world, capabilities) as bench:
        await bench.do(*(bash(line, run_in_background=True) for line in (server, FAMILY)))
        job = re.search(r"\[(job-\w+): running\]", bench.results[0])[1]
        heard = bench.results[0]
        world.write("go", "")
        while "second" not in heard:
            heard += await bench.do(("Job", {"id": job}))
        assert heard.count("first") == 1
        assert await bench.do(("Job", {"id": job, "stop": True})) == f"[{job}: stopped]"
        assert job in await bench.do(("Job", {"id": "other"}))

        heard = await bench.do(bash("echo broken; exit 2", run_in_background=True))
        while "exited with code 2" not in heard:
            heard += await bench.do(("Job", {"id": re.search(r"job-\w+", heard)[0]}))
        assert "broken" in heard

        pids = await family(world)
        assert all(map(is_alive, pids))
        await bench.editor.request("session/close", sessionId=bench.session)
        await all_end(pids)
        await bench.editor.wait_for(lambda: not capabilities or bench.terminals.all_released)


async def test_a_child_that_holds_the_pipe_does_not_hold_the_call(world):
    async with workbench(world) as bench:
        await bench.do(bash("sleep 600 & echo $!"), bash("yes & echo $! > pid"))
        assert all("left running were stopped" in result for result in bench.results)
        await all_end([int(bench.results[0].split()[0]), int((world.cwd / "pid").read_text())])


async def test_a_child_that_is_about_to_finish_may_do_so(world):
    closing = "echo kept > >(exec >&- 2>&-; sleep 0.1; cat > copy)"
    async with workbench(world, command=PATIENT) as bench:
        assert await bench.do(bash("(true &); cat <(echo done)")) == "done"
        assert await bench.do(bash(closing)) == "[No output]"
        assert (world.cwd / "copy").read_text() == "kept\n"


async def test_a_command_that_exited_in_time_does_not_time_out_while_its_child_finishes(world):
    async with workbench(world, command=PATIENT) as bench:
        for timeout in TIMEOUTS:
            result = await bench.do(bash(f"(sleep {timeout + 0.2}; echo late) & exit 3", timeout=timeout))
            if "Timed out" not in result:
                break
        assert result == "late\n[Exit code 3]"


async def test_a_background_command_with_a_needless_ampersand_lasts_as_long_as_its_child(world):
    line = "(sleep 1.2; touch survived; until [ -e go ]; do sleep 0.01; done; echo last) &"
    async with workbench(world) as bench:
        await bench.do(*(bash(each, run_in_background=True) for each in (line, "sleep 600 & echo $! > pid")))
        ending, endless = (re.fullmatch(r"\[(job-\w+): running\]", result)[1] for result in bench.results)
        await eventually((world.cwd / "survived").exists)
        heard = await bench.do(("Job", {"id": ending}))
        world.write("go", "")
        while "exited with code 0" not in heard:
            heard += await bench.do(("Job", {"id": ending}))
        assert "last" in heard

        pid = int(await eventually(lambda: (world.cwd / "pid").exists() and (world.cwd / "pid").read_text()))
        assert is_alive(pid)
        assert await bench.do(("Job", {"id": endless, "stop": True})) == f"[{endless}: stopped]"
        await all_end([pid])


async def test_long_output_keeps_its_end_and_the_rest_can_be_read(world):
    async with workbench(world) as bench:
        result = await bench.do(bash("seq 2000000; printf '\\xff'"))
        assert result.endswith("\n2000000\n\ufffd")
        saved = re.search(r"Read or Grep (\S+) for the rest", result)[1]
        await bench.set_mode("default")
        await bench.do(read(saved, limit=1), ("Grep", {"pattern": "dropped", "path": saved}))
        assert bench.results[0].startswith("1\t1\n")
        assert "bytes were dropped" in bench.results[1]
        assert Path(saved).stat().st_size < 5 << 20
        assert len(text_of(bench.editor.cards()[0])) < 5000


async def test_a_key_is_withheld_before_output_is_cut_saved_or_shown(world):
    world.write("line", "x" * 285 + KEY + "\n")
    async with workbench(world) as bench:
        await bench.do(bash("cat line; seq 20000"), ("Grep", {"pattern": "x"}))
        saved = Path(re.search(r"Read or Grep (\S+) for the rest", bench.results[0])[1]).read_text()
        turn = await begin(bench, bash("cat line; echo $((6 * 7))end; sleep 60"))
        await bench.editor.wait_for(lambda: "42end" in text_of(bench.editor.cards()[-1]))
        await bench.editor.cancel(bench.session)
        await bench.editor.result(turn)
    assert "x[key withheld]\n1\n" in saved
    assert KEY[:10] not in bench.results[1] + str(bench.editor.wire)


def test_saved_output_is_bounded_and_has_no_line_too_long_to_read(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_MAX_SAVED_BYTES", 25_000)
    for _ in range(5):
        assert len(output.clip("x" * 10_000, 1000, tmp_path)) <= 1000
    assert [path.read_text().split() for path in tmp_path.iterdir()] == [["x" * 500] * 20] * 2


async def test_output_shows_while_the_command_runs(world):
    async with workbench(world) as bench:
        editor = bench.editor
        turn = await begin(bench, bash("seq 100000; sleep 60"))
        await editor.wait_for(lambda: any("100000" in text_of(card) for card in editor.cards()))
        await editor.cancel(bench.session)
        await editor.result(turn)


async def test_the_editor_s_terminal_is_shown_and_then_its_text(world):
    async with workbench(world, TERMINAL) as bench:
        await bench.do(bash("echo a | cat"))
        (creation,) = bench.editor.received("terminal/create")
        assert Path(creation["command"]).name in ("bash", "sh")
        assert creation["args"][-1] == "echo a | cat"
        shown = [
            part["type"]
            for update in bench.editor.updates()
            for part in update.get("content", [])
            if "toolCallId" in update
        ]
        assert shown == ["terminal", "content"]


async def test_a_terminal_that_is_created_after_a_cancel_is_released(world):
    go = anyio.Event()
    async with workbench(world, TERMINAL) as bench:
        editor = bench.editor

        async def create_late(params):
            await go.wait()
            return await bench.terminals.create(params)

        editor.handlers["terminal/create"] = create_late
        turn = await begin(bench, bash("sleep 60"))
        await editor.wait_for(lambda: editor.received("terminal/create"))
        await editor.cancel(bench.session)
        assert (await editor.result(turn))["stopReason"] == "cancelled"
        go.set()
        await editor.wait_for(lambda: bench.terminals.all_released)


async def test_an_editor_s_failure_is_reported(world):
    def refuse(_):
        raise RpcFailure.of(-32603, "out of terminals")

    async with workbench(world, TERMINAL) as bench:
        bench.editor.handlers["terminal/output"] = refuse
        assert "out of terminals" in await bench.do(bash("true"))
        await bench.editor.wait_for(lambda: bench.terminals.all_released)
        bench.editor.handlers["terminal/create"] = refuse
        assert "could not start the command: out of terminals" in await bench.do(bash("true"))
        assert "out of terminals" in await bench.do(bash("true", run_in_background=True))


async def test_a_working_directory_that_is_gone(world):
    async with workbench(world) as bench:
        world.cwd.rmdir()
        assert "Cannot start" in await bench.do(bash("true"))
