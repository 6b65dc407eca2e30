"""What was spent, summed for people to read."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from acp_adapter.events import as_markdown
from acp_adapter.messages import Spend, Usage

HEADINGS = ("Model", "Role", "Requests", "Input", "Cached", "Output", "Cost")


class Total(Struct, frozen=True):
    """The sum of some spending."""

    requests: int
    usage: Usage
    known_cost: float
    unpriced: bool  # some of these requests have no known cost

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known_cost


class Saving(Struct, frozen=True):
    """The subagents' cost, beside an estimate: the same tokens at the main model's prices."""

    cost: float
    cost_on_main: float
    partial: bool  # requests that lack either price are left out

    @property
    def saved(self) -> float:
        return self.cost_on_main - self.cost


def total(spending: Sequence[Spend]) -> Total:
    return Total(
        sum(spend.requests for spend in spending),
        sum((spend.usage for spend in spending), Usage()),
        sum(spend.cost or 0.0 for spend in spending),
        any(spend.cost is None for spend in spending),
    )


def by_model(spending: Iterable[Spend]) -> dict[tuple[str, bool], Total]:
    """Totals by model and whether it worked for subagents: the main agent's first, then the dearest first."""
    groups: dict[tuple[str, bool], list[Spend]] = {}
    for spend in spending:
        groups.setdefault((spend.model, spend.delegated), []).append(spend)
    totals = [(key, total(group)) for key, group in groups.items()]
    return dict(sorted(totals, key=lambda item: (item[0][1], -item[1].known_cost)))


def saving(spending: Iterable[Spend]) -> Saving | None:
    """None if no subagent's work can be compared."""
    pairs = [(spend.cost, spend.cost_on_main) for spend in spending if spend.delegated]
    known = [(cost, on_main) for cost, on_main in pairs if cost is not None and on_main is not None]
    if not known:
        return None
    return Saving(sum(cost for cost, _ in known), sum(on_main for _, on_main in known), len(known) < len(pairs))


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
    return [*rows, ("Total", "", *_figures(total(spending)))]


def saving_note(spending: Sequence[Spend]) -> str:
    """What the subagents saved, in words. Empty if there is nothing to compare."""
    if (found := saving(spending)) is None:
        return ""
    who = "subagents with known prices" if found.partial else "subagents"
    difference = f"a saving of {format_cost(found.saved)}" if found.saved >= 0 else f"{format_cost(-found.saved)} less"
    return (
        f"Estimate: {who} cost {format_cost(found.cost)}. The same tokens at the main model's prices "
        f"would have cost {format_cost(found.cost_on_main)}: {difference}."
    )


def usage_report(spending: Sequence[Spend]) -> str:
    """The table that `/usage` shows, as Markdown."""
    if not spending:
        return "No model has been called in this session."
    rows = [(as_markdown(model), *rest) for model, *rest in usage_rows(spending)]
    alignment = ("---", "---", *["--:"] * (len(HEADINGS) - 2))
    table = "\n".join(f"| {' | '.join(row)} |" for row in (HEADINGS, alignment, *rows))
    unknown = "A cost is unknown when its model has no `price` in the config, or its server reports no token counts."
    return "\n\n".join(filter(None, (table, saving_note(spending), unknown if total(spending).unpriced else "")))


def _figures(summed: Total) -> tuple[str, ...]:
    usage = summed.usage
    cached = f"{usage.cached_input:,} ({usage.cached_input / usage.sent:.0%})" if usage.cached_input else "0"
    cost = format_cost(summed.cost)
    if summed.unpriced and summed.known_cost:
        cost = f"{format_cost(summed.known_cost)} + unknown"
    return f"{summed.requests:,}", f"{usage.sent:,}", cached, f"{usage.output:,}", cost
