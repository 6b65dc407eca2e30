"""Who spent what, and whether they may spend more."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from acp_adapter.costs.budget import OverBudget, TurnAllowance
from acp_adapter.costs.report import format_cost
from acp_adapter.errors import Failure
from acp_adapter.messages import Spend, Usage

if TYPE_CHECKING:
    from acp_adapter.config.schema import BudgetSection
    from acp_adapter.host import Host
    from acp_adapter.providers.binding import Binding
    from acp_adapter.store.sessions import StoredSession

__all__ = ["Account", "Ledger", "OverBudget"]


class Tally:
    def __init__(self) -> None:
        self.usage = Usage()
        self.known_cost = 0.0
        self._unpriced = False

    @property
    def cost(self) -> float | None:
        """None if any part of it is unknown."""
        return None if self._unpriced else self.known_cost

    def add(self, spend: Spend) -> None:
        self.usage += spend.usage
        self.known_cost += spend.cost or 0.0
        self._unpriced |= spend.cost is None


class Ledger:
    """One session's spending, subagents included."""

    def __init__(self, stored: StoredSession, questions: anyio.Lock) -> None:
        self._stored = stored
        self._questions = questions
        self.reload()

    def reload(self) -> None:
        self.tally = Tally()
        for spend in self.spending:
            self.tally.add(spend)

    @property
    def spending(self) -> list[Spend]:
        return self._stored.spending()

    @property
    def cost(self) -> float | None:
        return self.tally.cost

    def add(self, spend: Spend) -> None:
        self.tally.add(spend)
        self._stored.add_spend(spend)

    def begin_turn(self, host: Host, budget: Callable[[], BudgetSection], main: Callable[[], Binding]) -> Account:
        """The main agent's account."""
        return Account(_Turn(self, budget, main, TurnAllowance(host, self._questions)), None)


class _Turn:
    """What all the accounts of one turn share."""

    def __init__(
        self, ledger: Ledger, budget: Callable[[], BudgetSection], main: Callable[[], Binding], allowance: TurnAllowance
    ) -> None:
        self.ledger = ledger
        self.budget = budget
        self.main = main
        self.allowance = allowance
        self.unmetered: set[str] = set()  # models that answered without token counts


class Account(Tally):
    """The spending of one agent's assignment, its descendants' included."""

    def __init__(self, turn: _Turn, parent: Account | None) -> None:
        super().__init__()
        self._turn = turn
        self._ancestors: tuple[Account, ...] = (parent, *parent._ancestors) if parent else ()
        self.is_main = parent is None
        self.on_charge: Callable[[], None] | None = None
        self.models: list[str] = []  # those that worked for this agent itself, the latest last
        self.binding: Binding | None = None  # of its own latest request
        self.told: set[str] = set()  # notices that hold for the whole assignment, and so are given once

    def subagent(self) -> Account:
        return Account(self._turn, self)

    @property
    def paused_seconds(self) -> float:
        """How long the turn has waited at its budget question, the current wait included."""
        return self._turn.allowance.paused_seconds

    def charge(self, model_name: str, usage: Usage, cost: float | None) -> None:
        spend = Spend(model_name, not self.is_main, 1, usage, cost, self._cost_on_main(usage, cost))
        self.models = [*(name for name in self.models if name != model_name), model_name]
        self._turn.allowance.spent += cost or 0.0
        self._turn.ledger.add(spend)
        for account in (self, *self._ancestors):
            account.add(spend)
            if account.on_charge:
                account.on_charge()

    def charge_request(self, binding: Binding, usage: Usage | None) -> None:
        """Charge one request. `usage` is None for an answer that came with no token counts."""
        self.binding, price = binding, binding.price
        if usage is None and not (price and price.input == price.output == 0):
            self._turn.unmetered.add(binding.name)
            self.charge(binding.name, Usage(), None)
        else:
            usage = usage or Usage()
            self.charge(binding.name, usage, price.cost(usage) if price else None)

    async def check(self, binding: Binding | None = None) -> None:
        """Return when another request is within every budget, asking the user if it must; or raise `OverBudget`."""
        while not self.may_spend(binding):
            await self._turn.allowance.ask(self._turn.budget().turn_usd)

    def may_spend(self, binding: Binding | None = None) -> bool:
        """As `check`, but without waiting: False means that the user has to be asked."""
        budget = self._turn.budget()
        self._enforce("session_usd", budget.session_usd, self._turn.ledger.tally, binding)
        for account in (self, *self._ancestors):
            if not account.is_main:
                self._enforce("subagent_usd", budget.subagent_usd, account, binding)
        return self._turn.allowance.covers(budget.turn_usd)

    def _enforce(self, key: str, cap: float | None, tally: Tally, binding: Binding | None) -> None:
        if cap is None:
            return
        if round(tally.known_cost, 9) >= cap:  # ten times 0.1 falls short of 1 in binary
            who = key.removesuffix("_usd")
            raise OverBudget(
                f"This {who} has spent {format_cost(tally.known_cost)}, and budget.{key} is {format_cost(cap)}. "
                f"The work so far is kept: {_WAY_ON[who]}."
            )
        if binding and binding.price is None:
            raise OverBudget(
                f"{binding.name} has no known price, so budget.{key} cannot be kept. "
                "Give it a price in the config, or choose another model."
            )
        if binding and binding.name in self._turn.unmetered:
            raise OverBudget(
                f"{binding.name} answered with no token counts, so budget.{key} cannot be kept. "
                "Remove that cap, or choose another model."
            )

    def _cost_on_main(self, usage: Usage, cost: float | None) -> float | None:
        if self.is_main:
            return cost
        try:
            price = self._turn.main().price
        except Failure:  # the main model has left the config, which is no reason to lose a subagent's answer
            return None
        # An external agent may report a cost with no tokens, and then there is nothing to compare.
        return price.cost(usage) if price and (usage.total or not cost) else None


_WAY_ON = {
    "session": "raise the cap in the config to go on, or start a new session",
    "subagent": "resuming it grants the same amount again",
}
