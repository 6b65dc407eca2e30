"""What was spent, summed for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TYPE_CHECKING

from acp_adapter.costs.ledger import Tally
from acp_adapter.messages import Spend
from acp_adapter.text import as_markdown

if TYPE_CHECKING:
    from acp_adapter.costs.results import Score
    from acp_adapter.costs.saving import Saving
    from acp_adapter.settings.settings import Settings

HEADINGS = ("Model", "Role", "Requests", "Input", "Cached", "Output", "Cost")
SCORE_HEADINGS = ("Model", "Tries", "Passed", "95% range", "Cost per try", "Cost per pass", "")


class ModelNames:
    """Gives each model one name in reports, though it may have been used by an alias and as `provider:model`."""

    def __init__(self, settings: Settings | None) -> None:
        """With no settings, as when the config is broken, every name stays as it was stored."""
        self._pairs = {alias: model.pair for alias, model in settings.file.models.items()} if settings else {}
        self._aliases: dict[str, list[str]] = {}
        for alias, pair in self._pairs.items():
            self._aliases.setdefault(pair, []).append(alias)

    def of(self, name: str, effort: str = "") -> str:
        """`name` is an alias, `provider:model` or another agent's name."""
        shown = " / ".join(self._aliases.get(self._pairs.get(name, name), [name]))
        return f"{shown} ({effort})" if effort else shown


def by_model(spending: Iterable[Spend]) -> dict[tuple[str, bool], Tally]:
    """Totals by model and whether it worked for subagents: the main agent's first, then the dearest first."""
    groups: dict[tuple[str, bool], list[Spend]] = {}
    for spend in spending:
        groups.setdefault((spend.model, spend.delegated), []).append(spend)
    totals = [(key, Tally(group)) for key, group in groups.items()]
    return dict(sorted(totals, key=lambda item: (item[0][1], -item[1].known_cost)))


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:.4f}" if 0 < cost < 1 else f"${cost:,.2f}"


def usage_rows(spending: Sequence[Spend]) -> list[tuple[str, ...]]:
    """Plain text under `HEADINGS`. The last row is the total."""
    rows = [
        (model, "subagents" if delegated else "main", *_figures(summed))
        for (model, delegated), summed in by_model(spending).items()
    ]
    return [*rows, ("Total", "", *_figures(Tally(spending)))]


def usage_notes(spending: Sequence[Spend], saving: Saving | None) -> list[str]:
    """The paragraphs that go under the table of `usage_rows`."""
    summed, notes = Tally(spending), [saving_note(saving)] if saving else []
    if summed.estimated_cost:
        notes.append(
            "A cost with ~ is an estimate, for answers that were cut off or cancelled before they reported it."
        )
    if summed.unpriced:
        notes.append(
            "A cost is unknown when its model has no `price` in the config, or its server reports no token counts."
        )
    return notes


def saving_note(saving: Saving) -> str:
    """What the subagents saved or lost, and how that was worked out."""
    outcome = f"a {'loss' if saving.saved < 0 else 'saving'} of {format_cost(abs(saving.saved))}"
    lost = f", of which {format_cost(saving.lost)} went on work that failed or was cut short" if saving.lost else ""
    sentences = [f"Estimate: subagents on other models cost {format_cost(saving.cost)}{lost}."]
    counts = {"its measured cost per task": saving.by_measured_cost, "the same tokens at its prices": saving.by_tokens}
    if bases := " and ".join(f"{basis} ({_count(tasks, 'task')})" for basis, tasks in counts.items() if tasks):
        on_main = format_cost(saving.cost_on_main)
        sentences.append(f"On the main model, what they finished would have cost {on_main}: {outcome}.")
        sentences.append(f"That is based on {bases}.")
        if saving.tokens_on_main < saving.cost_on_main:  # A swarm's small items may be far below the measured average.
            by_tokens = format_cost(saving.tokens_on_main)
            sentences.append(
                f"If these tasks were smaller than its own, go by their tokens at its prices: {by_tokens}."
            )
    else:
        sentences.append(f"That is {outcome}.")
    if saving.left_out:
        sentences.append(f"This leaves out {_count(saving.left_out, 'attempt')} with no known price.")
    return " ".join(sentences)


def score_rows(scores: Iterable[Score], names: ModelNames) -> list[tuple[str, ...]]:
    """Plain text under `SCORE_HEADINGS`."""
    return [
        (
            names.of(score.model, score.effort),
            f"{score.tries:,}",
            f"{score.pass_rate:.0%}",
            "{:.0%} to {:.0%}".format(*score.pass_rate_range),
            format_cost(score.cost_per_try),
            format_cost(score.cost_per_pass) if score.passes else "no pass",
            "loses money" if score.loses_money else "",
        )
        for score in scores
    ]


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int) -> str:
    """The first column holds names, and those after `text_columns` hold figures. An empty column is left out."""
    alignment = ["---" if column < text_columns else "--:" for column in range(len(headings))]
    escaped = [(as_markdown(name), *rest) for name, *rest in rows]
    filled = [any(column) for column in zip(headings, *escaped, strict=True)]
    return "\n".join(f"| {' | '.join(compress(row, filled))} |" for row in (headings, alignment, *escaped))


def usage_report(spending: Sequence[Spend], saving: Saving | None) -> str:
    """What `/usage` shows, as Markdown."""
    if not spending:
        return "No model has been called in this session."
    table = markdown_table(HEADINGS, usage_rows(spending), text_columns=2)
    return "\n\n".join([table, *usage_notes(spending, saving)])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _figures(summed: Tally) -> tuple[str, ...]:
    usage = summed.usage
    cached = f"{usage.cached_input:,} ({usage.cached_input / usage.sent:.0%})" if usage.cached_input else "0"
    cost = format_cost(summed.cost)
    if summed.unpriced and summed.known_cost:
        cost = f"{format_cost(summed.known_cost)} + unknown"
    if summed.estimated_cost:
        cost += f" + ~{format_cost(summed.estimated_cost)}"
    return f"{summed.requests:,}", f"{usage.sent:,}", cached, f"{usage.output:,}", cost
