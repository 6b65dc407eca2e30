"""The record of attempts, and the scores that are summed from it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from acp_adapter.costs.results import read_results
from acp_adapter.store.attempts import add_attempt, find_attempts
from acp_adapter.store.database import Database
from tests.harness.attempts import attempt


def test_a_database_of_format_1_keeps_its_rows_and_gains_a_shared_record(tmp_path):
    tables = ("sessions", "records", "session_spending", "daily_spending")
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as old:
        old.executescript((Path(__file__).parents[1] / "stored" / "v1.sql").read_text())
        before = [old.execute(f"SELECT * FROM {table}").fetchall() for table in tables]
    first = attempt(time=10, project="/a", session="s", escalated=True, cost=None)
    second = attempt(time=20, project="/b", verdict="failed")
    with closing(Database(tmp_path)) as one, closing(Database(tmp_path)) as other:
        add_attempt(one, first)
        add_attempt(other, second)
        assert one.run("PRAGMA user_version") == [(2,)]
        for table, rows in zip(tables, before, strict=True):
            assert [row[: len(rows[0])] for row in one.run(f"SELECT * FROM {table}")] == rows
        assert find_attempts(one) == [first, second]
        assert find_attempts(one, since=15) == find_attempts(one, project="/b") == [second]
        assert find_attempts(other, session="s") == [first]


def test_scores_count_only_what_a_check_judged_and_charge_failures_to_the_passes(tmp_path):
    judged = [attempt(cost=1)] * 7 + [attempt(cost=None)] + [attempt(verdict="failed", cost=5.5)] * 2
    unjudged = [attempt(verdict=verdict, cost=99) for verdict in ("unchecked", "unfinished", "inconclusive")]
    with closing(Database(tmp_path)) as database:
        for each in (attempt(effort="low", verdict="failed"), *judged, *unjudged):
            add_attempt(database, each)
        usual, never = read_results(database).scores
    assert (usual.tries, usual.passes, usual.cost_per_try, usual.cost_per_pass) == (10, 8, 2, 2.5)
    assert usual.pass_rate_range == pytest.approx((0.490, 0.943), abs=0.001)
    assert (never.effort, never.cost_per_pass, never.loses_money) == ("low", None, True)
    assert never.pass_rate_range == pytest.approx((0, 0.793), abs=0.001)
