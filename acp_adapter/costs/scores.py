"""Each model's results at checked tasks, summed for people to read."""

from collections.abc import Iterable
from math import sqrt

from msgspec import Struct

from acp_adapter.store.attempts import StoredAttempt

_Z = 1.96  # for a 95% interval


class Score(Struct, frozen=True):
    """The results of one model at one effort. It has at least one try."""

    model: str
    effort: str
    tries: int
    passes: int
    cost_per_try: float | None  # the mean of the tries whose cost is known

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

    def loses_money(self, main_cost: float) -> bool:
        """Whether a try costs more than it spares, where the main model would do the task for `main_cost`."""
        return self.cost_per_try is not None and self.cost_per_try > self.pass_rate * main_cost


def scores(attempts: Iterable[StoredAttempt]) -> list[Score]:
    """One for each model and effort that a check has judged, the most tried first."""
    groups: dict[tuple[str, str], list[StoredAttempt]] = {}
    for attempt in attempts:
        if attempt.judged:
            groups.setdefault((attempt.model, attempt.effort), []).append(attempt)
    return sorted((_score(*key, group) for key, group in groups.items()), key=lambda score: -score.tries)


def _score(model: str, effort: str, attempts: list[StoredAttempt]) -> Score:
    costs = [attempt.cost for attempt in attempts if attempt.cost is not None]
    passes = sum(attempt.verdict == "passed" for attempt in attempts)
    return Score(model, effort, len(attempts), passes, sum(costs) / len(costs) if costs else None)
