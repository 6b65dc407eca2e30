"""`acp-adapter run`."""

import json
import os
import pty
import re
import signal

import anyio
import pytest

from tests.harness.delegation import delegating, swarm
from tests.harness.provider import call, fail, hang, say
from tests.harness.world import ADAPTER, POOL

WRITE = ("Write", {"path": "out.txt", "content": "made\n"})


async def test_the_answer_goes_to_stdout_and_progress_and_cost_to_stderr(world):
    delegating(world, swarm(["a", "b"]), lambda r: say("ok") if r.results else call(("Glob", {"pattern": "*.py"})))
    done = await world.run("run", "Go")
    assert (done.returncode, done.stdout) == (0, "All done.\n")
    assert "[a · cheap] > " in done.stderr
    assert "Swarm (cheap) 2/2" in done.stderr
    assert re.search(r"cheap +subagents +4 .* \$0\.\d+", done.stderr)
    assert "Estimate:" in done.stderr


async def test_after_a_clean_exit_the_database_file_alone_holds_the_session(world):
    session = json.loads((await world.run("run", "--json", "One")).stdout)["session_id"]
    for companion in world.home.glob("sessions.db-*"):
        companion.unlink()
    assert (await world.run("run", "--resume", session, "Two")).returncode == 0
    assert world.provider.requests[-1].user_texts == ["One", "Two"]


async def test_json_resume_model_and_stdin(world):
    first = json.loads((await world.run("run", "--json", "One")).stdout)
    assert (first["status"], first["answer"], first["error"]) == ("completed", "OK", None)
    assert first["cost_usd"] == first["usage"][0]["cost_usd"] > 0

    again = ("run", "-", "--resume", first["session_id"], "--model", "cheap")
    assert (await world.run(*again, input="\ufeffTwo".encode())).returncode == 0
    assert (world.provider.requests[-1].model, world.provider.requests[-1].user_texts) == (
        "cheap-model",
        ["One", "Two"],
    )


@pytest.mark.parametrize(("options", "written"), [((), False), (("--mode", "accept-edits"), True)])
async def test_with_no_terminal_a_question_is_a_refusal(world, options, written):
    world.provider.play(call(WRITE, text="Let me write it."), say("Done."))
    done = await world.run("run", "Go", *options)
    assert (world.cwd / "out.txt").exists() == written
    assert done.stdout == "Done.\n"
    assert ("nobody to ask" in done.stderr) != written


@pytest.mark.parametrize(
    ("reply", "words", "cause"),
    [
        (fail(401, "bad key"), ["Go"], "bad key"),
        (call(("Glob", {"pattern": "*"})), ["Go"], "did not complete (max_steps)"),
        (say("unused"), ["Go", "--model", "chep"], 'did you mean "cheap"?'),
        (say("unused"), ["Go", "--resume", "nope"], "does not exist"),
        (say("unused"), ["Go", "--resume", ""], "does not exist"),
        (say("unused"), ["Go", "--model", ""], "--model"),
        (say("unused"), ["Go", "--config", "missing.toml"], "CONFIG_INVALID"),
        (say("unused"), [" "], "The task is empty"),
    ],
)
async def test_only_a_completed_turn_exits_with_zero(world, reply, words, cause):
    world.configure(POOL + "[loop_control]\nmax_steps_per_turn = 2\n")
    world.provider.play(reply)
    done = await world.run("run", *words)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


async def test_a_retried_answer_is_printed_once(world):
    world.provider.play(say("Half").cut(), say("Whole"))
    assert (await world.run("run", "Go")).stdout == "Whole\n"


async def test_an_interrupt_cancels_the_turn(world):
    world.provider.play(hang())
    async with await anyio.open_process([ADAPTER, "run", "--json", "Go"], env=world.env, cwd=world.cwd) as process:
        await process.stdin.aclose()
        await world.provider.wait_for()
        process.send_signal(signal.SIGINT)
        assert json.loads(await process.stdout.receive())["status"] == "cancelled"
    assert process.returncode == 130


@pytest.mark.parametrize(("typed", "written"), [(b"y\n", True), (b"\n", False)])
async def test_on_a_terminal_it_asks_and_obeys_no_escape_sequence(world, typed, written):
    world.provider.play(call(("Write", {"path": "out.txt", "content": "made\x1b[2J\n"})), say("Done\x1b[2J"))
    ours, theirs = pty.openpty()
    screen = b""

    async def read_until(text):
        nonlocal screen
        while text not in screen:
            await anyio.wait_readable(ours)
            screen += os.read(ours, 4096)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    async with await anyio.open_process([ADAPTER, "run", "Go"], env=world.env, cwd=world.cwd, **streams):
        await read_until(b"[n] Reject >")
        os.write(ours, typed)
        await read_until(b"To continue")
    os.close(ours)
    os.close(theirs)
    assert (world.cwd / "out.txt").exists() == written
    assert b"+made" in screen
    assert b"\x1b" not in screen


@pytest.mark.parametrize("top", ["", 'default_model = "keyless:m"'])
async def test_a_named_model_needs_no_other_main_model(world, top):
    url = f'base_url = "{world.provider.url}"'
    world.config.write_text(f'{top}\n[providers.mine]\n{url}\n[providers.keyless]\n{url}\napi_key_env = "UNSET"\n')
    done = await world.run("run", "--model", "mine:named", "Go")
    assert (done.returncode, [request.model for request in world.provider.requests]) == (0, ["named"])


async def test_a_reader_that_has_left_is_no_crash(world):
    reader, writer = os.pipe()
    os.close(reader)
    done = await anyio.run_process([ADAPTER, "run", "Go"], env=world.env, cwd=world.cwd, stdout=writer, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
