"""What all sessions spent and achieved over the last few days, for `acp-adapter usage` and the page."""

from contextlib import closing, suppress
from datetime import date, datetime, time, timedelta

from msgspec import Struct
from msgspec.structs import asdict, replace

from acp_adapter.config.home import ensure_home
from acp_adapter.costs.report import ModelNames, saving_note
from acp_adapter.costs.results import Results, Score, read_results
from acp_adapter.costs.saving import Saving
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.messages import Spend
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store.database import Database
from acp_adapter.store.sessions import daily_usage


class Period(Struct, frozen=True):
    """The spending and the results of some days that end today."""

    days: int
    spending: list[tuple[str, Spend]]  # by day, with each model under its one name
    results: Results
    names: ModelNames

    def as_json(self) -> Json:
        items = [
            {"day": day, "model": spend.model, "delegated": spend.delegated, "requests": spend.requests}
            | {"usage": asdict(spend.usage), "cost": spend.cost, "estimated": spend.estimated}
            for day, spend in self.spending
        ]
        return {
            "today": date.today(),
            "days": self.days,
            "items": items,
            "scores": [score_as_json(score, self.names) for score in self.results.scores],
            "saving": _saving_as_json(self.results.saving) if self.results.saving else None,
        }


def read_period(source: ConfigSource, days: int) -> Period:
    """Today and the local days before it. This works with a broken config too."""
    with suppress(Failure):
        source.current()
    names, first = ModelNames(source.last_parsed), date.today() - timedelta(days=days - 1)
    with closing(Database(ensure_home())) as database:
        spending = [(day, replace(spend, model=names.of(spend.model))) for day, spend in daily_usage(database, first)]
        return Period(
            days, spending, read_results(database, since=datetime.combine(first, time.min).timestamp()), names
        )


def score_as_json(score: Score, names: ModelNames) -> Json:
    rates = {"pass_rate": score.pass_rate, "pass_rate_range": score.pass_rate_range}
    return {"name": names.of(score.model, score.effort), **asdict(score), **rates, "cost_per_pass": score.cost_per_pass}


def _saving_as_json(saving: Saving) -> Json:
    return asdict(saving) | {"saved": saving.saved, "partial": bool(saving.left_out), "note": saving_note(saving)}
