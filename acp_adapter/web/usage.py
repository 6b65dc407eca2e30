"""Tokens and cost by day and model."""

from contextlib import closing
from datetime import date

from msgspec.structs import asdict

from acp_adapter.config.home import ensure_home
from acp_adapter.costs.report import saving
from acp_adapter.jsontext import Json
from acp_adapter.store.database import Database
from acp_adapter.store.usage import daily_usage


def usage_over(days: int) -> Json:
    with closing(Database(ensure_home())) as database:
        rows = daily_usage(database, days)
    return {
        "today": date.today(),
        "days": days,
        "items": [{"day": day, **asdict(spend), "usage": asdict(spend.usage)} for day, spend in rows],
        "saving": saving(spend for _, spend in rows),
    }
