"""What subagents saved or lost, compared with the main model doing their tasks.

Only finished work spares the main model anything. All other work was paid for and spared nothing, so it is a loss.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from acp_adapter.store.attempts import AttemptSum

_FINISHED = ("passed", "unchecked")
_DEARER = 1.3  # A task that another model failed first is harder, and costs this many times the usual one.


class Saving(Struct):
    """The cost of some attempts, beside what the main model would have cost for the tasks that they finished."""

    cost: float = 0.0
    cost_on_main: float = 0.0
    tokens_on_main: float = 0.0  # `cost_on_main` if every task were valued by its tokens, where their price is known
    lost: float = 0.0  # the part of `cost` that finished nothing
    by_measured_cost: int = 0  # tasks valued at the main model's measured cost per task
    by_tokens: int = 0  # tasks valued at the same tokens at the main model's prices
    left_out: int = 0  # attempts for which a price is unknown

    @property
    def saved(self) -> float:
        """Negative for a loss. It is rounded, since equal sums may differ in their last digits."""
        return round(self.cost_on_main - self.cost, 9)


class MainCosts:
    """What each main model has cost per finished task, for each project and profile, with a check and without.

    Its failures are left out: they are long runs on hard tasks, unlike those that a cheaper model finishes.
    """

    def __init__(self, own_attempts: Iterable[AttemptSum]) -> None:
        self._costs: defaultdict[tuple[str, str, str, bool], float] = defaultdict(float)
        self._tries: defaultdict[tuple[str, str, str, bool], int] = defaultdict(int)
        for each in own_attempts:
            if each.cost is not None and each.verdict in _FINISHED:
                self._costs[_kind(each)] += each.cost / _DEARER if each.escalated else each.cost
                self._tries[_kind(each)] += each.tries

    def measured_for(self, attempts: AttemptSum) -> float | None:
        """What the main model has cost for as many tasks of this kind. None if they must go by their tokens."""
        if (kind := _kind(attempts)) not in self._tries:
            return None
        measured = attempts.tries * self._costs[kind] / self._tries[kind]
        # With no check, a model may only have said that it was done, so it gets credit for no more than its tokens.
        if attempts.verdict == "unchecked" and attempts.cost_on_main is not None and attempts.cost_on_main < measured:
            return None
        return measured


def saving(sums: Iterable[AttemptSum], main_costs: MainCosts) -> Saving:
    """The main model's own attempts are not counted, since they would have cost the same with no pool."""
    total = Saving()
    for each in sums:
        if each.on_main:
            continue
        measured = main_costs.measured_for(each)
        on_main = each.cost_on_main if measured is None else measured
        if each.cost is None or on_main is None:  # Failures are left out too, or they alone would make it a loss.
            total.left_out += each.tries
            continue
        total.cost += each.cost
        if each.verdict not in _FINISHED:
            total.lost += each.cost
            continue
        total.cost_on_main += on_main
        total.tokens_on_main += on_main if each.cost_on_main is None else each.cost_on_main
        if measured is None:
            total.by_tokens += each.tries
        else:
            total.by_measured_cost += each.tries
    return total


def _kind(attempts: AttemptSum) -> tuple[str, str, str, bool]:
    return attempts.project, attempts.profile, attempts.main_model, attempts.judged
