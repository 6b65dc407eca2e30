"""Each model's results at checked tasks, summed for people to read."""

from collections.abc import Iterable
from math import sqrt

from msgspec import Struct

from acp_adapter.costs.saving import MainCosts, saving
from acp_adapter.store.attempts import AttemptSum

_Z = 1.96  # for a 95% interval


class Score(Struct, frozen=True):
    """The results of one model at one effort. It has at least one try."""

    model: str
    effort: str
    tries: int
    passes: int
    cost_per_try: float | None  # the mean of the tries whose cost is known
    loses_money: bool  # Its tries cost more than its passes spared the main model.

    @property
    def pass_rate(self) -> float:
        return self.passes / self.tries

    @property
    def pass_rate_range(self) -> tuple[float, float]:
        """The Wilson score interval, which stays honest for few tries and for rates of 0 and 1."""
        weight = self.tries + _Z**2
        middle = (self.passes + _Z**2 / 2) / weight
        margin = _Z * sqrt(self.passes * (1 - self.pass_rate) + _Z**2 / 4) / weight
        return max(0.0, middle - margin), min(1.0, middle + margin)

    @property
    def cost_per_pass(self) -> float | None:
        """What a passed task costs, with the failures paid for. None with no known cost or no pass."""
        return self.cost_per_try / self.pass_rate if self.cost_per_try is not None and self.passes else None


def scores(sums: Iterable[AttemptSum], main_costs: MainCosts) -> list[Score]:
    """One for each model and effort that a check has judged, the most tried first."""
    groups: dict[tuple[str, str], list[AttemptSum]] = {}
    for each in sums:
        if each.judged:
            groups.setdefault((each.model, each.effort), []).append(each)
    return sorted((_score(*key, group, main_costs) for key, group in groups.items()), key=lambda score: -score.tries)


def _score(model: str, effort: str, sums: list[AttemptSum], main_costs: MainCosts) -> Score:
    passes = sum(each.tries for each in sums if each.verdict == "passed")
    priced = sum(each.tries for each in sums if each.cost is not None)
    cost_per_try = sum(each.cost or 0.0 for each in sums) / priced if priced else None
    loses_money = saving(sums, main_costs).saved < 0
    return Score(model, effort, sum(each.tries for each in sums), passes, cost_per_try, loses_money)
