"""Running totals of tokens and cost, so that reading them takes no longer as requests pile up."""

from datetime import date
from typing import Any

from acp_adapter.messages import Spend, Usage
from acp_adapter.store.database import Database

_SUMS = ("requests", "input", "cached_input", "cache_write", "output", "cost")
_COLUMNS = f"model, delegated, priced, {', '.join(_SUMS)}"
_ADD = f"VALUES (?{', ?' * 9}) ON CONFLICT DO UPDATE SET {', '.join(f'{c} = {c} + excluded.{c}' for c in _SUMS)}"
# The values of `priced`. Each has a row of its own, so that an unknown cost, which is NULL, erases no known one.
_UNKNOWN, _KNOWN, _ESTIMATED = range(3)


def add_spend(database: Database, session: int, spend: Spend) -> None:
    usage = spend.usage
    tokens = (usage.input, usage.cached_input, usage.cache_write, usage.output)
    priced = _UNKNOWN if spend.cost is None else _ESTIMATED if spend.estimated else _KNOWN
    row = (spend.model, spend.delegated, priced, spend.requests, *tokens, spend.cost)
    with database.transaction():
        database.run(f"INSERT INTO session_spending (session, {_COLUMNS}) {_ADD}", (session, *row))
        database.run(f"INSERT INTO daily_spending (day, {_COLUMNS}) {_ADD}", (date.today().isoformat(), *row))


def session_spending(database: Database, session: int) -> list[Spend]:
    rows = database.run(f"SELECT {_COLUMNS} FROM session_spending WHERE session = ?", (session,))
    return [_spend(*row) for row in rows]


def daily_usage(database: Database, first: date) -> list[tuple[str, Spend]]:
    """The local days from `first` on, oldest first. Deleting a session does not change them."""
    query = f"SELECT day, {_COLUMNS} FROM daily_spending WHERE day >= ? ORDER BY day"
    return [(day, _spend(*row)) for day, *row in database.run(query, (first.isoformat(),))]


def _spend(model: str, delegated: int, priced: int, requests: int, *sums: Any) -> Spend:
    *tokens, cost = sums
    return Spend(model, bool(delegated), requests, Usage(*tokens), cost, estimated=priced == _ESTIMATED)
