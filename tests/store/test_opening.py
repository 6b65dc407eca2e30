"""Opening the database never waits for the disk needlessly, and leaves it as safe as ever."""

import sqlite3
from contextlib import closing

from acp_adapter.store.database import Database


def test_only_a_log_that_is_new_is_begun_without_a_sync(tmp_path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*args, **options):
        (connection := connect(*args, **options)).set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    Database(tmp_path).close()
    assert "PRAGMA synchronous=OFF" not in statements  # A migration is synced as usual.
    (linked := tmp_path / "linked").mkdir()
    (linked / "sessions.db").symlink_to(tmp_path / "sessions.db")
    with closing(Database(tmp_path)) as first, closing(Database(tmp_path)), closing(Database(linked)):
        assert statements.count("PRAGMA synchronous=OFF") == 1
        assert (tmp_path / "sessions.db-wal").stat().st_size > 0
        assert first.run("PRAGMA synchronous") == [(1,)]
