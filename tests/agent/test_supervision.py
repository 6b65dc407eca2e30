"""A model that repeats itself or stops early."""

import re
from itertools import count, cycle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_adapter.agent.supervisor import LoopDetector
from acp_adapter.agent.unfinished import reminder
from acp_adapter.messages import Text, ToolCall, ToolResult
from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import NOTICES
from tests.harness.provider import call, say

BAD_EDIT = "Edit", {"path": "a.txt", "old_string": "missing", "new_string": "new"}


def judge(steps, failed=False):
    """The detector's answer to each (command, output)."""
    detector = LoopDetector()
    return [
        detector.observe(
            [ToolCall(str(n), "Bash", {"command": command})], [ToolResult(str(n), (Text(output),), failed)]
        )
        for n, (command, output) in enumerate(steps)
    ]


@given(st.integers(0, 20), st.integers(1, 5))
def test_a_cycle_gets_one_correction_and_then_a_stop(before, length):
    steps = [(f"new {n}", "") for n in range(before)] + [(f"step {n}", "same") for n in range(length)] * 6
    actions = judge(steps)
    assert [action for action in actions if action != "go_on"] == ["correct", "stop"]
    assert (actions.index("correct"), actions[-1]) == (before + 3 * length - 1, "stop")


@given(st.lists(st.integers(0, 3), min_size=50, max_size=50))
def test_a_few_steps_in_any_order_are_stopped_and_never_without_a_correction(order):
    actions = judge([(str(n), "") for n in (0, 1, 2, 3, *order)])
    assert actions[: actions.index("stop")].count("correct") == 1


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=2), max_size=30))
def test_polling_whose_result_changes_is_no_loop(between):
    steps = [(name, "") for name in "abc"]
    for number, others in enumerate(between):
        steps += [("poll", f"{number}%"), *((name, "") for name in others)]
    assert set(judge(steps)) == {"go_on"}


def test_a_wait_gets_longer_and_our_random_names_hide_no_loop():
    assert judge([("sleep 30", ""), ("status", "running")] * 30).index("correct") == 29
    assert judge([("make", f"Read /s/output-{n:08x}.txt") for n in range(6)])[-1] == "stop"


def test_a_failure_that_differs_only_in_how_long_it_took_is_a_loop():
    runs = [("pytest", f"1 failed in 0.{n}2s") for n in range(6)]
    assert (judge(runs, failed=True)[-1], judge(runs)[-1]) == ("stop", "go_on")


async def test_a_quiet_job_is_waited_for_and_is_no_loop(world):
    def script(request):
        if not request.results:
            return call(
                ("Bash", {"command": "until [ -e go ]; do sleep 0.05; done; sleep 1", "run_in_background": True})
            )
        if len(request.results) == 2:
            world.write("go", "")
        job = re.search(r"job-\w+", request.results[0])[0]
        return say("Built.") if "exited" in request.results[-1] else call(("Job", {"id": job}))

    world.provider.script = script
    async with world.editor() as editor:
        assert await editor.prompt(await editor.new_session("yolo"), "Go") == "end_turn"
    assert len(world.provider.requests) <= 5
    assert not world.provider.requests[-1].asked("repeating")


async def test_a_loop_ends_the_turn_with_a_notice_and_fails_a_subagent(world):
    world.write("a.txt", "text")
    requests = world.provider.requests
    async with world.editor(NOTICES) as editor:
        session = await editor.new_session("yolo")
        for steps in ([BAD_EDIT], [BAD_EDIT, ("Read", {"path": "a.txt"}), ("Glob", {"pattern": "*"})]):
            requests.clear()
            world.provider.script = lambda _, steps=cycle(steps): call(next(steps))  # noqa: B008
            assert await editor.prompt(await editor.new_session("yolo"), "Go") == "max_turn_requests"
            assert len(requests) <= 7 * len(steps)
            assert sum("You are repeating" in text for text in requests[-1].user_texts) == 1
            assert "repeating itself" in editor.notices()[-1]

        world.provider.script = lambda request: say("Blocked.") if request.asked("repeating") else call(BAD_EDIT)
        assert await editor.prompt(await editor.new_session("yolo"), "Go") == "end_turn"

        polls = count()
        poll = "Bash", {"command": "echo x >> log; wc -l < log"}
        world.provider.script = lambda _: call(poll) if next(polls) < 8 else say("Ready.")
        assert await editor.prompt(session, "Go") == "end_turn"
        assert not requests[-1].asked("repeating")

        main = delegating(world, spawn("Work"), lambda _: call(BAD_EDIT))
        assert await editor.prompt(session, "Go") == "end_turn"
    assert header(main.results[0])["status"] == "failed"
    assert "stuck in a loop" in main.results[0]


@pytest.mark.parametrize(
    ("text", "unfinished"),
    [
        ("Now let me edit the file:", True),
        ("I found it. Let me fix that.", True),
        ("The import is wrong, so I\u2019ll update a.py...", True),
        ("**Next, I will run the tests.**\n", True),
        ("Let me check if the tests pass.", True),
        ("现在修改文件\uff1a", True),
        ("Done. Let me know if you need more.", False),
        ("Let me explain. It is a cache.", False),
        ("I'll wait for your go-ahead.", False),
        ("I'll leave the rest as it is.", False),
        ("I will not delete it.", False),
        ("Shall I go on?", False),
        ("Now I'll update your config file.", True),
        ("Let me summarize: it was an off-by-one, and it is fixed.", False),
        ("Done. I'll skip the migration, since it is not needed.", False),
        ("It runs in the background. I'll report back.", False),
        ("OK, I'll write tests first from now on.", False),
        ("- Let's Encrypt renewal is configured", False),
        ("Run this:\n```\nmake\n```", False),
    ],
)
def test_only_a_reply_that_ends_on_a_next_step_is_unfinished(text, unfinished):
    assert bool(reminder(text, (), planning=False)) == unfinished


async def test_an_early_stop_is_asked_once_to_go_on_and_an_ordinary_finish_is_not(world):
    def todo(status):
        return call(("TodoList", {"todos": [{"content": "Fix it", "status": status}]}))

    rows = [
        ("default", [say("Now let me edit the file:")], 2),
        ("default", [todo("completed"), say("Fixed.")], 2),
        ("default", [todo("pending"), say("Which file do you mean?")], 2),
        ("default", [todo("pending"), say("That is the plan.")], 3),
        ("default", [say("It is 4.")], 1),  # The open list is an earlier turn's.
        ("plan", [todo("pending"), say("First I'll fix it.")], 2),
    ]
    async with world.editor() as editor:
        session = await editor.new_session()
        for mode, replies, expected in rows:
            await editor.set_option(session, "mode", mode)
            world.provider.requests.clear()
            world.provider.play(*replies)
            assert await editor.prompt(session, "Go") == "end_turn"
            assert len(world.provider.requests) == expected, replies


async def test_a_task_that_a_subagent_refused_is_not_sent_again_when_it_is_resumed(world):
    def child(request):
        return say("No.", stop="refusal") if request.asked("FORBIDDEN") else say("Done.")

    async with world.editor() as editor:
        main = delegating(world, spawn("FORBIDDEN"), child)
        await editor.prompt(session := await editor.new_session(), "Go")
        main = delegating(world, spawn("Another task", resume=header(main.results[0])["agent_id"]), child)
        await editor.prompt(session, "Go")
    assert header(main.results[0])["status"] == "completed"
