"""Charges what another agent reports that it has spent, and keeps it within the budgets."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from acp_adapter.costs.account import Account
from acp_adapter.costs.budget import OverBudget
from acp_adapter.messages import Usage
from protocol_schemas import from_agents as acp


class Meter:
    """The spending of one run of another agent.

    We cannot see its requests, so the work between two reports of its cost counts as one.
    """

    def __init__(self, name: str, account: Account) -> None:
        self.total = 0.0  # of its whole session, which is how ACP reports cost
        self.must_pause = False  # The budgets have no room for its next request.
        self._name = name
        self._account = account
        self._reported = False
        self._reservation = ExitStack()

    @property
    def cost(self) -> float | None:
        return self._account.cost if self._reported else None

    async def wait_for_budget(self) -> None:
        while not self._account.may_spend():
            await self._account.budget.wait()

    @asynccontextmanager
    async def reserving(self) -> AsyncIterator[None]:
        """Wait until the budgets have room, and hold a reservation for the length of one prompt."""
        await self.wait_for_budget()
        with self._reservation:
            self._reserve()
            yield

    def report(self, total: float) -> None:
        if total < self.total and not self._reported:  # It counts from its launch, and not from the session's start.
            self.total = 0.0
        self._reported = True
        if total > self.total:
            self._account.charge(self._name, Usage(), total - self.total)
            self.total, self.must_pause = total, True
            self._reservation.close()
            with suppress(OverBudget):  # It is raised again before the agent is told to go on.
                if self._account.may_spend():
                    self._reserve()

    def finish(self, tokens: acp.Tokens | None) -> None:
        """With no report its cost is unknown, which is not zero."""
        if tokens or not self._reported:
            used = tokens or acp.Tokens()
            usage = Usage(used.input_tokens, used.cached_read_tokens, used.cached_write_tokens, used.output_tokens)
            self._account.charge(self._name, usage, 0.0 if self._reported else None)

    def _reserve(self) -> None:
        budget, self.must_pause = self._account.budget, False
        self._reservation.enter_context(budget.reserve(budget.estimate_agent(self._name)))
