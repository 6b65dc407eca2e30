"""The Agent tool: one subagent, from the call to its result."""

import re

import anyio
import pytest

from acp_adapter.messages import Usage
from tests.harness.delegation import delegating, header, leap, leaping, spawn
from tests.harness.editor import RpcFailure, answering, never, text_of
from tests.harness.provider import FakeProvider, call, fail, hang, say
from tests.harness.world import POOL

WRITE = ("Write", {"path": "out.txt", "content": "made\n"})


def write_then_report(request):
    return say(f"Report: {request.results[-1]}") if request.results else call(WRITE)


async def test_a_subagent_runs_on_the_pool_default_and_reports_with_a_header(world):
    used = Usage(input=1000, cached_input=500, output=100)
    main = delegating(
        world, spawn("Make a file"), lambda r: say("Made it.", usage=used) if r.results else call(WRITE, usage=used)
    )
    async with world.editor() as editor:
        assert await editor.prompt(await editor.new_session(), "Go") == "end_turn"

    assert re.fullmatch(
        r"agent_id: \w+\nmodel: cheap\nthinking_effort: off\nstatus: completed\n"
        r"tokens: 3000 in \(1000 cached\), 200 out\ncost: \$0.0040\nfiles_changed: out.txt\n\nMade it.",
        main.results[0],
    )
    child = next(request for request in world.provider.requests if request.model == "cheap-model")
    assert child.user_texts == ["Make a file"]
    assert not {"Agent", "AgentSwarm"} & set(child.tools)
    assert (world.cwd / "out.txt").read_text() == "made\n"


async def test_the_card_is_live_and_a_childs_edit_is_a_labelled_diff(world):
    world.write("a.txt", "text")
    go_on = anyio.Event()
    steps = [call(("Read", {"path": "a.txt"})), call(WRITE), say("Nearly", go_on, " done")]
    delegating(world, spawn("Make a file", description="File work"), lambda request: steps[len(request.results)])
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(lambda: editor.cards() and "Writing" in text_of(editor.cards()[0]))
        assert re.search(r"effort off · [\d,]+ tokens · cost \$0\.\d+", text_of(editor.cards()[0]))
        go_on.set()
        await editor.result(turn)

    card, edit = editor.cards()
    assert re.fullmatch(r"File work \(cheap\) · completed · \$0\.\d+", card["title"])
    assert card["status"] == "completed"
    assert edit["title"].startswith("[File work · cheap]")
    assert edit["content"][0] | {"oldText": None} == {
        "type": "diff", "path": str(world.cwd / "out.txt"), "oldText": None, "newText": "made\n"
    }  # fmt: skip
    [question] = editor.questions
    assert (question["sessionId"], question["toolCall"]["toolCallId"]) == (session, edit["toolCallId"])
    assert "Nearly" not in editor.said()


async def test_each_provider_sees_only_its_own_key_and_headers(world):
    async with FakeProvider(lambda _: say("Found it.")) as other:
        world.configure(
            f'[providers.other]\ntype = "anthropic"\nbase_url = "{other.url}"\napi_key = "other-key-12345"\n'
            'custom_headers = { X-Team = "blue" }\n[subagent]\ndefault_model = "other:small"\n'
        )
        main = delegating(world, spawn("Look"))
        async with world.editor() as editor:
            await editor.prompt(await editor.new_session(), "Go")

    assert header(main.results[0])["cost"] == "unknown"
    assert "cost" not in editor.updates("usage_update")[-1]
    assert other.requests[0].headers["x-team"] == "blue"
    assert "sk-test" not in str(other.requests[0].headers)
    assert all("other-key" not in str(r.headers) and "x-team" not in r.headers for r in world.provider.requests)


async def test_an_unknown_model_or_type_runs_nothing(world):
    main = delegating(world, [spawn("x", model="chaep"), spawn("x", subagent_type="explor"), spawn("x", resume="nope")])
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")

    assert 'did you mean "cheap"? Use one of: cheap, primary' in main.results[0]
    assert 'did you mean "explore"?' in main.results[1]
    assert 'no subagent "nope"' in main.results[2]
    assert len(world.provider.requests) == 2
    assert {card["status"] for card in editor.cards()} == {"failed"}


async def test_a_failing_cheap_model_never_falls_to_the_expensive_one(world):
    main = delegating(world, spawn("Secret task"), lambda _: fail(401, "bad key"))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")

    assert header(main.results[0])["status"] == "failed"
    assert "bad key" in main.results[0]
    assert [r.model for r in world.provider.requests if r.asked("Secret task")] == ["cheap-model"]


async def test_empty_optional_fields_are_absent(world):
    empty = dict.fromkeys(("model", "resume", "subagent_type", "isolation"), "") | dict.fromkeys(("verify", "provider"))
    main = delegating(world, spawn("Look", **empty))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert header(main.results[0]).items() >= {"model": "cheap", "status": "completed"}.items()


async def test_calls_in_one_response_run_together_and_answer_in_call_order(world):
    second_is_done = anyio.Event()

    async def child(request):
        if request.asked("first"):
            await second_is_done.wait()
        return say(f"did {request.user_texts[0]}")

    main = delegating(world, [spawn("first"), spawn("second")], child)
    async with world.editor() as editor:
        turn = await editor.begin_prompt(await editor.new_session(), "Go")
        await editor.wait_for(lambda: any(card["status"] == "completed" for card in editor.cards()))
        second_is_done.set()
        await editor.result(turn)
    assert [result.split()[-1] for result in main.results] == ["first", "second"]


@pytest.mark.parametrize(("mode", "profile"), [("plan", "coder"), ("yolo", "explore"), ("yolo", "plan")])
async def test_plan_mode_and_read_only_profiles_bind_a_subagent(world, mode, profile):
    main = delegating(world, spawn("Write", subagent_type=profile), write_then_report)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(mode), "Go")
    assert header(main.results[0])["files_changed"] == "none"
    assert not (world.cwd / "out.txt").exists()
    assert not editor.questions


async def test_of_two_children_that_read_a_file_and_rewrite_it_the_second_is_told(world):
    path, both_have_read = world.write("a.txt", "old\n"), anyio.Event()

    async def child(request):
        if not request.results:
            return call(("Read", {"path": "a.txt"}))
        if len(request.results) == 2:
            return say(request.results[1])
        if sum(len(each.results) == 1 for each in world.provider.requests) == 2:
            both_have_read.set()
        await both_have_read.wait()
        return call(("Write", {"path": "a.txt", "content": request.user_texts[0]}))

    main = delegating(world, [spawn("0"), spawn("1")], child)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    winner = int(path.read_text())
    assert [header(main.results[n])["files_changed"] for n in (winner, 1 - winner)] == ["a.txt", "none"]
    assert "has changed since" in main.results[1 - winner]


async def test_the_step_limit_gives_partial_work_and_a_way_to_resume(world):
    world.configure(POOL + "max_steps = 2\n")
    main = delegating(world, spawn("Loop"), lambda _: call(("Glob", {"pattern": "*.py"}), text="Still looking."))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")

    fields = header(main.results[0])
    assert fields["status"] == "max_steps"
    assert "Still looking." in main.results[0]
    assert f'resume="{fields["agent_id"]}"' in main.results[0]
    assert editor.cards()[0]["status"] == "failed"
    assert len(world.provider.requests) == 4


async def test_a_subagent_times_out(world):
    world.configure(POOL + "timeout_ms = 200\n")
    main = delegating(world, spawn("Hang"), lambda _: hang())
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert header(main.results[0])["status"] == "timed_out"


async def test_waiting_for_the_user_does_not_count_toward_the_timeout(world):
    world.configure(POOL + "timeout_ms = 100_000\n")
    clock_ran_out = anyio.Event()

    async def answer_late(params):
        await clock_ran_out.wait()
        return answering("allow_once")(params)

    main = delegating(
        world, [spawn("Write"), spawn("Hang")], lambda r: hang() if r.asked("Hang") else write_then_report(r)
    )
    async with world.editor(command=leaping(world)) as editor:
        editor.handlers["session/request_permission"] = answer_late
        turn = await editor.begin_prompt(await editor.new_session(), "Go")
        await world.provider.wait_for(lambda request: request.asked("Hang"))
        await editor.wait_for(lambda: editor.questions)
        await leap(world, editor)
        await editor.wait_for(lambda: any("timed_out" in text_of(card) for card in editor.cards()))
        clock_ran_out.set()
        await editor.result(turn)
    assert [header(result)["status"] for result in main.results] == ["completed", "timed_out"]


async def test_limits_come_from_the_childs_window(world):
    world.configure('[subagent]\ndefault_model = "cheap"\n[models.cheap.overrides]\nmax_context_size = 8000\n')
    world.write("big.txt", "a line of fifty characters, give or take a few...\n" * 2000)
    delegating(world, spawn("Read"), lambda r: say("ok") if r.results else call(("Read", {"path": "big.txt"})))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert max(len(r.raw) for r in world.provider.requests if r.model == "cheap-model") < 8000 * 3


async def test_resume_continues_with_history_and_model_after_a_restart_and_a_pool_edit(world):
    main = delegating(world, spawn("Remember 42"), lambda _: say("Noted."))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "Go")
    agent_id = header(main.results[0])["agent_id"]

    world.configure('[subagent]\ndefault_model = "main"\n')
    main = delegating(world, spawn("What was it?", resume=agent_id, model="main"), lambda _: say("42."))
    async with world.editor() as editor:
        await editor.open("resume", session)
        await editor.prompt(session, "Again")

    resumed = next(request for request in world.provider.requests if request.asked("What was it?"))
    assert (resumed.model, resumed.user_texts) == ("cheap-model", ["Remember 42", "What was it?"])
    assert "keeps its own model" in header(main.results[0])["note"]


async def test_cancel_ends_a_streaming_an_asking_and_a_queued_child(world):
    world.configure(POOL + "max_parallel = 2\n")
    tasks = [spawn("stream"), spawn("ask"), spawn("queued")]
    main = delegating(world, tasks, lambda request: call(WRITE) if request.asked("ask") else say("So far").stall())
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = never
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        streaming = await world.provider.wait_for(lambda request: request.asked("stream"))
        await editor.wait_for(lambda: editor.questions)
        await editor.cancel(session)
        assert await editor.result(turn) == {"stopReason": "cancelled"}
        assert {card["status"] for card in editor.cards()} == {"failed"}
        await streaming.abandoned.wait()

        world.provider.play(say("Fine."))
        assert await editor.prompt(session, "And now?") == "end_turn"

    assert [header(result)["status"] for result in world.provider.requests[-1].results] == ["cancelled"] * 3
    assert not any(request.asked("queued") for request in world.provider.requests)
    assert not (world.cwd / "out.txt").exists()
    assert main.results == []


async def test_a_config_that_breaks_fails_the_spawn_and_not_the_session(world):
    main = delegating(world, spawn("Look"))
    async with world.editor() as editor:
        session = await editor.new_session()
        world.configure('[subagent]\ndefault_model = "gone"\n')
        assert await editor.prompt(session, "Go") == "end_turn"
        assert main.results[0].startswith("CONFIG_INVALID: subagent.default_model")
        with pytest.raises(RpcFailure, match="CONFIG_INVALID"):
            await editor.new_session()

        world.configure()
        main = delegating(world, spawn("Look"))
        await editor.prompt(session, "Again")
        assert header(main.results[0])["status"] == "completed"
