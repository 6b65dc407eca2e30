"""Reads the record of attempts into the figures that `/pool`, `/usage`, the commands and the page all show."""

import time

from msgspec import Struct

from acp_adapter.costs.saving import MainCosts, Saving, saving
from acp_adapter.costs.scores import Score, scores
from acp_adapter.store.attempts import sum_attempts, sum_main_attempts
from acp_adapter.store.database import Database

RECENT_DAYS = 90  # Models and prices change, so older results say little.


class Results(Struct, frozen=True):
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
    main_costs = MainCosts(sum_main_attempts(database, recent if since is None else min(since, recent)))
    saved = saving((each for each in sums if not each.in_trial), main_costs)
    return Results(scores(sums, main_costs), saved if saved.cost or saved.cost_on_main else None)
