"""One agent's turns: cancelling, prompts that overlap, failures, and a prefix that stays put."""

import anyio
import pytest

from acp_adapter.messages import Usage
from tests.harness.editor import NOTICES, RpcFailure, never
from tests.harness.provider import TYPES, call, fail, hang, say
from tests.harness.world import KEY, POOL

GLOB = ("Glob", {"pattern": "*"})


async def test_cancel_while_streaming_runs_no_late_call_and_keeps_what_was_said(world):
    late = anyio.Event()
    world.provider.play(call(("Write", {"path": "late", "content": ""}), text=("Starting", late)), say("Fine."))
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await editor.wait_for(editor.said)
        await editor.cancel(session)
        follow_up = await editor.begin_prompt(session, "Next")
        assert await editor.result(turn) == {"stopReason": "cancelled"}
        late.set()
        assert await editor.result(follow_up) == {"stopReason": "end_turn"}

    assert not (world.cwd / "late").exists()
    assert world.provider.requests[-1].all("assistant") == ["Starting"]
    assert world.provider.requests[-1].user_texts[-1] == "Next"


async def test_a_cancel_right_behind_its_prompt_is_not_lost(world):
    world.provider.play(hang())
    async with world.editor() as editor:
        session = await editor.new_session()
        for _ in range(5):
            turn = await editor.begin_prompt(session, "Go")
            await editor.cancel(session)
            assert await editor.result(turn) == {"stopReason": "cancelled"}


@pytest.mark.parametrize("with_call", [True, False])
async def test_a_prompt_during_a_turn_reaches_the_next_step(world, with_call):
    go_on = anyio.Event()
    world.provider.play(call(GLOB, text=("One", go_on)) if with_call else say("One", go_on), say("Two"))
    async with world.editor() as editor:
        first = await editor.begin_prompt(session := await editor.new_session(), "First")
        await editor.wait_for(editor.said)
        second = await editor.begin_prompt(session, "Second")
        await editor.request("session/list")
        go_on.set()
        assert [await editor.result(turn) for turn in (first, second)] == [{"stopReason": "end_turn"}] * 2

    assert len(world.provider.requests) == 2
    assert world.provider.requests[1].turns[-1] == ("user", "Second")


async def test_a_slash_command_during_a_turn_answers_at_once(world):
    world.provider.play(hang())
    async with world.editor() as editor:
        first = await editor.begin_prompt(session := await editor.new_session(), "First")
        second = await editor.begin_prompt(session, "/pool")
        await editor.wait_for(lambda: "cheap [default]" in editor.said())
        await editor.cancel(session)
        assert [await editor.result(turn) for turn in (first, second)] == [{"stopReason": "cancelled"}] * 2


async def test_a_provider_that_fails_for_good_is_named_and_no_history_is_lost(world):
    world.provider.play(say("Hello"), fail(401, "bad key"), say("Back"))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "One")
        with pytest.raises(RpcFailure, match=r"provider fake, model main-model.*bad key") as failure:
            await editor.prompt(session, "Two")
        assert await editor.prompt(session, "Three") == "end_turn"

    assert failure.value.code == -32603
    assert world.provider.requests[-1].user_texts == ["One", "Two", "Three"]


async def test_limits_on_steps_and_output_end_the_turn_and_say_so(world):
    world.configure(POOL + "[loop_control]\nmax_steps_per_turn = 3\n")
    async with world.editor(NOTICES) as editor:
        session = await editor.new_session()
        world.provider.play(call(GLOB))
        assert await editor.prompt(session, "Loop") == "max_turn_requests"
        world.provider.play(say("Half an ans", stop="max_tokens"))
        assert await editor.prompt(session, "Talk") == "max_tokens"
    assert len(world.provider.requests) == 4
    assert len(editor.notices()) == 2


@pytest.mark.parametrize("type", TYPES.values())
async def test_each_request_extends_the_last_through_a_mode_change_and_a_restart(world, type):
    world.configure(type=type)
    world.provider.play(call(GLOB, GLOB), say("One"), say("Two"), say("Three"))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "First")
        await editor.set_option(session, "mode", "plan")
        await editor.prompt(session, "Second")
    async with world.editor() as editor:
        await editor.open("load", session)
        await editor.prompt(session, "Third")

    requests = world.provider.requests
    for earlier, later in zip(requests, requests[1:], strict=False):  # noqa: RUF007
        assert (later.tools, later.turns[: len(earlier.turns)]) == (earlier.tools, earlier.turns)
    assert sum("Plan mode is on" in text for text in requests[-1].user_texts) == 1


async def test_a_model_switch_takes_effect_at_the_next_step(world):
    go_on = anyio.Event()
    world.provider.play(call(GLOB, text=("One", go_on)), say("Two"))
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(editor.said)
        await editor.set_option(session, "model", "cheap")
        go_on.set()
        await editor.result(turn)
    assert [request.model for request in world.provider.requests] == ["main-model", "cheap-model"]


async def test_a_server_that_drops_context_gets_one_warning(world):
    world.provider.play(say("Eh?", usage=Usage(input=2048, output=5)))
    async with world.editor(NOTICES) as editor:
        await editor.prompt(await editor.new_session(), "word " * 10_000)
    [notice] = editor.notices()
    assert "counted 2,048 tokens" in notice


async def test_no_key_is_stored_logged_shown_or_sent_to_a_model(world):
    world.provider.play(call(("Bash", {"command": f"cat {world.config}"})), say("Seen."))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), f"My key is {KEY}")

    assert 'api_key = "[key withheld]"' in world.provider.requests[-1].results[0]
    assert not any(KEY.encode() in request.raw for request in world.provider.requests)
    assert KEY not in str(editor.wire)
    stored = [path for path in world.home.rglob("*") if path.is_file() and path != world.config]
    assert not any(KEY.encode() in path.read_bytes() for path in stored)


@pytest.mark.parametrize("ending", ["session/cancel", "session/close"])
async def test_a_picker_opened_during_a_turn_ends_with_it(world, ending):
    world.provider.play(hang())
    async with world.editor({"elicitation": {"form": {}}}) as editor:
        editor.handlers["elicitation/create"] = never
        first = await editor.begin_prompt(session := await editor.new_session(), "First")
        second = await editor.begin_prompt(session, "/secondary-model")
        await editor.wait_for(lambda: editor.received("elicitation/create"))
        await editor.notify(ending, sessionId=session)
        assert [await editor.result(turn) for turn in (first, second)] == [{"stopReason": "cancelled"}] * 2
    assert editor.received("$/cancel_request")


@pytest.mark.parametrize("type", TYPES.values())
async def test_a_refused_request_is_not_sent_again(world, type):
    world.configure(type=type)
    world.provider.play(say("One"), call(GLOB), say("No.", stop="refusal"), say("Two"))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "First")
        await editor.set_option(session, "mode", "plan")
        assert await editor.prompt(session, "FORBIDDEN") == "refusal"
        await editor.prompt(session, "Third")
        assert world.provider.requests[-1].asked("Plan mode is on")
        assert world.provider.requests[-1].all("assistant") == ["One"]
        await editor.prompt(session, "/compact")
        await editor.prompt(session, "Fourth")
    assert not any(request.asked("FORBIDDEN") for request in world.provider.requests[3:])


async def test_a_skill_that_a_built_in_command_hides_gets_a_warning(world):
    world.write(".agents/skills/usage/SKILL.md", "---\nname: usage\ndescription: How to use it\n---\nRead the manual.")
    async with world.editor(NOTICES) as editor:
        await editor.prompt(await editor.new_session(), "/usage")
    [notice] = editor.notices()
    assert notice.startswith("/usage is built in")
    assert world.provider.requests == []
