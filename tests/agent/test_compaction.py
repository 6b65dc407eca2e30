"""Keeping a conversation inside its model's window."""

import re
from pathlib import Path

import anyio
import pytest

from acp_adapter.messages import Usage
from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import NOTICES, RpcFailure
from tests.harness.provider import TYPES, call, events, fail, say
from tests.harness.repository import commit
from tests.harness.wires.chat import chunk

OVERFLOW = fail(400, "This model's maximum context length is 8192 tokens.", code="context_length_exceeded")


def summarising(script):
    return lambda request: say("SUMMARY") if request.wants_summary else script(request)


def reader(world, files):
    """Reads that many files, one a step, whatever has been compacted meanwhile."""
    unread = [world.write(f"{number}.txt", f"file {number}\n" + "some more text\n" * 300) for number in range(files)]
    return lambda _: call(("Read", {"path": unread.pop().name}), thinking="PRIVATE") if unread else say("Finished.")


@pytest.mark.parametrize("type", TYPES.values())
async def test_a_long_turn_never_fills_the_window_and_keeps_its_task(world, type):
    world.configure(window=10_000, type=type)
    async with world.editor(NOTICES) as editor:
        await editor.prompt(session := await editor.new_session(), "THE TASK")
        world.provider.script = summarising(reader(world, 12))
        assert await editor.prompt(session, "THE LATEST") == "end_turn"

    requests = world.provider.requests
    summaries = [request for request in requests if request.wants_summary]
    assert 2 <= len(summaries) <= 5
    assert not any(request.asked("PRIVATE") for request in summaries)
    assert max(len(request.raw) for request in requests) < 10_000 * 4
    assert all(requests[-1].asked(kept) for kept in ("SUMMARY", "THE TASK", "THE LATEST"))
    assert "SUMMARY" not in editor.said()
    assert len(editor.notices()) == sum(not request.asked("[summary of the earlier part]") for request in summaries)


async def test_the_providers_own_count_triggers_it_too(world):
    replies = iter([say("One", usage=Usage(input=190_000, output=10)), say("Two")])
    world.provider.script = summarising(lambda _: next(replies))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "First")
        await editor.prompt(session, "Second")
    assert world.provider.requests[-1].asked("SUMMARY")
    assert editor.updates("usage_update")[-1]["used"] < 5000


async def test_a_subagent_is_compacted_by_its_own_model(world):
    world.configure('[subagent]\ndefault_model = "cheap"\n[models.cheap.overrides]\nmax_context_size = 8000\n')
    main = delegating(world, spawn("CHILD TASK"), summarising(reader(world, 10)))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")

    assert header(main.results[0])["status"] == "completed"
    assert {request.model for request in world.provider.requests if request.wants_summary} == {"cheap-model"}
    assert world.provider.requests[-2].asked("CHILD TASK")


async def test_a_long_task_outlives_a_summary_that_follows_a_short_request(world):
    world.configure(window=12_000)
    tasks = [f"Begin {name}. {'detail ' * 900}End {name}." for name in ("one", "two", "three")]
    world.provider.script = lambda _: say("Noted.")
    async with world.editor() as editor:
        session = await editor.new_session()
        for prompt in (*tasks, "Go on", "/compact", "Next"):
            await editor.prompt(session, prompt)

    carried = world.provider.requests[-1].user_texts[0]
    assert re.findall(r"Begin (\w+)|(Go on)", carried) == [("one", ""), ("three", ""), ("", "Go on")]
    wholes = [Path(path).read_text().replace("\n", "") for path in re.findall(r"Read or Grep (\S+)", carried)]
    assert wholes == [tasks[0], tasks[2]]


async def test_an_overflow_error_is_mended_once(world):
    replies = iter([say("One"), OVERFLOW, say("Two"), OVERFLOW, OVERFLOW, say("Three")])
    world.provider.script = summarising(lambda _: next(replies))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "First")
        assert await editor.prompt(session, "Second") == "end_turn"
        assert world.provider.requests[-1].asked("Second")
        with pytest.raises(RpcFailure, match="maximum context length"):
            await editor.prompt(session, "Third")
        assert await editor.prompt(session, "Fourth") == "end_turn"


async def test_text_that_an_overflow_cut_off_is_said_to_start_again(world):
    shown = anyio.Event()
    world.provider.play(events(chunk(content="Hal"), shown, {"error": "Context size exceeded."}), say("Whole."))
    async with world.editor(NOTICES) as editor:
        turn = await editor.begin_prompt(await editor.new_session(), "Go")
        await editor.wait_for(editor.said)
        shown.set()
        await editor.result(turn)
    assert editor.said() == "HalWhole."
    assert "starts again" in editor.notices()[0]


async def test_a_conversation_is_summarised_before_it_moves_to_a_fallback_that_it_does_not_fit(world):
    world.configure("[models.cheap.overrides]\nmax_context_size = 8000\n")
    world.config.write_text(world.config.read_text().replace("[models.main]", '[models.main]\nfallback = ["cheap"]'))
    replies = iter([say("word " * 10_000), fail(402), say("Done.")])
    world.provider.script = summarising(lambda _: next(replies))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "First")
        assert await editor.prompt(session, "Second") == "end_turn"
    moved = [request for request in world.provider.requests if request.model == "cheap-model"]
    assert max(len(request.raw) for request in moved) < 8000 * 4
    assert all(moved[-1].asked(kept) for kept in ("SUMMARY", "Second"))


async def test_a_message_larger_than_the_window_is_saved_and_does_not_block_the_session(world):
    world.configure(window=10_000)
    async with world.editor() as editor:
        assert await editor.prompt(await editor.new_session(), "START\n" + "filler\n" * 50_000 + "END") == "end_turn"

    [request] = world.provider.requests
    [saved] = world.home.glob("scratch/*/output-*.txt")
    assert request.asked("START")
    assert request.asked(str(saved))
    assert saved.read_text().endswith("END")


async def test_the_command_compacts_now_and_it_holds_after_a_restart(world):
    world.provider.script = summarising(lambda request: say("Early words" if len(request.turns) < 3 else "Later"))
    async with world.editor() as editor:
        session = await editor.new_session()
        await editor.prompt(session, "/compact")
        assert (editor.said(), world.provider.requests) == ("There is nothing to compact yet.", [])
        await editor.prompt(session, "First")
        await editor.prompt(session, "/compact")
    async with world.editor() as editor:
        await editor.open("load", session)
        assert "Early words" in editor.said()
        await editor.prompt(session, "Next")

    assert world.provider.requests[-1].all("assistant") == []
    assert world.provider.requests[-1].asked("SUMMARY")


async def test_a_summary_that_fails_loses_nothing(world):
    world.provider.script = lambda request: fail(400, "no summaries today") if request.wants_summary else say("Kept")
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "First")
        await editor.prompt(session, "/compact")
        await editor.prompt(session, "Next")
    assert "no summaries today" in editor.said()
    assert world.provider.requests[-1].all("assistant") == ["Kept"]


@pytest.mark.parametrize(("word", "bytes_a_token"), [("汉字", 4), ("9f3a", 1)], ids=["Chinese", "dense"])
async def test_the_summary_is_asked_for_in_a_request_that_fits(world, word, bytes_a_token):
    def script(request):
        return (
            OVERFLOW if len(request.raw) > 20_000 * bytes_a_token else say("SUMMARY" if request.wants_summary else "OK")
        )

    world.configure(window=20_000)
    async with world.editor() as editor:
        await editor.set_option(session := await editor.new_session(), "model", "cheap")
        world.provider.play(say(word * 30_000))
        await editor.prompt(session, "First")
        world.provider.script = script
        assert await editor.prompt(session, "Second") == "end_turn"
    assert world.provider.requests[-1].asked("SUMMARY")
    assert word == "9f3a" or max(len(request.raw) for request in world.provider.requests) <= 20_000 * 4


async def test_plan_mode_outlives_a_summary(world):
    world.provider.script = summarising(lambda _: say("OK"))
    async with world.editor() as editor:
        session = await editor.new_session("plan")
        for text in ("First", "/compact", "Second"):
            await editor.prompt(session, text)
    assert world.provider.requests[-1].asked("Plan mode is on")


async def test_the_place_of_a_worktree_outlives_a_summary(world):
    world.configure('[subagent]\ndefault_model = "cheap"\n[models.cheap.overrides]\nmax_context_size = 8000\n')
    delegating(world, spawn("CHILD TASK", isolation="worktree"), summarising(reader(world, 10)))
    commit(world, {})
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert all(world.provider.requests[-2].asked(kept) for kept in ("SUMMARY", str(world.home / "worktrees")))


async def test_a_refusal_right_after_a_summary_keeps_the_summary(world):
    world.provider.play(say("One"), say("SUMMARY"), say("No.", stop="refusal"), say("Two"))
    async with world.editor() as editor:
        session = await editor.new_session()
        for text in ("First", "/compact", "FORBIDDEN", "Last"):
            await editor.prompt(session, text)
    assert world.provider.requests[-1].user_texts == ["SUMMARY", "Last"]


async def test_a_prefix_that_crowds_the_window_brings_no_summaries_and_one_that_fills_it_is_refused(world):
    world.write("AGENTS.md", "Follow this rule.\n" * 1500)
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "First")
        prefix = editor.updates("usage_update")[-1]["used"]
        world.configure(window=prefix + 1200)
        world.provider.play(*[call(("Glob", {"pattern": "*"}))] * 5, say("Done."))
        assert await editor.prompt(session, "Second") == "end_turn"
        world.configure(window=prefix - 1000)
        with pytest.raises(RpcFailure, match="tools take about"):
            await editor.prompt(session, "Third")
    assert [request.wants_summary for request in world.provider.requests] == [False] * 7


async def test_the_summariser_sees_everything_as_it_stands_or_in_pieces(world):
    world.configure(window=30_000)
    markers, requests = [f"MARK-{number}." for number in range(40)], world.provider.requests
    async with world.editor() as editor:
        for calls_a_tool in (False, True):

            def script(request, calls_a_tool=calls_a_tool):
                if not request.wants_summary:
                    return say("Noted.")
                return call(("Glob", {"pattern": "*"})) if calls_a_tool and request.tools else say("SUMMARY")

            world.provider.script = script
            session = await editor.new_session()
            for marker in markers:
                await editor.prompt(session, f"{marker} {'word ' * 400}")
            last = requests[-1]
            requests.clear()
            await editor.prompt(session, "/compact")
            in_place, *pieces = requests
            assert (in_place.tools, in_place.turns[: len(last.turns)]) == (last.tools, last.turns)
            assert len(pieces) == 2 * calls_a_tool
    assert all(any(piece.asked(marker) for piece in pieces) for marker in markers)
    assert pieces[1].asked("SUMMARY")
    assert editor.cards() == []


async def test_a_summary_that_frees_nothing_is_not_repeated(world):
    steps = [call(("Glob", {"pattern": f"*.{number}"}), usage=Usage(input=190_000)) for number in range(20)]
    world.provider.script = summarising(lambda _: steps.pop() if steps else say("Done."))
    async with world.editor() as editor:
        assert await editor.prompt(await editor.new_session(), "Go") == "end_turn"
    assert sum(request.wants_summary for request in world.provider.requests) == 1


@pytest.mark.parametrize("between", [[], ["Unanswered"]])
async def test_compacting_twice_with_no_reply_between_leaves_one_summary(world, between):
    replies = [say("Early words"), *(fail(400, "No") for _ in between), say("Later")]
    world.provider.script = summarising(lambda request: replies.pop(0))
    async with world.editor() as editor:
        session = await editor.new_session()
        await editor.prompt(session, "First")
        await editor.prompt(session, "/compact")
        for text in between:
            with pytest.raises(RpcFailure):
                await editor.prompt(session, text)
        await editor.prompt(session, "/compact")
        await editor.prompt(session, "Next")
    sent = "".join(world.provider.requests[-1].user_texts)
    assert [sent.count(text) for text in ("SUMMARY", "First", *between)] == [1] * (2 + len(between))
    assert sum(request.wants_summary for request in world.provider.requests) == 1 + len(between)
