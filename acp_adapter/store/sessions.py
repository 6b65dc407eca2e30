"""Creates, finds and changes stored sessions, and sums their spending. State and records are opaque bytes here."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.messages import Spend, Usage
from acp_adapter.store.database import Database

_COLUMNS = "number, id, cwd, title, updated, state"
_PAGE = 100
_SUMS = ("requests", "input", "cached_input", "cache_write", "output", "cost")
_SPEND_COLUMNS = f"model, delegated, priced, {', '.join(_SUMS)}"
_ADD = f"VALUES (?{', ?' * 9}) ON CONFLICT DO UPDATE SET {', '.join(f'{c} = {c} + excluded.{c}' for c in _SUMS)}"
# The values of `priced`. Each has a row of its own, so that an unknown cost, which is NULL, erases no known one.
_UNKNOWN, _KNOWN, _ESTIMATED = range(3)

Position = tuple[int, int]  # where a page of sessions ended: the last one's `updated` and `number`


class UnknownSession(Failure):
    def __init__(self, session_id: str, why: str = "does not exist; check its id") -> None:
        super().__init__(f'Session "{session_id[:100]}" {why}, or start a new one')
        self.session_id = session_id


class SessionBusy(Failure):
    """Another process is running a turn in this session."""


class StoredSession(Struct):
    """One session's row, and the way to its records and spending."""

    database: Database
    number: int
    id: str
    cwd: str
    title: str | None
    updated: int  # microseconds since the epoch
    state: bytes

    def append(self, agent: str, body: bytes) -> int:
        statement = "INSERT INTO records (session, agent, body) VALUES (?, ?, ?)"
        return self.database.insert(statement, (self.number, agent, body))

    def records(self, agent: str, after: int = 0) -> list[tuple[int, bytes]]:
        statement = "SELECT number, body FROM records WHERE session = ? AND agent = ? AND number > ? ORDER BY number"
        return self.database.run(statement, (self.number, agent, after))

    def save(self, cwd: str, state: bytes) -> None:
        if (cwd, state) != (self.cwd, self.state):
            self.database.run("UPDATE sessions SET cwd = ?, state = ? WHERE number = ?", (cwd, state, self.number))
            self.cwd, self.state = cwd, state

    def set_title(self, title: str) -> None:
        self.database.run("UPDATE sessions SET title = ? WHERE number = ?", (title, self.number))
        self.title = title

    def add_spend(self, spend: Spend) -> None:
        """Spending is kept as running totals, so that reading it takes no longer as requests pile up."""
        usage, database = spend.usage, self.database
        tokens = (usage.input, usage.cached_input, usage.cache_write, usage.output)
        priced = _UNKNOWN if spend.cost is None else _ESTIMATED if spend.estimated else _KNOWN
        row = (spend.model, spend.delegated, priced, spend.requests, *tokens, spend.cost)
        with database.transaction():
            database.run(f"INSERT INTO session_spending (session, {_SPEND_COLUMNS}) {_ADD}", (self.number, *row))
            database.run(f"INSERT INTO daily_spending (day, {_SPEND_COLUMNS}) {_ADD}", (date.today().isoformat(), *row))

    def spending(self) -> list[Spend]:
        rows = self.database.run(f"SELECT {_SPEND_COLUMNS} FROM session_spending WHERE session = ?", (self.number,))
        return [_spend(*row) for row in rows]

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other processes from working in this session, and mark it as just used."""
        if not self.database.turn_locks.try_acquire(self.number):
            raise SessionBusy("This session is running a turn in another acp-adapter process; wait for it, or fork")
        try:
            touch = "UPDATE sessions SET updated = ? WHERE number = ? RETURNING title"
            if not (rows := self.database.run(touch, (_now(), self.number))):
                raise UnknownSession(self.id)
            self.title = rows[0][0]
            yield
        finally:
            self.database.turn_locks.release(self.number)

    def fork(self, state: bytes) -> StoredSession:
        with self.database.transaction():
            copy = create(self.database, self.cwd, state, self.title)
            rows = "SELECT ?, agent, body FROM records WHERE session = ? ORDER BY number"
            self.database.run(f"INSERT INTO records (session, agent, body) {rows}", (copy.number, self.number))
        return copy

    def delete(self) -> None:
        with self.exclusive():
            self.database.run("DELETE FROM sessions WHERE number = ?", (self.number,))
        self.database.shrink()


def create(database: Database, cwd: str, state: bytes, title: str | None = None) -> StoredSession:
    statement = f"INSERT INTO sessions (id, cwd, title, updated, state) VALUES (?, ?, ?, ?, ?) RETURNING {_COLUMNS}"
    [row] = database.run(statement, (os.urandom(12).hex(), cwd, title, _now(), state))
    return StoredSession(database, *row)


def find(database: Database, session_id: str) -> StoredSession:
    if not (rows := database.run(f"SELECT {_COLUMNS} FROM sessions WHERE id = ?", (session_id,))):
        raise UnknownSession(session_id)
    return StoredSession(database, *rows[0])


def ids_starting_with(database: Database, prefix: str) -> list[str]:
    """The first few, which is enough to tell whether the prefix is unique."""
    statement = "SELECT id FROM sessions WHERE id >= ? AND id < ? ORDER BY id LIMIT 5"
    return [session_id for (session_id,) in database.run(statement, (prefix, f"{prefix}~"))]


def is_known(database: Database, session_id: str) -> bool:
    """Whether a session has this id, or names it in its state."""
    statement = "SELECT 1 FROM sessions WHERE id = ? OR instr(state, ?) LIMIT 1"
    return bool(database.run(statement, (session_id, session_id)))


def page(database: Database, cwd: str | None, after: Position | None) -> tuple[list[StoredSession], Position | None]:
    """Newest first, with the position to go on from if there are more.

    Editors open a session with each new window, so one that nobody has prompted or named is left out.
    """
    used = "(title IS NOT NULL OR EXISTS (SELECT 1 FROM records WHERE session = sessions.number))"
    in_folder = "cwd = ?" if cwd else "? IS NULL"
    rows = database.run(
        f"SELECT {_COLUMNS} FROM sessions WHERE {in_folder} AND {used} AND (updated, number) < (?, ?)"
        f" ORDER BY updated DESC, number DESC LIMIT {_PAGE + 1}",
        (cwd, *(after or (2**62, 0))),
    )
    found = [StoredSession(database, *row) for row in rows[:_PAGE]]
    return found, (found[-1].updated, found[-1].number) if len(rows) > _PAGE else None


def daily_usage(database: Database, first: date) -> list[tuple[str, Spend]]:
    """The local days from `first` on, oldest first. Deleting a session does not change them."""
    query = f"SELECT day, {_SPEND_COLUMNS} FROM daily_spending WHERE day >= ? ORDER BY day"
    return [(day, _spend(*row)) for day, *row in database.run(query, (first.isoformat(),))]


def _spend(model: str, delegated: int, priced: int, requests: int, *sums: Any) -> Spend:
    *tokens, cost = sums
    return Spend(model, bool(delegated), requests, Usage(*tokens), cost, estimated=priced == _ESTIMATED)


def _now() -> int:
    return time.time_ns() // 1000
