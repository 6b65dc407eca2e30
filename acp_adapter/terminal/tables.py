"""Lays out the tables of cost and of results for a terminal."""

from collections.abc import Sequence

from acp_adapter.costs import report
from acp_adapter.costs.report import ModelNames
from acp_adapter.costs.results import Score
from acp_adapter.costs.saving import Saving
from acp_adapter.messages import Spend
from acp_adapter.text import escape_controls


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
