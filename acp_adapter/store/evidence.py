"""Running sums of what checks have said of each model, in which old results fade.

They are kept beside the record of attempts so that reading them takes no longer as it grows.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import astuple, replace

from acp_adapter.store.database import Database

# A result loses half its weight with each of these: so many later attempts in its scope, or so much time.
_HALF_LIFE_ATTEMPTS = 300
_HALF_LIFE_SECONDS = 60 * 24 * 3600
# A run of failures that is less likely than this shows that a model has changed, so its past counts for few tries.
_UNLIKELY, _DOUBTED_TRIES = 1e-4, 10
_LATEST_ATTEMPTS = 500
_SUMS = ("tries", "passes", "costed_tries", "cost")
_IN_SCOPE = "project = ? AND profile = ?"


class Scope(Struct, frozen=True):
    """The tasks that evidence comes from."""

    project: str
    profile: str


EVERYWHERE = Scope("", "")


class Subject(Struct, frozen=True):
    """What evidence is about: a model at an effort, either as the first to try a task or after another had failed."""

    model: str
    effort: str
    escalated: bool


class Evidence(Struct, frozen=True):
    """Weighted sums over attempts that passed or failed."""

    tries: float = 0
    passes: float = 0
    costed_tries: float = 0  # those whose cost is known
    cost: float = 0

    @classmethod
    def of_one(cls, *, passed: bool, cost: float | None) -> Evidence:
        return cls(1, passed, cost is not None, cost or 0)

    def __add__(self, other: Evidence) -> Evidence:
        costed_tries = self.costed_tries + other.costed_tries
        return Evidence(self.tries + other.tries, self.passes + other.passes, costed_tries, self.cost + other.cost)

    def __mul__(self, weight: float) -> Evidence:
        return Evidence(self.tries * weight, self.passes * weight, self.costed_tries * weight, self.cost * weight)

    def doubted(self, failures_in_a_row: int) -> Evidence:
        """The same pass rate on fewer tries, if it cannot explain the latest failures."""
        if self.tries <= _DOUBTED_TRIES or (1 - self.passes / (self.tries + 1)) ** failures_in_a_row > _UNLIKELY:
            return self
        return replace(self, tries=_DOUBTED_TRIES, passes=self.passes * _DOUBTED_TRIES / self.tries)


class Spread(Struct, frozen=True):
    """How much a model's cost varies from task to task."""

    tries: int = 0
    relative_variance: float = 0  # the variance, divided by the square of the mean

    def __add__(self, other: Spread) -> Spread:
        tries = self.tries + other.tries
        return Spread(tries, (self.tries * self.relative_variance + other.tries * other.relative_variance) / tries)


def read_spreads(database: Database, scope: Scope) -> dict[tuple[str, str], Spread]:
    """By model and effort. The sums do not hold this, so it comes from the latest attempts themselves."""
    query = (
        "SELECT model, effort, count(*), avg(cost), avg(cost * cost)"
        " FROM (SELECT * FROM attempts ORDER BY number DESC LIMIT ?)"
        f" WHERE {_IN_SCOPE} AND verdict IN ('passed', 'failed') AND cost > 0 GROUP BY model, effort"
    )
    return {
        (model, effort): Spread(tries, mean_square / mean**2 - 1)
        for model, effort, tries, mean, mean_square in database.run(query, (_LATEST_ATTEMPTS, *astuple(scope)))
    }


def read_evidence(database: Database, scope: Scope, now: float) -> dict[Subject, Evidence]:
    query = f"SELECT model, effort, escalated, time, {', '.join(_SUMS)} FROM evidence WHERE {_IN_SCOPE}"
    return {
        Subject(model, effort, bool(escalated)): Evidence(*sums) * 0.5 ** (max(0, now - then) / _HALF_LIFE_SECONDS)
        for model, effort, escalated, then, *sums in database.run(query, astuple(scope))
    }


def add_evidence(database: Database, scope: Scope, subject: Subject, new: Evidence, now: float) -> None:
    """Call this in a transaction, since another process may be adding to the same sums."""
    fade = ", ".join(f"{name} = {name} * {0.5 ** (1 / _HALF_LIFE_ATTEMPTS)}" for name in _SUMS)
    database.run(f"UPDATE evidence SET {fade} WHERE {_IN_SCOPE}", astuple(scope))
    key = (*astuple(scope), *astuple(subject))
    query = f"SELECT failures_in_a_row FROM evidence WHERE {_IN_SCOPE} AND model = ? AND effort = ? AND escalated = ?"
    failures = 0 if new.passes else 1 + sum(count for (count,) in database.run(query, key))
    total = read_evidence(database, scope, now).get(subject, Evidence()).doubted(failures) + new
    row = (*key, now, *astuple(total), failures)
    database.run(f"REPLACE INTO evidence VALUES ({', '.join('?' * len(row))})", row)
