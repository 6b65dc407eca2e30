"""The record of attempts: how each model did at each task, and at what cost. It holds no text of any prompt."""

from typing import Literal

from msgspec import Struct, convert
from msgspec.structs import astuple

from acp_adapter.store.database import Database
from acp_adapter.store.evidence import EVERYWHERE, Evidence, Scope, Subject, add_evidence

Verdict = Literal[
    "passed",  # It changed something, and the check passed.
    "failed",  # The check failed after its retry too, or it gave up, looped or ran out of steps before a check.
    "unchecked",  # It finished a task with no check, or one whose check says nothing of it, as after a resume.
    "unfinished",  # It gave up, looped or ran out of steps in a task that had no check.
    "inconclusive",  # Something other than the model decided the outcome, such as an outage, or it has not ended.
]


class StoredAttempt(Struct, frozen=True, kw_only=True):
    """One model's work on one task, with its retry. Costs are in USD, and None is unknown."""

    time: float  # when it ended, in seconds since the epoch
    project: str  # the repository's top folder, or else the session's folder
    session: str  # the session's id, or "" outside a session
    task: str  # the same for all the attempts at one task
    profile: str
    model: str  # `provider:model`, which outlasts a change of alias, or the name of another agent
    effort: str  # "" if the model cannot think
    main_model: str  # the `provider:model` that handed the task out
    escalated: bool  # another model had failed this task first
    verdict: Verdict
    cost: float | None
    cost_on_main: float | None  # of the same tokens at the main model's prices
    steps: int  # requests to the model
    seconds: float

    @property
    def judged(self) -> bool:
        """Whether it says something about the model."""
        return self.verdict in ("passed", "failed")


_FIELDS = StoredAttempt.__struct_fields__
_COLUMNS = ", ".join(_FIELDS)
_INSERT = f"INSERT INTO attempts ({_COLUMNS}) VALUES ({', '.join('?' * len(_FIELDS))})"


def add_attempt(database: Database, attempt: StoredAttempt, *, replacing: int | None = None) -> int:
    """Gives the number of its row. `replacing` is the row that stood for it while it was under way."""
    subject = Subject(attempt.model, attempt.effort, attempt.escalated)
    evidence = Evidence.of_one(passed=attempt.verdict == "passed", cost=attempt.cost)
    with database.transaction():
        database.run("DELETE FROM attempts WHERE number = ?", (replacing,))
        number = database.insert(_INSERT, astuple(attempt))
        if attempt.judged:
            for scope in (Scope(attempt.project, attempt.profile), EVERYWHERE):
                add_evidence(database, scope, subject, evidence, attempt.time)
    return number


def find_attempts(
    database: Database, *, since: float = 0, project: str | None = None, session: str | None = None
) -> list[StoredAttempt]:
    """Oldest first. Deleting a session does not remove its attempts."""
    condition, values = _where(since, project, session)
    query = f"SELECT {_COLUMNS} FROM attempts WHERE {condition} ORDER BY number"
    rows = [dict(zip(_FIELDS, row, strict=True)) for row in database.run(query, values)]
    return convert(rows, list[StoredAttempt], strict=False)  # SQLite gives 0 and 1 for a bool.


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
    database: Database, *, since: float, project: str | None = None, session: str | None = None, on_main: bool = False
) -> list[AttemptSum]:
    """SQLite adds them up, so a year's record is quick to read. `on_main` keeps only a main model's own attempts."""
    condition, values = _where(since, project, session)
    if on_main:
        condition += " AND model = main_model"
    query = (
        f"SELECT {_ALIKE}, count(*), sum(cost), sum(cost_on_main) FROM attempts WHERE {condition}"
        f" GROUP BY {_ALIKE}, cost IS NULL, cost_on_main IS NULL"
    )
    return convert(database.run(query, values), list[AttemptSum], strict=False)  # SQLite gives 0 and 1 for a bool.


def _where(since: float, project: str | None, session: str | None) -> tuple[str, list[object]]:
    filters = {"time >= ?": since, "project = ?": project, "session = ?": session}
    given = {condition: value for condition, value in filters.items() if value is not None}
    return " AND ".join(given), list(given.values())
