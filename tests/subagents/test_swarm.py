"""AgentSwarm."""

import re

import anyio
import pytest

from tests.harness.delegation import delegating, header, members, swarm
from tests.harness.editor import RpcFailure, answering, text_of
from tests.harness.provider import call, fail, hang, say
from tests.harness.world import POOL


def item_of(request):
    return request.user_texts[0].removeprefix("Do ")


def write_own_file(request):
    return say("Written.") if request.results else call(("Write", {"path": item_of(request), "content": "new"}))


async def test_members_report_in_item_order_and_one_failure_spoils_no_other(world):
    last_has_answered = anyio.Event()

    async def child(request):
        if item_of(request) == "a":
            await last_has_answered.wait()
        if item_of(request) == "c":
            last_has_answered.set()
        return fail(400, "no good") if item_of(request) == "b" else say(f"did {item_of(request)}")

    main = delegating(world, swarm(["a", "b", "c"]), child)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")

    a, b, c = members(main.results[0])
    counts = {"members": "3", "completed": "2", "failed": "1", "to_resume": header(b)["agent_id"]}
    assert header(main.results[0]).items() >= counts.items()
    assert a.endswith("did a")
    assert "no good" in b
    assert c.endswith("did c")
    [card] = editor.cards()
    assert (card["title"].partition(" · ")[0], card["status"]) == (
        "Swarm (cheap) 2/3, 1 did not complete, 2 changed nothing",
        "completed",
    )
    assert re.search(r"2 completed, 1 failed.*\n\n- a .*completed.*\n- b .*no good.*\n- c ", text_of(card))
    children = [request for request in world.provider.requests if request.model == "cheap-model"]
    assert len({request.raw.replace(f"Do {item_of(request)}".encode(), b"") for request in children}) == 1


async def test_sixty_edits_cost_one_answer(world):
    names = [f"file{number}.txt" for number in range(60)]
    main = delegating(world, swarm(names), write_own_file)
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = answering("allow_always")
        await editor.prompt(await editor.new_session(), "Go")

    assert len(editor.questions) == 1
    assert header(main.results[0])["completed"] == "60"
    assert all((world.cwd / name).read_text() == "new" for name in names)


async def test_a_question_can_stop_the_swarm_and_its_members_can_be_resumed(world):
    world.configure(POOL + "max_parallel = 2\n")
    main = delegating(world, swarm(["a", "b", "c", "d"]), write_own_file)
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = answering("stop_swarm")
        session = await editor.new_session()
        assert await editor.prompt(session, "Go") == "end_turn"
        assert len(editor.questions) == 1
        assert header(main.results[0])["cancelled"] == "4"
        assert not list(world.cwd.iterdir())

        never_started = header(members(main.results[0])[3])["agent_id"]
        main = delegating(world, swarm([], resume_agent_ids={never_started: "Carry on"}))
        await editor.prompt(session, "Resume")

    assert header(main.results[0])["completed"] == "1"
    assert world.provider.requests[-2].user_texts == ["Do d", "Carry on"]


async def test_max_parallel_bounds_the_members_at_work(world):
    world.configure(POOL + "max_parallel = 3\n")
    three_at_once = anyio.Event()

    async def child(_):
        if world.provider.in_flight == 3:
            three_at_once.set()
        await three_at_once.wait()
        return say("ok")

    delegating(world, swarm(list("abcdefghij")), child)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert world.provider.most_in_flight == 3


async def test_a_large_result_is_cut_to_the_window_and_the_rest_can_be_read(world):
    world.configure(window=16_000)
    main = delegating(world, swarm([str(n) for n in range(40)]), lambda r: say(f"report {item_of(r)} " + "x" * 900))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "Go")
        assert len(main.results[0]) <= 12_000
        saved = re.search(r"Read or Grep (\S+) for the rest", main.results[0])[1]
        world.provider.play(call(("Grep", {"pattern": "report 39", "path": saved})), say("ok"))
        await editor.prompt(session, "And the last?")

    assert "report 39" in world.provider.requests[-1].results[-1]
    assert not editor.questions


async def test_the_largest_swarm_completes_with_a_bounded_number_of_updates(world):
    world.provider.strict = False
    main = delegating(world, swarm([str(n) for n in range(512)]))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert header(main.results[0])["completed"] == "512"
    assert len(editor.updates("tool_call_update")) < 100


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (swarm([str(n) for n in range(513)]), "at most 512 members"),
        (swarm([]), "Give items"),
        (swarm(["a"], "No placeholder"), "must hold {{item}}"),
        (swarm(["a", " "]), "is empty"),
        (swarm("a, b"), "items: Input should be a valid list"),
    ],
)
async def test_a_swarm_that_cannot_work_starts_nobody(world, refused, reason):
    main = delegating(world, refused)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert reason in main.results[0]
    assert len(world.provider.requests) == 2


async def test_items_stay_text_on_the_card(world):
    delegating(world, swarm(["![x](http://example.invalid/x) <img src=x>"]))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert r"![x\](http://example.invalid/x) \<img src=x>" in text_of(editor.cards()[0])


async def test_a_cancelled_swarm_is_a_failed_call_that_counts_what_did_not_complete(world):
    delegating(world, swarm(["quick", "b", "c"]), lambda request: say("Done.") if request.asked("quick") else hang())
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(lambda: any("1/3, 1 changed nothing" in card["title"] for card in editor.cards()))
        await editor.cancel(session)
        await editor.result(turn)
    [card] = editor.cards()
    assert (card["status"], card["title"].partition(" · ")[0]) == (
        "failed",
        "Swarm (cheap) 1/3, 2 did not complete, 1 changed nothing",
    )


@pytest.mark.parametrize(
    ("new", "written"),
    [
        ('[[permission.rules]]\ndecision = "deny"\npattern = "Write"\n[subagent]', "a"),
        ("[budget]\nsession_usd = 0.0000001\n[subagent]", "a"),
        ("[subagent", "abc"),
    ],
)
async def test_queued_members_follow_rules_and_caps_that_were_saved_meanwhile(world, new, written):
    def child(request):
        if item_of(request) == "a" and request.results:
            world.config.write_text(world.config.read_text().replace("[subagent]", new))
        return write_own_file(request)

    world.configure(POOL + "max_parallel = 1\n")
    delegating(world, swarm(["a", "b", "c"]), child)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")

    assert sorted(path.name for path in world.cwd.iterdir()) == list(written)


@pytest.mark.parametrize(
    "tightened",
    [
        '[subagent]\ndefault_model = "main"\nallowed_models = ["fake:main-model"]\n',
        POOL + 'allowed_models = ["fake:main-model"]\n',
    ],
    ids=["valid", "without the pool's own model"],
)
@pytest.mark.parametrize("queue", ["max_parallel", "max_concurrency"])
async def test_no_request_goes_to_a_model_that_has_left_allowed_models(world, queue, tightened):
    def configure(tables):
        world.configure(tables + "max_parallel = 1\n" * (queue == "max_parallel"))
        limit = "max_concurrency = 1\n" * (queue == "max_concurrency")
        world.config.write_text(world.config.read_text().replace("api_key", f"{limit}api_key"))

    def child(_):
        configure(tightened)
        return say("Done.")

    configure(POOL)
    main = delegating(world, swarm(["a", "b", "c"]), child)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")

    assert [request.model for request in world.provider.requests] == ["main-model", "cheap-model", "main-model"]
    assert [header(member)["status"] for member in members(main.results[0])] == ["completed", "failed", "failed"]
    assert "Cause: fake:cheap-model is not in allowed_models" in members(main.results[0])[1]
    assert "Cause: as for member 2" in members(main.results[0])[2]


async def test_members_on_primary_stay_allowed_when_the_user_switches_the_main_model(world):
    async def child(_):
        await editor.set_option(session, "model", "cheap")
        return say("Done.")

    world.configure(POOL + 'allowed_models = ["fake:cheap-model"]\nmax_parallel = 1\n')
    main = delegating(world, swarm(["a", "b"], model="primary"), child)
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "Go")
    assert [(header(each)["model"], header(each)["status"]) for each in members(main.results[0])] == [
        ("main", "completed")
    ] * 2


async def test_members_finish_though_the_main_model_is_replaced_meanwhile(world):
    def child(request):
        world.config.write_text(world.config.read_text().replace("main", "lead"))
        return write_own_file(request)

    world.configure(POOL + "max_parallel = 1\n")
    delegating(world, swarm(["a", "b"]), child)
    async with world.editor() as editor:
        with pytest.raises(RpcFailure, match="model cannot be used"):
            await editor.prompt(await editor.new_session("yolo"), "Go")

    assert editor.cards()[0]["title"].startswith("Swarm (cheap) 2/2 · ")


async def test_a_rule_that_denies_agent_denies_a_swarm_too(world):
    world.configure(POOL + '[[permission.rules]]\ndecision = "deny"\npattern = "Agent"\n')
    world.provider.script = lambda request: say("Done.") if request.results else call(swarm(["a"]))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    first, last = world.provider.requests
    assert not {"Agent", "AgentSwarm"} & set(first.tools)
    assert "rule Agent forbids" in last.results[0]
