"""`acp-adapter usage`: what all sessions spent, and which models paid."""

from acp_adapter.costs.period import read_period
from acp_adapter.settings.source import ConfigSource
from acp_adapter.terminal.output import print_json, print_out
from acp_adapter.terminal.tables import score_table, usage_table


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
