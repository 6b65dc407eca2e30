"""`route = "learned"`, and the record that it learns from, through the real process."""

import re
from contextlib import closing

import pytest

from acp_adapter.messages import Usage
from acp_adapter.store.attempts import add_attempt, find_attempts
from acp_adapter.store.database import Database
from tests.harness.attempts import attempt
from tests.harness.delegation import delegating, header, members, spawn, swarm
from tests.harness.provider import call, fail, hang, say
from tests.harness.repository import commit

POOL = """
[models.good]
provider = "fake"
model = "good-model"
max_context_size = 200000
price = { input = 2.0, output = 10.0 }

[models.unpriced]
provider = "fake"
model = "unpriced-model"
max_context_size = 200000

[subagent]
route = "learned"
default_model = "cheap"
"""
MEMBERS = '[subagent.models]\ncheap = ""\ngood = ""\nunpriced = ""\n'
USAGE = Usage(input=1000, output=100)


def working(request):
    """`cheap` claims success and does nothing. The others write the file that the task names."""
    name = re.search(r"Make (\w+)", request.user_texts[0])[1]
    if request.model == "cheap-model" or request.results:
        return say("Done.", usage=USAGE)
    return call(("Write", {"path": name, "content": "made\n"}), usage=USAGE)


def making(name, **options):
    return spawn(f"Make {name}", **{"verify": f"test -f {name}"} | options)


def recorded(world):
    with closing(Database(world.home)) as database:
        return find_attempts(database)


def verdicts(world):
    return [(each.model.removeprefix("fake:").removesuffix("-model"), each.verdict) for each in recorded(world)]


def remember(world, model, tries, **fields):
    with closing(Database(world.home)) as database:
        for _ in range(tries):
            add_attempt(database, attempt(model=f"fake:{model}-model", **fields))


async def delegate(world, editor, session, calls, child=working):
    main = delegating(world, calls, child)
    await editor.prompt(session, "Go")
    return main.results[0]


def tried(result):
    return list(dict.fromkeys(each.split()[0] for each in header(result)["attempts"].split("; ")))


async def test_a_task_climbs_the_ladder_and_a_later_process_skips_the_model_that_does_not_pay(world):
    world.configure(POOL + MEMBERS)
    remember(world, "main", 5, cost=0.03)
    remember(world, "cheap", 8, cost=0.001)
    remember(world, "good", 8, cost=0.006, escalated=True)
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        result = await delegate(world, editor, session, making("secret_name"))
        card = str([card for card in editor.cards() if card["name"] == "Agent"])
    assert (header(result)["status"], tried(result)) == ("completed", ["cheap", "good"])
    assert re.fullmatch(r"cheap: passed 8 of 8 at \d% of the cost on main; good: .*", header(result)["route"])
    assert card.count("of the cost on main") >= 2
    assert "Task (cheap → good) · completed, check passed" in card
    assert "With verify, give no model" in str(world.provider.requests[0].body)

    failed, passed = recorded(world)[-2:]
    assert (failed.model, failed.verdict, failed.escalated, failed.steps) == ("fake:cheap-model", "failed", False, 2)
    assert (failed.cost, failed.cost_on_main) == pytest.approx((0.003, 0.03))  # The retry is part of it.
    assert (passed.verdict, passed.escalated, passed.task) == ("passed", True, header(result)["agent_id"])
    assert (passed.project, passed.session, passed.main_model) == (str(world.cwd), session, "fake:main-model")
    assert "secret_name" not in str(recorded(world))

    remember(world, "cheap", 300, cost=0.003, verdict="failed")
    async with world.editor() as editor:
        result = await delegate(world, editor, await editor.new_session("yolo"), making("other"))
    assert tried(result) == ["good"]


async def test_only_a_checked_task_that_names_no_model_is_routed(world):
    world.configure(POOL + MEMBERS)
    remember(world, "cheap", 100, cost=2, verdict="failed")
    remember(world, "good", 100, cost=2, verdict="failed")
    remember(world, "main", 10, cost=1)
    world.write(".agents/agents/picky.md", "---\ndescription: Picky\nmodel_preference: good\n---\nWork.")
    async with world.editor() as editor:
        session = await editor.new_session("yolo")

        async def outcome(name, **options):
            result = header(await delegate(world, editor, session, making(name, **options)))
            return result["model"], result.get("route")

        routed = ("main", "main: no other model is expected to pay")
        assert await outcome("a") == routed
        assert await outcome("b", verify=None) == ("cheap", None)
        assert await outcome("c", model="unpriced") == ("unpriced", None)
        assert await outcome("d", subagent_type="picky") == ("good", None)
        await editor.set_option(session, "subagent_model", "good")
        assert await outcome("e") == ("good", None)
        await editor.set_option(session, "subagent_model", "(learned)")
        assert await outcome("f") == routed
        world.configure(POOL.replace('route = "learned"', "") + MEMBERS)
        assert await outcome("g") == ("cheap", None)
        world.configure(f"{POOL}force = true\n{MEMBERS}")
        assert await outcome("h") == ("cheap", None)
        world.configure(f"{POOL}follow_main = false\n{MEMBERS}")
        assert (await outcome("i"))[0] == "good"
        world.configure(POOL.replace('default_model = "cheap"', 'default_model = "unpriced"'))
        assert await outcome("j") == ("unpriced", "unpriced: the default, as no two prices can be compared")
        remember(world, "good", 100, cost=0.01, project=str(world.cwd))
        remember(world, "main", 10, cost=1, project=str(world.cwd))
        world.configure(f'{POOL}allowed_models = ["fake:cheap-model"]')
        assert (await outcome("k"))[0] == "main"
        world.configure(f'{POOL}allowed_models = ["fake:cheap-model", "fake:good-model"]')
        assert (await outcome("l"))[0] == "fake:good-model"


async def test_a_task_moves_on_from_a_model_that_is_down_or_gives_up(world):
    world.configure(f"{POOL}max_steps = 3\n")
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        for name, trouble in (("a", call(("Glob", {"pattern": "*"}))), ("b", fail(401))):

            def child(request, name=name, trouble=trouble):
                if request.model == "cheap-model":
                    return trouble
                return say("Done.") if (world.cwd / name).exists() else call(("Write", {"path": name, "content": "x"}))

            remember(world, "cheap", 4, cost=0.0001)
            result = await delegate(world, editor, session, making(name), child)
            assert (header(result)["status"], tried(result)) == ("completed", ["cheap", "main"])
        assert "moves on from cheap" in str(editor.updates())
        ours = [(each.verdict, each.escalated) for each in recorded(world) if each.session]
        assert ours == [("failed", False), ("passed", True), ("inconclusive", False), ("passed", False)]

        result = await delegate(world, editor, await editor.new_session("yolo"), making("c"))
        assert (tried(result), "left out after an error: cheap" in header(result)["route"]) == (["main"], True)
        await delegate(world, editor, session, making("d", model="cheap", verify=None))  # It answers again.
        assert tried(await delegate(world, editor, session, making("e")))[0] == "cheap"


@pytest.mark.parametrize("isolation", [None, "worktree"])
async def test_a_model_gets_no_credit_for_the_work_of_the_one_before_it(world, isolation):
    world.configure(POOL)
    commit(world, {"kept": "x\n"})

    def child(request):
        if request.model == "main-model":
            return say("It is done already.")
        return fail(401) if request.results else call(("Write", {"path": "a", "content": "x"}))

    async with world.editor() as editor:
        await delegate(world, editor, await editor.new_session("yolo"), making("a", isolation=isolation), child)
    assert (world.cwd / "a").exists()
    assert verdicts(world) == [("cheap", "inconclusive"), ("main", "inconclusive")]


async def test_a_budget_stop_before_the_retry_is_no_evidence(world):
    world.configure(f"{POOL}[budget]\nsubagent_usd = 0.001\n")
    async with world.editor() as editor:
        result = await delegate(world, editor, await editor.new_session("yolo"), making("a"))
    assert (header(result)["status"], verdicts(world)) == ("over_budget", [("cheap", "inconclusive")])


async def test_what_says_nothing_of_a_model_is_no_evidence(world):
    world.configure(
        POOL.replace("learned", "fixed") + '[subagent.models]\ncheap = { fallback = ["good"] }\ngood = ""\n'
    )
    commit(world, {"kept": "x\n"})

    def running(line):
        return lambda request: say("Done.") if request.results else call(("Bash", {"command": line}))

    def failing_over(request):
        return fail(402) if request.results and request.model == "cheap-model" else running("touch d")(request)

    rows = [
        (making("a", verify=None), working, "unchecked"),
        (making("kept"), working, "inconclusive"),
        (making("kept"), running("cat kept"), "inconclusive"),
        (making("kept", isolation="worktree"), running("cat kept"), "inconclusive"),
        (making("b"), running("sleep 0.02; touch b"), "passed"),  # File times are coarser than the clock.
        (making("c", isolation="worktree"), running("touch c"), "passed"),
        (making("x", verify="true && no-such-program"), working, "inconclusive"),
        (making("x", subagent_type="explore"), working, "inconclusive"),
        (making("x"), working, "failed"),
        (making("d"), failing_over, "unchecked"),
    ]
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        for task, child, _ in rows:
            await delegate(world, editor, session, task, child)
        delegating(world, making("y", model="good"), lambda _: hang())
        await editor.begin_prompt(session, "Go")
        await world.provider.wait_for(lambda request: request.asked("Make y"))
        await editor.request("session/close", sessionId=session)
    assert [each.verdict for each in recorded(world)] == [*(verdict for *_, verdict in rows), "inconclusive"]


async def test_work_that_fails_only_beside_that_of_others_is_no_mark_against_its_model(world):
    world.configure(POOL.replace("learned", "fixed").replace('"cheap"', '"good"'))
    commit(world, {"kept": "x\n"})
    async with world.editor() as editor:
        tasks = swarm(["a", "b"], "Make {{item}}", isolation="worktree", verify="! test -f a -a -f b")
        await delegate(world, editor, await editor.new_session("yolo"), tasks)
    assert sorted(verdicts(world)) == [("good", "inconclusive"), ("good", "passed")]


async def test_the_later_members_of_a_swarm_learn_from_the_earlier_ones(world):
    """`cheap` has the lower price, but its runs are long and useless."""
    world.configure(f'{POOL}max_parallel = 2\n[subagent.models]\ncheap = ""\ngood = ""\n')
    commit(world, {"kept": "x\n"})

    def child(request):
        if request.model == "cheap-model":
            return say("Done.", usage=Usage(input=100_000, output=100))
        return working(request)

    async with world.editor() as editor:
        tasks = swarm([f"made{n}" for n in range(10)], "Make {{item}}", isolation="worktree", verify="ls made*")
        result = await delegate(world, editor, await editor.new_session("yolo"), tasks, child)
    assert header(result)["completed"] == "10"
    assert 1 <= sum("cheap" in tried(member) for member in members(result)) <= 4
