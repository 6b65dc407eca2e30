"""`acp-adapter usage`: what all sessions spent, and which models paid. `run` and `trial` print its tables too."""

from collections.abc import Sequence

from acp_adapter.costs import report
from acp_adapter.costs.period import read_period
from acp_adapter.costs.report import ModelNames
from acp_adapter.costs.results import Score
from acp_adapter.costs.saving import Saving
from acp_adapter.messages import Spend
from acp_adapter.settings.source import ConfigSource
from acp_adapter.terminal.output import print_json, print_out
from acp_adapter.text import escape_controls


def main(source: ConfigSource, days: int, as_json: bool) -> int:
    period = read_period(source, days)
    if as_json:
        print_json(period.as_json())
        return 0
    print_out(f"All sessions, {'today' if days == 1 else f'over the last {days} days'}\n")
    spending = [spend for _, spend in period.spending]
    print_out(usage_table(spending, period.results.saving) if spending else "No model was called.")
    if scores := period.results.scores:
        print_out(f"\nChecked tasks\n\n{score_table(scores, period.names)}")
    else:
        print_out("\nNo task was checked. `acp-adapter trial` measures the pool on a project's own history.")
    return 0


def usage_table(spending: Sequence[Spend], saving: Saving | None) -> str:
    table = _aligned([report.HEADINGS, *report.usage_rows(spending)], text_columns=2)
    return "\n".join([table, *report.usage_notes(spending, saving)])


def score_table(scores: Sequence[Score], names: ModelNames) -> str:
    return _aligned([report.SCORE_HEADINGS, *report.score_rows(scores, names)], text_columns=1)


def _aligned(rows: Sequence[Sequence[str]], *, text_columns: int) -> str:
    """The columns after `text_columns` hold figures, which line up on the right."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(escape_controls, column))
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if index < text_columns else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
