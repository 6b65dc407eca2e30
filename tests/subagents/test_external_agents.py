"""Other ACP agents as pool members: a second acp-adapter, and an agent made with the official SDK."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import anyio
import psutil
import pytest

from acp_adapter.messages import Usage
from tests.harness.delegation import all_gone, delegating, header, leap, leaping, spawn
from tests.harness.editor import CHILD_SESSIONS, answering, never, text_of
from tests.harness.editor_workspace import adapter_after, override
from tests.harness.provider import TYPES, call, say
from tests.harness.repository import commit, worktrees
from tests.harness.world import ADAPTER, KEY

SDK_AGENT = [sys.executable, str((Path(__file__).parents[1] / "harness") / "sdk_agent.py")]
THEIR_KEY = "their-key-0123456789"
ASK = "session/request_permission"
WRITE = ("Write", {"path": "out.txt", "content": "made\n"})
# On a busy machine, an agent that is told to stop may need longer than the second that it gets.
PATIENT = adapter_after(
    override("acp_adapter.acp.server._EXIT_SECONDS", 9),
    override("acp_adapter.subagents.external.peer._EXIT_SECONDS", 9),
    override("acp_adapter.subagents.external.run._CANCEL_SECONDS", 9),
)


def enlist(world, *traits, command=SDK_AGENT, more="", entry='""', **options):
    env = f'{{ JOURNAL = "{world.root}/journal", THEIR_KEY = "{THEIR_KEY}" }}'
    agent = f"[agents.other]\ncommand = {json.dumps([*command, *traits])}\nenv = {env}\n{more}\n"
    pool = f'[subagent]\ndefault_model = "other"\n{options.pop("limits", "")}\n[subagent.models]\nother = {entry}\n'
    world.configure(f'{pool}cheap = ""\n{agent}', **options)


def enlist_adapter(world, more=""):
    """A second adapter on the same provider, whose main model is `inner-model`."""
    world.configure("")
    config = world.root / "inner.toml"
    config.write_text(world.config.read_text().replace("main-model", "inner-model"))
    enlist(world, command=[ADAPTER, "--config", str(config)], more=more)


def with_inner(world, calls, inner):
    main = delegating(world, calls)
    outer = world.provider.script
    world.provider.script = lambda request: (outer if request.model == "main-model" else inner)(request)
    return main


def noted(world, fact):
    path = world.root / "journal"
    entries = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return [entry[fact] for entry in entries if fact in entry]


def survivors(world):
    """Every process that was given this world's journal."""
    everyone = psutil.process_iter(["environ"])
    return [p for p in everyone if (p.info["environ"] or {}).get("JOURNAL") == f"{world.root}/journal"]


async def delegate(world, prompt, mode="yolo", command=(ADAPTER,), **options):
    main = delegating(world, spawn(prompt, **options))
    async with world.editor(command=command) as editor:
        await editor.prompt(await editor.new_session(mode), "Go")
        await all_gone(lambda: survivors(world))
    return main.results[0]


async def test_its_activity_and_questions_pass_through_and_replay(world):
    enlist(world)
    world.env["OPENAI_API_KEY"] = "sk-ours-0123456789"
    main = delegating(world, spawn("Please write"))
    async with world.editor(CHILD_SESSIONS) as editor:
        editor.handlers[ASK] = answering("allow_always")
        await editor.prompt(session := await editor.new_session(), "Go")

    facts = header(main.results[0])
    assert (facts["model"], facts["status"], facts["files_changed"]) == ("other", "completed", "out.txt")
    assert facts["cost"] == facts["tokens"] == "unknown"
    assert main.results[0].endswith("\n\nWrote it.")
    child = f"{session}:{facts['agent_id']}"
    launch, edit = editor.questions
    assert "sdk_agent.py" in json.dumps(launch["toolCall"])
    assert (edit["sessionId"], edit["toolCall"]["content"][0]["newText"]) == (child, "made\n")
    assert noted(world, "answer") == ["allow_once"], "it must go on asking us"
    assert editor.updates("agent_thought_chunk", child)[0]["content"]["text"] == "Hmm."
    assert editor.updates("plan", child)[0]["entries"][0]["content"] == "Write it"
    [env] = noted(world, "env")
    assert (env["THEIR_KEY"], "OPENAI_API_KEY" in env, noted(world, "cwd")) == (THEIR_KEY, False, [str(world.cwd)])

    async with world.editor(CHILD_SESSIONS) as later:
        await later.open("load", session)
    assert later.said(child) == editor.said(child) == "I will write.Wrote it."
    assert later.cards(child) == editor.cards(child)


async def test_the_mode_and_rules_answer_its_questions(world):
    enlist(world, more='[[permission.rules]]\ndecision = "deny"\npattern = "Bash(rm *)"')
    delegating(world, spawn("Do several"))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("accept-edits"), "Go")
    assert noted(world, "answer") == ["reject_once", "allow_once", "allow_once"]
    assert [question["toolCall"]["title"] for question in editor.questions[1:]] == ["[Task · other] Deploy"]


async def test_a_command_given_only_as_text_meets_deny_rules_and_always_covers_no_other(world):
    enlist(world, more='[[permission.rules]]\ndecision = "deny"\npattern = "Bash(rm *)"')
    delegating(world, spawn("Do unnamed"))
    async with world.editor() as editor:
        editor.handlers[ASK] = answering("allow_always")
        await editor.prompt(await editor.new_session(), "Go")
    assert noted(world, "answer") == ["allow_once", "reject_once", "reject_once", *["allow_once"] * 3]
    assert [text_of(question["toolCall"]).split()[-1] for question in editor.questions[1:]] == ['"make"}', "date", "id"]


@pytest.mark.parametrize(("mode", "options"), [("plan", {}), ("yolo", {"subagent_type": "explore"})])
async def test_it_is_not_launched_where_it_would_have_to_be_read_only(world, mode, options):
    enlist(world)
    result = await delegate(world, "Please write", mode, **options)
    assert "Plan mode" in result or "cannot be enforced" in result
    assert noted(world, "pid") == []


@pytest.mark.parametrize("how", ["cancel", "plan", "close"])
async def test_it_is_told_to_stop_and_leaves_no_process(world, how):
    enlist(world)
    main = delegating(world, spawn("Please wait"))
    async with world.editor(CHILD_SESSIONS, command=PATIENT) as editor:
        turn = await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await editor.wait_for(lambda: "Waiting." in editor.said())
        assert len(survivors(world)) == 2
        if how == "cancel":
            await editor.cancel(session)
            assert (await editor.result(turn))["stopReason"] == "cancelled"
        elif how == "plan":
            await editor.request("session/set_mode", sessionId=session, modeId="plan")
            await editor.result(turn)
            assert "Plan mode began" in main.results[0]
    assert noted(world, "cancelled") == ["theirs"]
    await all_gone(lambda: survivors(world))


async def test_a_cancel_withdraws_its_open_question(world):
    enlist(world)
    delegating(world, spawn("Please write"))
    async with world.editor(command=PATIENT) as editor:
        editor.handlers[ASK] = lambda p: (never if len(editor.questions) > 1 else answering("allow_once"))(p)
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(lambda: len(editor.questions) == 2)
        await editor.cancel(session)
        await editor.result(turn)
    assert noted(world, "answer") == ["cancelled"]
    assert {card["status"] for card in editor.cards()} == {"failed"}


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ("crash", ["exited with code 3", "panic with [key withheld]", "Half done."]),
        ("babble", ["not ACP", "Segmentation fault"]),
        ("fail", ["quota exhausted"]),
    ],
)
async def test_one_that_breaks_down_fails_clearly(world, prompt, words):
    enlist(world)
    result = await delegate(world, prompt)
    assert header(result)["status"] == "failed"
    assert [word for word in words if word not in result] == []


async def test_one_that_hangs_in_a_call_times_out(world):
    enlist(world, limits="timeout_ms = 100_000")
    main = delegating(world, spawn("Please hang"))
    async with world.editor(CHILD_SESSIONS, command=leaping(world)) as editor:
        turn = await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await editor.wait_for(lambda: ("Stuck", "in_progress") in [(c["title"], c["status"]) for c in editor.cards()])
        await leap(world, editor)
        await editor.result(turn)
        await all_gone(lambda: survivors(world))
    assert header(main.results[0])["status"] == "timed_out"
    assert "subagent.timeout_ms" in main.results[0]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["no-such-agent"], "Cannot start no-such-agent"),
        (
            ["sh", "-c", "echo bad flag >&2; exit 2"],
            "exited with code 2 before it was done. Its last error output:\nbad",
        ),
        (["yes"], "not ACP"),
        (["sh", "-c", """read x; echo '{"jsonrpc":"2.0","id":1,"result":[1]}'; sleep 100"""], "not ACP"),
        (["sh", "-c", "trap '' TERM; read x; touch later; echo awake >&2; sleep 100"], "opened no session in 60 s"),
        (["cat"], "failed at initialize"),
    ],
)
async def test_one_that_never_starts_fails_clearly(world, command, words):
    enlist(world, command=command)
    result = await delegate(world, "Go", command=PATIENT if "exited" in words else leaping(world))
    assert header(result)["status"] == "failed"
    assert words in result


@pytest.mark.parametrize(
    ("model", "trait", "words"),
    [
        ("Large", "", "Nothing to do."),
        ("larg", "", 'has no model "larg"; did you mean "large"?'),
        ("large", "stubborn", "did not switch"),
        ("large", "signed-out", "sign in"),
    ],
)
async def test_it_runs_on_the_model_named_or_not_at_all(world, model, trait, words):
    enlist(world, trait, more=f'model = "{model}"')
    assert words in await delegate(world, "Do nothing")
    assert noted(world, "model") == ["large"] * (model == "Large")


@pytest.mark.parametrize("trait", ["loads", "forgets"])
async def test_a_resume_continues_its_session_or_tells_a_new_one_the_story(world, trait):
    enlist(world, trait)
    first = delegating(world, spawn("First spend"))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "Go")
        second = delegating(world, spawn("Again spend", resume=header(first.results[0])["agent_id"]))
        await editor.prompt(session, "More")

    prompt = noted(world, "prompt")[1]
    assert ("First spend" in prompt, "Spent." in prompt) == (trait == "forgets",) * 2
    assert noted(world, "loaded") == ["theirs"] * (trait == "loads")
    assert second.results[0].endswith("\n\nSpent.")
    costs = [float(header(main.results[0])["cost"][1:]) for main in (first, second)]
    assert costs == [0.25, 0.25 if trait == "loads" else 0.5]


async def test_its_reported_cost_counts_against_the_budget(world):
    enlist(world, more="[budget]\nturn_usd = 1")
    delegating(world, spawn("Please overspend"))
    async with world.editor(command=PATIENT) as editor:
        editor.handlers[ASK] = answering("reject_once")
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert (len(editor.questions), noted(world, "cancelled")) == (1, ["theirs"])
    await all_gone(lambda: survivors(world))


async def test_it_is_paused_while_the_budget_question_is_open_and_then_goes_on(world):
    def agree(params):
        cancelled_by_then.extend(noted(world, "cancelled"))
        return answering("allow_once")(params)

    cancelled_by_then = []
    enlist(world, more="[budget]\nturn_usd = 1")
    main = delegating(world, spawn("Please overspend"))
    async with world.editor(command=PATIENT) as editor:
        editor.handlers[ASK] = agree
        await editor.prompt(await editor.new_session("yolo"), "Go")
    [question] = editor.questions
    assert question["toolCall"]["title"].startswith("This turn has spent $5.0"), "the main agent's cents come on top"
    assert cancelled_by_then == ["theirs"]
    assert noted(world, "prompt")[1].endswith("Go on with the task.")
    assert header(main.results[0]).items() >= {"status": "completed", "cost": "$5.00"}.items()


async def test_its_task_escalates_to_our_models_in_every_format(world):
    first, *_ = ladder = [f"{type}:{type}" for type in TYPES.values()]
    rungs = (f'"{name}" = {{ escalate_to = "{above}" }}' for name, above in pairwise([*ladder, "cheap"]))
    providers = (
        f'[providers.{type}]\ntype = "{type}"\nbase_url = "{world.provider.url}"\napi_key = "{KEY}"'
        for type in TYPES.values()
    )
    enlist(world, entry="\n".join([f'{{ escalate_to = "{first}" }}', *rungs]), more="\n".join(providers))
    calls = spawn("Please write", verify="test -e fixed")
    fix = call(("Write", {"path": "fixed", "content": ""}))
    main = delegating(world, calls, lambda r: fix if r.model == "cheap-model" and not r.results else say("Tried."))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert header(main.results[0])["status"] == "completed"
    assert header(main.results[0])["attempts"].count("other (unknown): check failed") == 2
    assert {request.wire for request in world.provider.requests if request.asked("Please write")} == set(TYPES)


async def test_a_second_adapter_works_in_a_worktree_and_is_resumed(world):
    commit(world, {"a.txt": "a\n"})
    enlist_adapter(world)
    used = Usage(input=1000)

    def inner(request):
        seen = [task for task in ("Make a file", "And now?") if any(task in text for text in request.user_texts)]
        return say(f"Seen {seen}.", usage=used) if request.results else call(WRITE, usage=used)

    first = with_inner(world, spawn("Make a file", isolation="worktree"), inner)
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "Go")
        facts = header(first.results[0])
        second = with_inner(world, spawn("And now?", resume=facts["agent_id"]), inner)
        await editor.prompt(session, "More")

    assert (facts["status"], facts["files_changed"]) == ("completed", "out.txt")
    assert [float(header(main.results[0])["cost"][1:]) for main in (first, second)] == [0.02, 0.01]
    assert ((world.cwd / "out.txt").read_text(), worktrees(world)) == ("made\n", [])
    await all_gone(lambda: survivors(world))
    assert second.results[0].endswith("Seen ['Make a file', 'And now?'].")


async def test_a_second_adapter_takes_its_model_and_ends_its_commands_on_a_cancel(world):
    enlist_adapter(world, 'model = "cheap"')
    with_inner(world, spawn("Wait"), lambda _: call(("Bash", {"command": "touch begun; sleep 100"})))
    async with world.editor(command=PATIENT) as editor:
        turn = await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        while not (world.cwd / "begun").exists():  # noqa: ASYNC110 - only the disk tells
            await anyio.sleep(0.02)
        await editor.cancel(session)
        await editor.result(turn)
        await all_gone(lambda: survivors(world))
    assert [request.model for request in world.provider.requests] == ["main-model", "cheap-model"]


async def test_an_adapter_that_launches_itself_comes_to_an_end(world):
    enlist(world, command=[ADAPTER])
    world.provider.script = lambda r: say(r.results[-1]) if r.results else call(spawn("Pass it on"))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert "already nested 2 deep" in editor.said()
    assert len(world.provider.requests) == 6
