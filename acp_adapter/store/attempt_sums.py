"""Sums of the record of attempts. SQLite adds them up, so a year's record is quick to read."""

from msgspec import Struct, convert

from acp_adapter.store.attempts import Verdict
from acp_adapter.store.database import Database


class AttemptSum(Struct, frozen=True, array_like=True):
    """Attempts that are alike in every field above `tries`. Those fields are as in `StoredAttempt`."""

    project: str
    profile: str
    model: str
    effort: str
    main_model: str
    escalated: bool
    verdict: Verdict
    in_trial: bool  # It ran outside any session, and so did no work for the user.
    tries: int
    cost: float | None  # Attempts with an unknown cost have a sum of their own, so they erase no other's.
    cost_on_main: float | None

    @property
    def judged(self) -> bool:
        return self.verdict in ("passed", "failed")

    @property
    def on_main(self) -> bool:
        return self.model == self.main_model


_ALIKE = "project, profile, model, effort, main_model, escalated, verdict, session = ''"


def sum_attempts(
    database: Database, *, since: float = 0, project: str | None = None, session: str | None = None
) -> list[AttemptSum]:
    filters = {"time >= ?": since, "project = ?": project, "session = ?": session}
    given = {condition: value for condition, value in filters.items() if value is not None}
    return _sums(database, " AND ".join(given), *given.values())


def sum_main_attempts(database: Database, since: float) -> list[AttemptSum]:
    """Only the attempts that a main model made itself."""
    return _sums(database, "time >= ? AND model = main_model", since)


def _sums(database: Database, condition: str, *values: object) -> list[AttemptSum]:
    query = (
        f"SELECT {_ALIKE}, count(*), sum(cost), sum(cost_on_main) FROM attempts WHERE {condition}"
        f" GROUP BY {_ALIKE}, cost IS NULL, cost_on_main IS NULL"
    )
    return convert(database.run(query, values), list[AttemptSum], strict=False)  # SQLite gives 0 and 1 for a bool.
