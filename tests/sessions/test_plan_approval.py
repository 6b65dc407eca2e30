"""Plan, approve, go."""

import os
import pty

import anyio

from tests.harness.editor import answering, never, text_of
from tests.harness.provider import call, say
from tests.harness.world import ADAPTER

PLAN = "## Plan\n1. Write out.txt."
WRITE = ("Write", {"path": "out.txt", "content": "made\n"})


async def test_an_approved_plan_is_carried_out_in_the_same_turn_under_the_same_prefix(world):
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Hello")
        world.provider.play(say(PLAN), call(WRITE), say("Done."))
        editor.handlers["session/request_permission"] = answering("accept-edits")
        assert await editor.prompt(session := await editor.new_session("plan"), "Make it") == "end_turn"
    [question] = editor.questions
    assert text_of(question["toolCall"]) == PLAN
    assert [option["optionId"] for option in question["options"]] == ["default", "accept-edits", "plan"]
    assert (world.cwd / "out.txt").exists()
    assert editor.updates("current_mode_update", session)[-1]["currentModeId"] == "accept-edits"
    assert "accept-edits" in [o["currentValue"] for o in editor.updates("config_option_update")[-1]["configOptions"]]
    outside, planning, *_, last = world.provider.requests
    assert all((r.system, r.body["tools"]) == (outside.system, outside.body["tools"]) for r in (planning, last))
    assert (outside.asked("## Plan"), planning.asked("## Plan")) == (False, True)


async def test_plan_mode_stays_on_until_a_plan_is_approved(world):
    async with world.editor() as editor:
        session = await editor.new_session("plan")
        world.provider.play(say("It parses dates."))
        await editor.prompt(session, "What does it do?")
        assert not editor.questions

        world.provider.play(say(PLAN))
        editor.handlers["session/request_permission"] = answering("reject_once")
        assert await editor.prompt(session, "Plan it") == "end_turn"
        editor.handlers["session/request_permission"] = never
        turn = await editor.begin_prompt(session, "Plan it again")
        await editor.wait_for(lambda: len(editor.questions) == 2)
        await editor.cancel(session)
        assert await editor.result(turn) == {"stopReason": "cancelled"}
        assert [(card["title"], card["status"]) for card in editor.cards()] == [("Still in plan mode", "completed")] * 2

        world.provider.play(call(WRITE), say("Refused."))
        await editor.prompt(session, "Do it anyway")
    assert not (world.cwd / "out.txt").exists()


async def test_with_nobody_to_ask_the_plan_is_the_answer(world):
    world.provider.play(say(PLAN))
    done = await world.run("run", "--mode", "plan", "Make it")
    assert (done.returncode, done.stdout, len(world.provider.requests)) == (0, f"{PLAN}\n", 1)


async def test_text_typed_at_a_question_is_a_refusal_that_the_model_reads(world):
    world.provider.play(say(PLAN), say(PLAN), call(WRITE), say("Understood."))
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stderr"), theirs)
    command = [ADAPTER, "run", "--mode", "plan", "Go"]
    async with await anyio.open_process(command, env=world.env, cwd=world.cwd, **streams) as process:
        for typed in (b"Add Tests\n", b"y\n", b"no, use Edit instead\n"):
            screen = b""
            while b"[n] " not in screen or not screen.endswith(b"> "):
                await anyio.wait_readable(ours)
                screen += os.read(ours, 4096)
            os.write(ours, typed)
        assert await process.wait() == 0
        assert await process.stdout.receive() == b"Understood.\n"
    os.close(ours)
    os.close(theirs)
    assert world.provider.requests[1].asked("Add Tests")
    assert "no, use Edit instead" in str(world.provider.requests[-1].results[0])
    assert not (world.cwd / "out.txt").exists()
