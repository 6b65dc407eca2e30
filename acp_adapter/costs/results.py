"""Reads the record of attempts into the figures that `/pool`, `/usage`, the commands and the page all show."""

import time
from collections.abc import Iterable
from math import sqrt

from msgspec import Struct

from acp_adapter.costs.saving import MainCosts, Saving, saving
from acp_adapter.store.attempts import AttemptSum, sum_attempts
from acp_adapter.store.database import Database

RECENT_DAYS = 90  # Models and prices change, so older results say little.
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


class Results(Struct, frozen=True):
    """How each model has done at checked tasks, and what all delegation has saved."""

    scores: list[Score]
    saving: Saving | None  # None if no subagent's work can be compared with the main model's


def read_results(
    database: Database, *, since: float | None = None, project: str | None = None, session: str | None = None
) -> Results:
    """With no `since`, they cover the recent days, or the whole of a session."""
    recent = time.time() - RECENT_DAYS * 86_400
    start = since if since is not None else 0 if session else recent
    if not (sums := sum_attempts(database, since=start, project=project, session=session)):
        return Results([], None)
    main_costs = MainCosts(sum_attempts(database, since=recent if since is None else min(since, recent), on_main=True))
    saved = saving((each for each in sums if not each.in_trial), main_costs)
    return Results(_scores(sums, main_costs), saved if saved.cost or saved.cost_on_main else None)


def _scores(sums: Iterable[AttemptSum], main_costs: MainCosts) -> list[Score]:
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
