"""However many requests run at once, a cap is passed by one of them at most."""

import random

import anyio
import pytest
from msgspec.structs import replace

from acp_adapter.config.schema import BudgetSection
from acp_adapter.costs.budget import OverBudget
from acp_adapter.costs.report import format_cost
from acp_adapter.messages import AssistantMessage, Usage
from acp_adapter.providers.binding import Price
from acp_adapter.providers.errors import ProviderError
from acp_adapter.subagents.external.meter import Meter
from tests.harness.delegation import delegating, swarm
from tests.harness.editor import NOTICES, answering
from tests.harness.provider import call, say
from tests.harness.simulation import Server, World, model, simulated
from tests.harness.world import POOL

DEAR = Price(15, 75, 1.5, 15)
PROMPT_TOKENS = 20_000


class BillingServer:
    """Bills for all that it generates, and reports usage only at the end of a whole stream."""

    def __init__(self, dice, bills, longest, *, cuts):
        self.dice, self.bills, self.longest, self.cuts = dice, bills, longest, cuts

    async def answer(self, binding, prompt, listener):
        dice = self.dice
        if dice.random() < self.cuts:
            raise ProviderError(dice.choice(["rate_limit", "outage"]), "refused, and not billed")
        usage = Usage(input=PROMPT_TOKENS)
        try:
            await anyio.sleep(dice.uniform(0.1, 5))
            usage = Usage(input=PROMPT_TOKENS, output=dice.choice([10, 10, self.longest]))
            listener.generated(4 * usage.output)
            await anyio.sleep(dice.uniform(0.1, 5))
        finally:
            self.bills.append(binding.price.cost(usage))
        if dice.random() < self.cuts:
            raise ProviderError("outage", "cut")
        listener.used(usage)
        return AssistantMessage((), binding.author, usage)


def with_long_answers(binding, limit):
    endpoint = replace(binding.endpoint, wire="chat" if limit else "responses")
    fallback = tuple(with_long_answers(each, limit) for each in binding.fallback)
    return replace(binding, endpoint=endpoint, max_output=limit, fallback=fallback)


@pytest.mark.parametrize("key", ["session_usd", "turn_usd", "subagent_usd"])
@simulated
async def test_any_swarm_passes_a_cap_by_one_request_at_most(key):
    for seed in range(30):
        await check_swarm(key, random.Random(seed))


async def check_swarm(key, dice):
    cap, bills, cuts = dice.choice([0.5, 3, 10, 40]), [], dice.choice([0, 0.3])
    longest = dice.choice([500, 30_000, 90_000])
    server = BillingServer(dice, bills, longest, cuts=cuts)
    world = World(cheap=server, spare=server)
    world.budget = BudgetSection(**{"turn_usd": 10**6, key: cap})
    binding = model("cheap", model("spare", price=DEAR), price=dice.choice([DEAR, Price(3, 15, 0.3, 3)]))
    binding = replace(binding, max_output=dice.choice([None, longest]))
    if key == "turn_usd" and longest > 32_000:  # A chat request would not allow so long an answer.
        binding = with_long_answers(binding, dice.choice([None, longest]))

    async def member():
        account = world.main.subagent().subagent()
        await anyio.sleep(dice.choice([0, 0, 7]))
        while True:
            with anyio.move_on_after(dice.choice([1, 6, 999, 999])):
                if isinstance(await world.call(binding, account, tokens=PROMPT_TOKENS), OverBudget):
                    return
                await anyio.sleep(1)

    async with anyio.create_task_group() as tasks:
        for _ in range(1 if key == "subagent_usd" else dice.choice([2, 32])):
            tasks.start_soon(member)

    assert cap - 1e-6 <= sum(bills) <= cap + DEAR.cost(Usage(input=PROMPT_TOKENS, output=longest))
    assert world.ledger.tally.spent == pytest.approx(sum(bills))
    for question in world.questions:
        assert question.card.title.startswith(f"This turn has spent {format_cost(world.ledger.tally.known_cost)}")
        assert ("did not report" in question.card.title) == bool(world.ledger.tally.estimated_cost)
    assert len(world.questions) == (key == "turn_usd")


@pytest.mark.parametrize(("limit", "at_once"), [(64_000, 32), (None, 20)])
@simulated
async def test_long_answers_after_short_ones_pass_the_turns_cap_by_one_at_most(limit, at_once):
    class Writer(Server):
        async def answer(self, binding, prompt, listener):
            message = await super().answer(binding, prompt, listener)
            listener.used(Usage(output=10 if len(self.arrivals) == 1 else 64_000))
            return message

    world = World(cheap=Writer())
    world.budget, binding = BudgetSection(), with_long_answers(model("cheap", price=Price(1, 5, 0.1, 1)), limit)
    await world.call(binding)
    await world.swarm(binding, 64, parallel=64)
    assert 10 <= world.ledger.tally.cost <= 10 + 0.32
    assert world.servers["cheap"].peak == at_once


@pytest.mark.parametrize("caps", [{}, {"session_usd": 20}, {"subagent_usd": 0.01}])
@simulated
async def test_a_swarm_far_from_its_cap_runs_all_at_once(caps):
    world = World(cheap=Server())
    world.budget = BudgetSection(**caps)
    assert await world.swarm(model("cheap", price=Price(1, 5, 0.1, 1)), 64) == ["cheap"] * 64
    assert world.servers["cheap"].arrivals[:32] == [0] * 32


@pytest.mark.parametrize(("step", "least_at_once"), [(2.55, 4), (0.01, 32)])
@simulated
async def test_other_agents_reserve_too(step, least_at_once):
    world, running, peaks = World(), set(), []
    world.budget = BudgetSection()

    async def agent():
        meter = Meter("other", world.main.subagent())
        with pytest.raises(OverBudget):  # noqa: PT012
            while True:
                async with meter.reserving():
                    running.add(meter)
                    peaks.append(len(running))
                    while not meter.must_pause:
                        await anyio.sleep(1)
                        meter.report(meter.total + step)
                    running.remove(meter)

    async with anyio.create_task_group() as tasks:
        for _ in range(32):
            tasks.start_soon(agent)
    assert 10 - 1e-6 <= world.ledger.tally.cost <= 10 + step + 1e-6
    assert max(peaks) >= least_at_once


@pytest.mark.parametrize(("budget", "requests"), [("[budget]\nsession_usd = 1\n", 1), ("", 4)])
async def test_a_swarm_of_dear_requests_stops_at_the_cap(world, budget, requests):
    world.configure(f"{POOL}{budget}")
    text = world.config.read_text()
    world.config.write_text(text.replace("input = 1.0, output = 5.0", "input = 15.0, output = 85.0"))
    delegating(world, swarm(list(map(str, range(32)))), lambda request: say("Done.", usage=Usage(output=30_000)))
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = answering("reject_once")
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert sum(request.model == "cheap-model" for request in world.provider.requests) == requests
    assert [question["toolCall"]["title"][:25] for question in editor.questions] == (
        [] if budget else ["This turn has spent $10.2"]
    )


async def test_a_long_tool_call_that_is_cut_off_counts_although_it_reports_nothing(world):
    world.configure(f"{POOL}[budget]\nsession_usd = 0.5\n")
    world.provider.play(call(("Write", {"path": "long", "content": "four" * 30_000})).cut())
    async with world.editor(NOTICES) as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert len(world.provider.requests) == 1
    assert "that providers did not report, and budget.session_usd" in editor.notices()[-1]
