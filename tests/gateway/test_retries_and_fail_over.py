"""Retries, fail-over, limits and budgets, through the real process."""

import random
import re
from collections import Counter

import anyio
import pytest

from acp_adapter.gateway.limiter import FIRST_PAUSE
from acp_adapter.messages import Usage
from tests.harness.delegation import delegating, header, members, spawn, swarm
from tests.harness.editor import CHILD_SESSIONS, NOTICES, RpcFailure, answering, never
from tests.harness.provider import TYPES, FakeProvider, call, fail, hang, reset, say
from tests.harness.world import KEY, POOL

NOW = {"retry-after-ms": "1"}
NO_QUOTA = fail(429, "You exceeded your quota", code="insufficient_quota")
DIME = Usage(input=50_000, output=10_000)  # on the cheap model; a dollar on the main one
SPARE_KEY = "sk-spare-9876543210"


def numbers(count):
    return [f"#{number}#" for number in range(count)]


def amend(world, after, line):
    world.config.write_text(world.config.read_text().replace(f"{after}\n", f"{after}\n{line}\n", 1))


def with_spare(world, spare, first_wire, spare_wire, *, of):
    tables = f"""{POOL}
[providers.other]
type = "{TYPES[spare_wire]}"
base_url = "{spare.url}"
api_key = "{SPARE_KEY}"

[models.spare]
provider = "other"
model = "spare-model"
max_context_size = 200000
price = {{ input = 2.0, output = 2.0 }}
"""
    world.configure(tables, type=TYPES[first_wire])
    amend(world, f"[models.{of}]", 'fallback = ["spare"]')


def mark(text):
    return call(("Bash", {"command": f"echo '{text}' >> marks"}), thinking="First a mark.")


def asked_of(world, model):
    return [request for request in world.provider.requests if request.model == f"{model}-model"]


def session_cost(editor):
    return editor.updates("usage_update")[-1]["cost"]["amount"]


async def test_a_retry_is_announced_and_so_is_text_that_starts_again(world):
    world.provider.play(fail(503, "Overloaded", NOW), say("Hal").cut(), say("Whole."))
    async with world.editor(NOTICES) as editor:
        assert await editor.prompt(await editor.new_session(), "Go") == "end_turn"

    overloaded, cut, again = editor.notices()
    assert re.fullmatch(r"main is failing: HTTP 503: Overloaded\. Retrying in 0\.0 s \(attempt 2 of 5\)\.", overloaded)
    assert "attempt 3 of 5" in cut
    assert "starts again" in again
    assert editor.said() == "HalWhole."


async def test_the_cause_of_a_subagents_retry_is_logged_without_the_key(world):
    replies = iter([fail(503, f"No room for {KEY}", NOW), say("Done.")])
    delegating(world, spawn("Work"), lambda request: next(replies))
    await world.run("run", "Go")

    assert "cheap: outage: HTTP 503: No room for" in world.log
    assert KEY not in world.log


async def test_a_lasting_failure_is_an_error_and_the_next_prompt_tries_again(world):
    world.provider.play(fail(500, "Broken", NOW))
    async with world.editor() as editor:
        session = await editor.new_session()
        with pytest.raises(RpcFailure, match=r"provider fake, model main-model, after 5 attempts.*Broken") as failure:
            await editor.prompt(session, "Go")
        assert (failure.value.code, len(world.provider.requests)) == (-32603, 5)
        world.provider.play(say("Back."))
        assert await editor.prompt(session, "Again") == "end_turn"


@pytest.mark.parametrize(
    ("first_wire", "spare_wire", "fault"),
    [
        ("chat", "messages", NO_QUOTA),
        ("messages", "gemini", fail(529, "Overloaded", NOW)),
        ("gemini", "responses", fail(429, "Slow down", {"retry-after": "40"})),
        ("responses", "chat", fail(500, "Broken", NOW)),
    ],
)
@pytest.mark.parametrize("who", ["main", "cheap"])
async def test_a_conversation_fails_over_across_formats(world, who, first_wire, spare_wire, fault):
    def falters(request):
        return fault if request.results else mark("once")

    async with FakeProvider(lambda request: say("Finished.")) as spare:
        with_spare(world, spare, first_wire, spare_wire, of=who)
        world.provider.script = falters
        main = delegating(world, spawn("Make a mark"), falters) if who == "cheap" else None
        async with world.editor(NOTICES) as editor:
            assert await editor.prompt(await editor.new_session("yolo"), "Make a mark") == "end_turn"

    [moved] = spare.requests
    assert (moved.wire, moved.all("call"), len(moved.results), spare.violations) == (spare_wire, ["Bash"], 1, [])
    assert KEY not in str(moved.headers)
    assert (world.cwd / "marks").read_text() == "once\n"
    assert re.fullmatch(rf"{who} is .*; continuing on spare\.", editor.notices()[-1])
    if main:
        assert header(main.results[0]).items() >= {"model": "spare", "failed_over": "cheap -> spare"}.items()


async def test_a_subagent_is_shown_under_its_fallback_but_resumes_on_its_own_model(world):
    def shown(editor):
        return [[o["currentValue"] for o in u["configOptions"]] for u in editor.updates("config_option_update")]

    async with FakeProvider() as spare:
        with_spare(world, spare, "chat", "chat", of="cheap")
        amend(world, "[models.cheap]", 'capabilities = ["thinking"]')
        main = delegating(world, spawn("Work", thinking_effort="high"), lambda request: NO_QUOTA)
        async with world.editor(CHILD_SESSIONS) as editor:
            await editor.prompt(session := await editor.new_session(), "Go")
        moved = header(main.results[0])
        assert (moved["model"], moved["thinking_effort"]) == ("spare", "off")
        assert shown(editor) == [["cheap", "high"], ["spare", "off"]]

        main = delegating(world, spawn("More", resume=moved["agent_id"]))
        async with world.editor(CHILD_SESSIONS) as editor:
            await editor.open("load", session)
            await editor.prompt(session, "Again")
        replayed, after_load, resumed = [["cheap", "high"], ["spare", "off"]], ["spare", "off"], ["cheap", "high"]
        assert shown(editor) == [*replayed, after_load, resumed]
        assert header(main.results[0])["model"] == "cheap"


async def test_a_swarm_moves_with_one_notice_and_later_members_go_straight_there(world):
    async with FakeProvider() as spare:
        with_spare(world, spare, "chat", "messages", of="cheap")
        amend(world, "[subagent]", "max_parallel = 4")
        main = delegating(world, swarm(numbers(20)), lambda request: NO_QUOTA)
        async with world.editor(NOTICES) as editor:
            await editor.prompt(await editor.new_session(), "Go")

    assert [header(member)["model"] for member in members(main.results[0])] == ["spare"] * 20
    assert len(asked_of(world, "cheap")) <= 4
    assert editor.notices() == ["cheap is out of quota; continuing on spare."]


async def test_with_no_fallback_a_swarm_fails_quickly_and_can_be_resumed(world):
    amend(world, "[subagent]", "max_parallel = 4")
    main = delegating(world, swarm(numbers(40)), lambda request: fail(503, "Down", NOW))
    async with world.editor(NOTICES) as editor:
        await editor.prompt(session := await editor.new_session(), "Go")
        assert header(main.results[0])["failed"] == "40"
        assert len(asked_of(world, "cheap")) <= 30
        assert len(asked_of(world, "main")) == 2
        assert len(editor.notices()) == 2

        last = header(members(main.results[0])[-1])["agent_id"]
        main = delegating(world, spawn("Go on", resume=last))
        await editor.prompt(session, "It is back")
    assert header(main.results[0])["status"] == "completed"
    assert asked_of(world, "cheap")[-1].asked("#39#")


async def test_sessions_share_a_limit_that_nobody_declared(world):
    active, rejections, reached = 0, [], anyio.Event()

    async def script(request):
        nonlocal active
        if request.model == "main-model":
            return say("Done.") if request.results else call(swarm(numbers(8)))
        if active == 2:
            rejections.append(anyio.current_time())
            reached.set()
            return fail(429, "Two at once")
        active += 1
        await reached.wait()
        await anyio.sleep(0.05)  # the provider's latency
        active -= 1
        return say("Done.")

    world.provider.script = script
    async with world.editor(NOTICES) as editor:
        turns = [await editor.begin_prompt(await editor.new_session(), "Go") for _ in range(2)]
        for turn in turns:
            await editor.result(turn)
    results = [request.results[0] for request in asked_of(world, "main") if request.results]
    assert [header(result)["completed"] for result in results] == ["8", "8"]
    probes = (rejections[-1] - rejections[0]) / FIRST_PAUSE  # these go by the clock, so a slow machine sees more
    assert len(rejections) <= 20 + probes


async def test_two_hundred_subagents_come_through_mixed_faults(world):
    world.configure(f"{POOL}[loop_control]\nmax_attempts_per_step = 3\n", type="anthropic", window=2_000_000)
    await world.run("run", "Hello")  # the fake loads the vendor's SDK at its first request, which would be a stall
    amend(world, "[providers.fake]", "stall_timeout_ms = 10000")
    tries, faults, reported, marked, finished = Counter(), Counter(), [], [], set()

    def child(request):
        step = re.search(r"#\d+#", request.user_texts[0])[0], len(request.results)
        tries[step] += 1
        dice = random.Random(f"{step} {tries[step]}")  # the same fate for a request whenever it arrives
        usage = Usage(input=dice.randrange(1, 999), cached_input=dice.randrange(999), output=dice.randrange(2, 99))
        reply = say("Marked.", usage=usage) if request.results else call(append(step[0]), usage=usage)
        fault = dice.choice(["429", "500", "reset", "stall", "cut", "cut and reset"]) if dice.random() < 0.2 else None
        faults[fault] += 1
        if fault in ("429", "500", "reset"):
            return reset() if fault == "reset" else fail(int(fault), "Not now", NOW)
        # This format reports input as a stream opens, and output as it closes.
        reported.append(Usage(usage.input, usage.cached_input, 0, 1) if fault else usage)
        if not fault and request.results:
            finished.add(step[0])
        elif not fault:
            marked.append(step[0])
        return {None: reply, "stall": reply.stall(), "cut": reply.cut(), "cut and reset": reply.reset()}[fault]

    def append(item):
        return "Bash", {"command": f"echo '{item}' >> marks"}

    main = delegating(world, swarm(numbers(200)), child)
    async with world.editor(NOTICES) as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "Go")
        await editor.prompt(session, "/usage")

    assert len(faults) == 7
    statuses = dict(zip(numbers(200), (header(member)["status"] for member in members(main.results[0])), strict=True))
    assert statuses == {item: "completed" if item in finished else "failed" for item in numbers(200)}
    assert 185 <= len(finished) < 200
    assert sorted((world.cwd / "marks").read_text().split()) == sorted(marked) == sorted(set(marked))
    total = sum(reported, Usage())
    cost = (total.sent + 5 * total.output) / 1e6
    assert f"| cheap | subagents | {len(reported)} | {total.sent:,} |" in editor.said()
    assert f"| {total.output:,} | ${cost:.4f} + ~$" in editor.said()  # Cut answers add an estimate.
    assert len(editor.notices()) <= 4


async def test_a_swarm_overshoots_the_session_cap_only_by_the_requests_in_flight(world):
    world.configure(f"{POOL}[budget]\nsession_usd = 2\n")
    amend(world, "[providers.fake]", "max_concurrency = 4")
    delegating(world, swarm(numbers(100)), lambda request: say("Done.", usage=DIME))
    async with world.editor(NOTICES) as editor:
        session = await editor.new_session()
        assert await editor.prompt(session, "Go") != "end_turn"
        sent = len(asked_of(world, "cheap"))
        assert 20 <= sent <= 23
        assert session_cost(editor) == pytest.approx(sent / 10, abs=0.05)
        assert "budget.session_usd" in editor.notices()[-1]

    async with world.editor(NOTICES) as editor:
        await editor.open("resume", session)
        await editor.prompt(session, "Go on")
        assert len(world.provider.requests) == 1 + sent, "the cap outlasts a restart"
        world.configure(f"{POOL}[budget]\nsession_usd = 5\n")
        assert await editor.prompt(session, "Go on") == "end_turn"
    assert f"completed: {sent}\nfailed: 0\nover_budget: {100 - sent}" in world.provider.requests[-1].results[0]


async def test_a_subagent_stops_at_its_cap_and_resumes_with_its_history(world):
    world.configure(f"{POOL}[budget]\nsubagent_usd = 0.2\n")

    def child(request):
        return say("Done.") if len(request.results) == 3 else call(("Glob", {"pattern": "*"}), usage=DIME)

    main = delegating(world, spawn("Look"), child)
    async with world.editor() as editor:
        session = await editor.new_session()
        assert await editor.prompt(session, "Go") == "end_turn"
        stopped = header(main.results[0])
        assert (stopped["status"], stopped["cost"]) == ("over_budget", "$0.2000")
        main = delegating(world, spawn("Go on", resume=stopped["agent_id"]), child)
        await editor.prompt(session, "Go on")
    assert header(main.results[0])["status"] == "completed"
    assert len(asked_of(world, "cheap")) == 4


async def test_the_turn_budget_asks_once_for_a_whole_swarm_even_in_yolo(world):
    world.configure(f"{POOL}max_parallel = 4\n[budget]\nturn_usd = 1\n")
    main = delegating(world, swarm(numbers(18)), lambda request: say("Done.", usage=DIME))
    async with world.editor() as editor:
        assert await editor.prompt(await editor.new_session("yolo"), "Go") == "end_turn"
    [question] = editor.questions
    assert question["toolCall"]["title"].startswith("This turn has spent $1.")
    assert editor.cards()[-1]["status"] == "completed"
    assert header(main.results[0])["completed"] == "18"


async def test_a_refused_turn_budget_stops_the_turn_and_the_next_prompt_goes_on(world):
    world.configure(f"{POOL}[budget]\nturn_usd = 1\n")
    world.provider.play(call(("Glob", {"pattern": "*"}), usage=DIME), say("Done."))
    async with world.editor(NOTICES) as editor:
        editor.handlers["session/request_permission"] = answering("reject_once")
        session = await editor.new_session()
        assert await editor.prompt(session, "Go") != "end_turn"
        assert len(world.provider.requests) == 1
        assert "prompt again" in editor.notices()[-1]
        assert await editor.prompt(session, "Go on") == "end_turn"
    assert len(world.provider.requests[-1].results) == 1


async def test_run_stops_at_the_turn_budget_when_nobody_can_answer(world):
    world.configure(f"{POOL}[budget]\nturn_usd = 1\n")
    world.provider.play(call(("Glob", {"pattern": "*"}), usage=DIME))
    done = await world.run("run", "--mode", "yolo", "Go")
    assert (done.returncode, len(world.provider.requests)) == (1, 1)
    assert "budget.turn_usd" in done.stderr


@pytest.mark.parametrize("place", ["back-off", "cool-down", "queue", "question"])
async def test_cancel_ends_every_kind_of_wait(world, place):
    world.configure(f"{POOL}[budget]\nturn_usd = 0.1\n")
    amend(world, "[providers.fake]", "max_concurrency = 1")
    reply = {
        "back-off": fail(503, "Later", {"retry-after": "110"}),
        "cool-down": fail(429, "Later", {"retry-after": "110"}),
        "queue": hang(),
        "question": say("Done.", usage=DIME),
    }[place]
    delegating(world, swarm(numbers(1 if place == "back-off" else 8)), lambda request: reply)
    async with world.editor(NOTICES) as editor:
        editor.handlers["session/request_permission"] = never
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await world.provider.wait_for(lambda request: request.model == "cheap-model")
        await editor.wait_for(lambda: place == "queue" or editor.notices() or editor.questions)
        await editor.cancel(session)
        with anyio.fail_after(20):
            assert (await editor.result(turn))["stopReason"] == "cancelled"
        assert editor.cards()[-1]["status"] == "failed"
        assert await editor.prompt(session, "Hello") == "end_turn"
    assert len(asked_of(world, "cheap")) == 1


async def test_a_cancelled_request_is_charged_for_what_it_reported(world):
    world.configure(type="anthropic")
    world.provider.play(say("Half", usage=Usage(input=100_000, output=50)).stall())
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(editor.said)
        await editor.cancel(session)
        await editor.result(turn)
        await editor.prompt(session, "/usage")
    assert "| main | main | 1 | 100,000 | 0 | 1 | $1.00 |" in editor.said()


async def test_usage_shows_each_model_and_the_estimated_saving(world):
    delegating(world, spawn("Look"), lambda request: say("Done.", usage=DIME))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "Go")
        await editor.prompt(session, "/usage")
    assert len(world.provider.requests) == 3
    assert "| cheap | subagents | 1 | 50,000 | 0 | 10,000 | $0.1000 |" in editor.said()
    assert "Estimate: subagents on other models cost $0.1000." in editor.said()
    assert "would have cost $1.00: a saving of $0.9000." in editor.said()
