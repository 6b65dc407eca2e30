"""Budgets among many agents, on a virtual clock, and the usage report."""

import anyio
import pytest

from acp_adapter.config.schema import BudgetSection
from acp_adapter.costs.budget import OverBudget
from acp_adapter.costs.report import format_cost, usage_report
from acp_adapter.events import ToolStarted, ToolUpdated
from acp_adapter.messages import Spend, Usage
from acp_adapter.providers.binding import Price
from tests.harness.simulation import USAGE, Server, World, model, simulated

CHEAP = model("cheap")


def capped(**caps):
    world = World(cheap=Server())
    world.budget = BudgetSection(**caps)
    return world


def answering(world, *choices, after=0):
    choices = list(choices)

    async def answer(question):
        await anyio.sleep(after)
        return question.answers[choices.pop(0)]

    world.answer = answer


@simulated
async def test_members_waiting_for_a_slot_do_not_overshoot():
    world = capped(session_usd=1)
    results = await world.swarm(model("cheap", max_concurrency=1), 100)
    assert results.count("cheap") == 10
    assert all(isinstance(result, OverBudget) for result in results[10:])


@simulated
async def test_a_subagents_cap_is_its_own():
    world = capped(subagent_usd=0.2)
    first = world.main.subagent()
    assert [await world.call(CHEAP, first) for _ in range(2)] == ["cheap"] * 2
    assert "budget.subagent_usd is $0.2000" in str(await world.call(CHEAP, first))
    assert [await world.call(CHEAP), await world.call(CHEAP, world.main)] == ["cheap"] * 2
    assert (first.cost, world.main.cost, world.ledger.tally.cost) == pytest.approx((0.2, 0.4, 0.4))


@simulated
async def test_a_hard_cap_refuses_a_model_that_it_cannot_count():
    world, unpriced = capped(subagent_usd=1), model("cheap", price=None)
    assert "cheap has no known price" in str(await world.call(unpriced))
    assert await world.call(unpriced, world.main) == "cheap"
    assert world.ledger.tally.cost is None
    world.main.charge_request(CHEAP, None)
    assert "no token counts" in str(await world.call(CHEAP))


@simulated
async def test_a_free_model_needs_no_token_counts():
    world, free = capped(session_usd=1), model("cheap", price=Price(0, 0, 0, 0))
    world.main.charge_request(free, None)
    assert await world.call(free) == "cheap"
    assert world.ledger.tally.cost == 0


@simulated
async def test_one_question_pauses_everybody_and_each_yes_grants_as_much_again():
    world = capped(turn_usd=1)
    answering(world, 0, 1, after=100)
    results = await world.swarm(model("cheap", max_concurrency=5), 60)
    assert results.count("cheap") == 20
    assert not any(3 < arrival < 100 for arrival in world.servers["cheap"].arrivals)
    assert [event.call_id for event in world.events if isinstance(event, ToolStarted)] == [
        question.call_id for question in world.questions
    ]
    assert [event.status for event in world.events if isinstance(event, ToolUpdated)] == ["completed", "failed"]
    assert world.main.budget.paused_seconds == pytest.approx(200)
    assert isinstance(await world.call(CHEAP, world.main), OverBudget)
    world.next_turn()
    assert await world.call(CHEAP, world.main) == "cheap"


@simulated
async def test_a_question_holds_no_slot_and_counts_as_a_pause_while_it_is_open():
    world, other, single = capped(turn_usd=0.1), capped(), model("cheap", max_concurrency=1)
    other.gateway = world.gateway
    answering(world, 1, after=100)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(world.swarm, single, 5)
        await anyio.sleep(10)
        assert await other.call(single) == "cheap"
        assert world.main.subagent().budget.paused_seconds == pytest.approx(10)


@simulated
async def test_another_member_asks_if_the_one_who_asked_is_cancelled():
    world = capped(turn_usd=0.1)
    await world.call(CHEAP)
    answering(world, 0, after=10)

    async def impatient():
        with anyio.move_on_after(2):
            await world.call(CHEAP)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(impatient)
        await anyio.sleep(1)
        assert await world.call(CHEAP) == "cheap"
    assert [event.status for event in world.events if isinstance(event, ToolUpdated)] == ["failed", "completed"]


@pytest.mark.parametrize(
    ("cost", "text"),
    [(None, "unknown"), (0, "$0.00"), (0.00001, "<$0.0001"), (0.01234, "$0.0123"), (1234.5, "$1,234.50")],
)
def test_format_cost(cost, text):
    assert format_cost(cost) == text


def test_the_report_sums_by_model_and_never_shows_unknown_as_zero():
    report = usage_report(
        [
            Spend("cheap", True, 2, Usage(250, 750, 0, 40), 0.5, 4.0),
            Spend("a|<b>", True, 1, USAGE, None, 1.0),
            Spend("cheap", True, 1, Usage(), None, 0.0),
            Spend("big", False, 1, USAGE, 2.0, 2.0),
        ],
        None,
    )
    assert report.splitlines()[2:8] == [
        "| big | main | 1 | 1,000 | 0 | 100 | $2.00 |",
        "| cheap | subagents | 3 | 1,000 | 750 (75%) | 40 | $0.5000 + unknown |",
        r"| a\|\<b> | subagents | 1 | 1,000 | 0 | 100 | unknown |",
        "| Total |  | 5 | 3,000 | 750 (25%) | 240 | $2.50 + unknown |",
        "",
        "A cost is unknown when its model has no `price` in the config, or its server reports no token counts.",
    ]
