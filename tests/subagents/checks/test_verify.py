"""Checks, escalation and background work."""

import anyio
import pytest

from acp_adapter.messages import Usage
from tests.harness.delegation import delegating, header, leaping, members, spawn, swarm
from tests.harness.editor import answering
from tests.harness.provider import call, fail, hang, say
from tests.harness.world import POOL

LADDER = POOL + '[subagent.models]\ncheap = { description = "", escalate_to = "main" }\nmain = ""\n'
CHECK = "cat answer.txt && grep -q right answer.txt"


def answers(content_for):
    def child(request):
        if request.turns[-1][0] == "result":
            return say("Wrote it.", usage=Usage(input=1000))
        return call(("Write", {"path": "answer.txt", "content": content_for(request)}), usage=Usage(input=1000))

    return child


async def run_turn(world, mode="yolo", answer="allow_once"):
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = answering(answer)
        assert await editor.prompt(await editor.new_session(mode), "Go") == "end_turn"
    return editor


async def test_a_failed_check_gets_one_more_try_with_its_output(world):
    main = delegating(
        world, spawn("Solve", verify=CHECK), answers(lambda r: "right" if r.asked("first go") else "first go")
    )
    await run_turn(world)
    fields = header(main.results[0])
    assert fields["status"] == "completed"
    assert fields["attempts"] == "cheap ($0.0020): check failed; cheap ($0.0020): check passed"


async def test_then_the_task_escalates_with_what_was_learned_and_resumes_there(world):
    world.configure(LADDER)
    child = answers(lambda request: "right" if request.model == "main-model" else "wrong")
    main = delegating(world, spawn("Solve", verify=CHECK), child)
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "Go")
        fields, strong = header(main.results[0]), world.provider.requests[-2]
        main = delegating(world, spawn("More", resume=fields["agent_id"]))
        await editor.prompt(session, "Again")

    assert (fields["status"], fields["model"], fields["cost"]) == ("completed", "main", "$0.0240")
    assert fields["attempts"].split("; ") == [*["cheap ($0.0020): check failed"] * 2, "main ($0.0200): check passed"]
    assert strong.user_texts[0] == "Solve"
    assert "exit code 1\nwrong" in strong.user_texts[-1]
    assert header(main.results[0])["model"] == "main"


async def test_with_nowhere_to_escalate_a_failing_check_fails_the_task(world):
    main = delegating(world, spawn("Solve", verify=CHECK), answers(lambda _: "wrong"))
    editor = await run_turn(world)
    assert header(main.results[0])["status"] == "failed"
    assert "exit code 1\nwrong" in main.results[0]
    assert editor.cards()[0]["status"] == "failed"
    assert not any(r.model == "main-model" and r.asked("Solve") for r in world.provider.requests)


@pytest.mark.parametrize("way", ['escalate_to = "fake:other"', 'fallback = ["fake:other"]'])
async def test_work_does_not_move_to_a_model_that_has_left_allowed_models(world, way):
    def child(_):
        world.configure(POOL + 'allowed_models = ["fake:cheap-model"]\n')
        return fail(429, "no credit", code="insufficient_quota") if "fallback" in way else say("Done.")

    world.configure(f"{POOL}[subagent.models]\ncheap = {{ {way} }}\n")
    main = delegating(world, spawn("Solve", verify="false"), child)
    await run_turn(world)
    assert header(main.results[0]).items() >= {"model": "cheap", "status": "failed"}.items()
    assert "fake:other is not in allowed_models" in main.results[0]
    assert "fallback" in way or "exit code 1" in main.results[0]
    assert "other" not in {request.model for request in world.provider.requests}


async def test_a_check_that_cannot_start_is_neither_retried_nor_escalated(world):
    world.configure(LADDER)
    main = delegating(world, spawn("Solve", verify="true && no-such-program"))
    await run_turn(world)
    assert header(main.results[0])["status"] == "failed"
    assert header(main.results[0])["attempts"].endswith("check could not start")
    assert len(world.provider.requests) == 3


async def test_a_check_does_not_count_toward_the_timeout_and_a_blank_one_is_none(world):
    world.configure(POOL + "timeout_ms = 100_000\n")
    async with world.editor(command=leaping(world)) as editor:
        session = await editor.new_session("yolo")
        blank = delegating(world, spawn("Solve", verify=" "))
        await editor.prompt(session, "Go")
        slow = delegating(world, spawn("Solve", verify="touch later; echo awake; sleep 0.1"))
        await editor.prompt(session, "Again")
    assert "attempts" not in header(blank.results[0])
    assert header(slow.results[0])["status"] == "completed"


async def test_a_swarms_check_is_asked_about_once_and_shown_in_the_question(world):
    main = delegating(world, swarm(["a", "b", "c"], verify="echo ran >> checks.txt"))
    editor = await run_turn(world, "default")
    [question] = editor.questions
    assert "echo ran >> checks.txt" in str(question["toolCall"]["content"])
    assert (world.cwd / "checks.txt").read_text() == "ran\n" * 5  # before any starts, for each, and after all
    assert {header(member)["status"] for member in members(main.results[0])} == {"completed"}


async def test_a_check_that_is_not_allowed_starts_nothing(world):
    for mode in ("default", "plan"):
        delegating(world, spawn("Solve", verify="touch ran"))
        await run_turn(world, mode, "reject_once")
    assert not any(request.asked("Solve") for request in world.provider.requests)
    assert not (world.cwd / "ran").exists()


async def test_a_background_report_arrives_later_and_holds_the_turn_open(world):
    finish = anyio.Event()
    main = delegating(world, spawn("Slow", run_in_background=True), lambda _: say("Found ", finish, "it."))
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(lambda: editor.said() == "All done.")
        assert header(main.results[0])["status"] == "running"
        assert editor.cards()[0]["status"] == "in_progress"
        finish.set()
        assert await editor.result(turn) == {"stopReason": "end_turn"}

    assert editor.cards()[0]["status"] == "completed"
    assert world.provider.requests[-1].asked("Found it.")
    assert len(world.provider.requests) == 4
    async with world.editor() as later:
        await later.open("load", session)
    assert later.said() == editor.said() == "All done.\n\nAll done."


async def test_cancel_ends_background_work_and_the_model_is_told(world):
    delegating(world, spawn("Slow", run_in_background=True), lambda _: hang())
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        slow = await world.provider.wait_for(lambda request: request.asked("Slow"))
        await editor.wait_for(editor.said)
        await editor.cancel(session)
        assert await editor.result(turn) == {"stopReason": "cancelled"}
        await slow.abandoned.wait()
        await editor.prompt(session, "Well?")
    assert world.provider.requests[-1].asked("status: cancelled")
