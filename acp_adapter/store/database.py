"""The SQLite file that all adapter processes of one home share."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from acp_adapter.errors import Failure
from acp_adapter.locks import NumberedLocks, locked

_SPEND_COLUMNS = """
    model TEXT NOT NULL, delegated INTEGER NOT NULL, priced INTEGER NOT NULL, requests INTEGER NOT NULL,
    input INTEGER NOT NULL, cached_input INTEGER NOT NULL, cache_write INTEGER NOT NULL, output INTEGER NOT NULL,
    cost REAL, cost_on_main REAL"""

# Each script takes the schema up one version. A released one never changes.
_MIGRATIONS = (
    f"""
    CREATE TABLE sessions (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, cwd TEXT NOT NULL, title TEXT,
        updated INTEGER NOT NULL, state BLOB NOT NULL);
    CREATE INDEX sessions_by_time ON sessions (updated);
    CREATE INDEX sessions_by_folder ON sessions (cwd, updated);
    CREATE TABLE records (
        number INTEGER PRIMARY KEY, session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        agent TEXT NOT NULL, body BLOB NOT NULL);
    CREATE INDEX records_by_agent ON records (session, agent);
    CREATE TABLE session_spending (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE, {_SPEND_COLUMNS},
        PRIMARY KEY (session, model, delegated, priced)) WITHOUT ROWID;
    CREATE TABLE daily_spending (
        day TEXT NOT NULL, {_SPEND_COLUMNS},
        PRIMARY KEY (day, model, delegated, priced)) WITHOUT ROWID;
    """,
    """
    -- Format 2 also has new types of record, which older releases cannot read.
    CREATE TABLE attempts (
        number INTEGER PRIMARY KEY, time REAL NOT NULL, project TEXT NOT NULL, session TEXT NOT NULL,
        task TEXT NOT NULL, profile TEXT NOT NULL, model TEXT NOT NULL, effort TEXT NOT NULL, main_model TEXT NOT NULL,
        escalated INTEGER NOT NULL, verdict TEXT NOT NULL, cost REAL, cost_on_main REAL, steps INTEGER NOT NULL,
        seconds REAL NOT NULL);
    CREATE INDEX attempts_by_session ON attempts (session);
    CREATE TABLE evidence (
        project TEXT NOT NULL, profile TEXT NOT NULL, model TEXT NOT NULL, effort TEXT NOT NULL,
        escalated INTEGER NOT NULL, time REAL NOT NULL, tries REAL NOT NULL, passes REAL NOT NULL,
        costed_tries REAL NOT NULL, cost REAL NOT NULL, failures_in_a_row INTEGER NOT NULL,
        PRIMARY KEY (project, profile, model, effort, escalated)) WITHOUT ROWID;
    """,
)
_ADVICE = {
    sqlite3.SQLITE_NOTADB: "move it aside to start afresh",
    sqlite3.SQLITE_CORRUPT: "move it aside to start afresh",
    sqlite3.SQLITE_BUSY: "another program holds it, so close that or try again",
}


class StoreError(Failure):
    """The database cannot be used. The message says why, and what to do."""


class Database:
    """One connection. Opening it creates the file, or migrates it to the current format."""

    def __init__(self, home: Path) -> None:
        self.path = home / "sessions.db"
        try:
            # Two processes that switch a new file to WAL at once fail, whatever the busy timeout.
            with locked(home / "sessions.init.lock"):
                self._connect()
            self.turn_locks = NumberedLocks(home / "sessions.turn.lock")
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def close(self) -> None:
        self._connection.close()
        self.turn_locks.close()

    def run(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Outside a transaction, a statement that writes is committed before this returns."""
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def insert(self, statement: str, parameters: Sequence[Any]) -> int:
        """Like `run`, and gives the new row's number. `RETURNING` would cost a temporary table each time."""
        try:
            return self._connection.execute(statement, parameters).lastrowid or 0
        except sqlite3.Error as error:
            raise self._explain(error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            self._connection.rollback()

    def shrink(self) -> None:
        """Give the space of deleted rows back to the disk, and clear their text from the write-ahead log."""
        with suppress(sqlite3.Error):  # On a full disk the space stays in the file, for new rows.
            if self.run("PRAGMA auto_vacuum") == [(0,)]:  # Format 1 was created without it, so it is rewritten once.
                self._connection.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
            self._connection.executescript("PRAGMA incremental_vacuum")
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def _connect(self) -> None:
        if not self.path.exists():
            self.path.touch(0o600)
        self._connection = sqlite3.connect(self.path, timeout=10, isolation_level=None, check_same_thread=False)
        [(version,)] = self.run("PRAGMA user_version")
        if version > len(_MIGRATIONS):
            self._connection.close()
            raise StoreError(f"{self.path} was written by a newer acp-adapter; upgrade acp-adapter to open it")
        if not version:  # This lets a new file shrink. Later it takes a VACUUM.
            self.run("PRAGMA auto_vacuum=INCREMENTAL")
        # In WAL mode a commit survives the process's death without waiting for the disk.
        self._connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA journal_mode=WAL")
        self._connection.executescript("PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON")
        for reached, script in enumerate(_MIGRATIONS[version:], start=version + 1):
            self._connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version={reached}; COMMIT")

    def _explain(self, error: Exception) -> StoreError:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        advice = _ADVICE.get(primary_code, "check its disk's free space and its permissions")
        return StoreError(f"The session database {self.path} cannot be used ({error}); {advice}")
