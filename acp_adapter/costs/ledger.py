"""Running totals of tokens and cost, and the stored total of one session."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from acp_adapter.messages import Spend, Usage

if TYPE_CHECKING:
    from acp_adapter.store.sessions import StoredSession


class Tally:
    """A sum of charges."""

    def __init__(self, spending: Iterable[Spend] = ()) -> None:
        self.requests = 0
        self.usage = Usage()
        self.known_cost = 0.0
        self.estimated_cost = 0.0  # What providers probably billed but did not report.
        self.cost_on_main: float | None = 0.0  # None if any part of it is unknown.
        self.unpriced = False  # Some of the requests have no known cost.
        self.unpriced_tokens = 0  # of those requests; the others among them came with no token counts
        for spend in spending:
            self.add(spend)

    @property
    def cost(self) -> float | None:
        """None if any part of it is unknown."""
        return None if self.unpriced else self.known_cost

    @property
    def spent(self) -> float:
        """What counts against a budget."""
        return self.known_cost + self.estimated_cost

    def add(self, spend: Spend) -> None:
        if spend.estimated:
            self.estimated_cost += spend.cost or 0.0
            return
        self.requests += spend.requests
        self.usage += spend.usage
        self.known_cost += spend.cost or 0.0
        self.unpriced |= spend.cost is None
        self.unpriced_tokens += spend.usage.total if spend.cost is None else 0
        self.cost_on_main = sum_costs([self.cost_on_main, spend.cost_on_main])


class Ledger:
    """One session's spending, subagents included."""

    def __init__(self, stored: StoredSession) -> None:
        self._stored = stored
        self.reload()

    def reload(self) -> None:
        """Take up what other processes have spent in this session."""
        self.tally = Tally(self.spending)

    @property
    def spending(self) -> list[Spend]:
        return self._stored.spending()

    def shown_cost(self) -> float | None:
        """It is rounded, because a reload sums it in another order and so changes the last digits."""
        return self.tally.cost and round(self.tally.cost, 9)

    def add(self, spend: Spend) -> None:
        self.tally.add(spend)
        self._stored.add_spend(spend)


def cost_of_work(tallies: Sequence[Tally]) -> float | None:
    """Their joint cost. An answer with no token counts goes by its estimate, so that it erases no known cost."""
    if (exact := sum_costs(each.cost for each in tallies)) is not None:
        return exact
    partly_known = any(each.known_cost for each in tallies) and not any(each.unpriced_tokens for each in tallies)
    return sum(each.spent for each in tallies) if partly_known else None


def sum_costs(costs: Iterable[float | None]) -> float | None:
    """None if any of them is unknown."""
    listed = list(costs)
    return None if None in listed else sum(filter(None, listed), 0.0)
