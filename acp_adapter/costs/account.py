"""What one agent has spent in a turn. Each charge also goes to the totals above it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from acp_adapter.costs.ledger import Tally
from acp_adapter.errors import Failure
from acp_adapter.messages import Spend, Usage

if TYPE_CHECKING:
    from acp_adapter.costs.budget import TurnBudget
    from acp_adapter.providers.binding import Binding


class Account(Tally):
    """The spending of the main agent, of a subagent, or of one attempt of a subagent. It includes those below it."""

    def __init__(self, budget: TurnBudget, main_model: Callable[[], Binding], parent: Account | None = None) -> None:
        super().__init__()
        self.budget = budget
        self.on_charge: Callable[[], None] | None = None
        self.models: list[str] = []  # those that worked for this agent itself, the latest last
        self.binding: Binding | None = None  # of its own latest request
        self._main_model = main_model
        self._path: tuple[Account, ...] = (*parent._path, self) if parent else (self,)  # from the main agent down

    @property
    def delegated(self) -> bool:
        return len(self._path) > 1

    def subagent(self) -> Account:
        return Account(self.budget, self._main_model, self)

    def may_spend(self, binding: Binding | None = None) -> bool:
        """See `TurnBudget.allows`."""
        return self.budget.allows(self._path[1] if self.delegated else None, binding)

    def charge(self, model_name: str, usage: Usage, cost: float | None) -> None:
        spend = Spend(model_name, self.delegated, 1, usage, cost, self._cost_on_main(usage, cost))
        self.models = [*(name for name in self.models if name != model_name), model_name]
        self.budget.learn(model_name, cost or 0.0)
        self._add(spend)
        for account in reversed(self._path):
            if account.on_charge:
                account.on_charge()

    def charge_request(self, binding: Binding, usage: Usage | None, billed: float | None = None) -> None:
        """`usage` is None for an answer with no token counts. What the server `billed` overrides the model's price."""
        self.binding, price = binding, binding.price
        if usage is None and not (price and price.input == price.output == 0):
            self.budget.unmetered.add(binding.name)
            self.charge(binding.name, Usage(), None)
        else:
            usage = usage or Usage()
            self.charge(binding.name, usage, price.cost(usage) if price and billed is None else billed)

    def charge_unreported(self, binding: Binding, estimate: Usage) -> None:
        """Charge an estimate for some tokens that the provider probably billed but did not report."""
        if binding.price and (cost := binding.price.cost(estimate)):
            self._add(Spend(binding.name, self.delegated, 0, Usage(), cost, estimated=True))

    def _add(self, spend: Spend) -> None:
        for tally in (self.budget.tally, *self._path):
            tally.add(spend)
        self.budget.ledger.add(spend)

    def _cost_on_main(self, usage: Usage, cost: float | None) -> float | None:
        if not self.delegated:
            return cost
        try:
            price = self._main_model().price
        except Failure:  # The main model has left the config, which is no reason to lose a subagent's answer.
            return None
        # Another agent may report a cost with no tokens, and then there is nothing to compare.
        return price.cost(usage) if price and (usage.total or not cost) else None
