"""Running sums of what checks have said of each model, in which old results fade.

They are kept beside the record of attempts so that reading them takes no longer as it grows.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import astuple

from acp_adapter.store.database import Database

# A result loses half its weight with each of these: so many later attempts in its scope, or so much time.
_HALF_LIFE_ATTEMPTS = 300
_HALF_LIFE_SECONDS = 60 * 24 * 3600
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
    total = read_evidence(database, scope, now).get(subject, Evidence()) + new
    row = (*astuple(scope), *astuple(subject), now, *astuple(total))
    database.run(f"REPLACE INTO evidence VALUES ({', '.join('?' * len(row))})", row)
