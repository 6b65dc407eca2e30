"""`acp-adapter trial`: says what it will run and asks, shows the trial's progress, and prints the results."""

import signal
import sys
from contextlib import closing
from pathlib import Path

import anyio
from msgspec.structs import asdict

from acp_adapter.config.home import ensure_home
from acp_adapter.costs.names import ModelNames
from acp_adapter.costs.period import score_as_json
from acp_adapter.costs.report import format_cost
from acp_adapter.costs.results import read_results
from acp_adapter.errors import Failure
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store.database import Database
from acp_adapter.terminal.output import print_err, print_json, print_out
from acp_adapter.terminal.run_host import TerminalHost
from acp_adapter.terminal.tables import score_table
from acp_adapter.trial.plan import Plan, Request, make_plan
from acp_adapter.trial.run import Trial
from acp_adapter.workspace.sandbox.engine import engine

_WHY_UNFINISHED = {
    "cancelled": "The trial was stopped.",
    "over_budget": "The trial reached its --budget.",
    "incomplete": "Some tries ended with no verdict.",
}


def main(source: ConfigSource, request: Request, *, ask: bool, as_json: bool) -> int:
    plan = anyio.run(make_plan, source.current(), Path.cwd().resolve(), request)
    names = ModelNames(plan.settings)
    print_err(_describe(plan, names))
    if ask:
        print_err("Go on? [y/N]", end=" ")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("Nothing was run. In a script, --yes agrees in advance.")
    with closing(Database(ensure_home())) as database:
        trial = Trial(plan, database, print_err)
        status, error = anyio.run(_run_until_signal, trial, source)
        scores = read_results(database, project=str(plan.repository.top)).scores
    if as_json:
        results = {"tries": list(map(asdict, trial.tries)), "scores": [score_as_json(each, names) for each in scores]}
        print_json({"status": status, "error": error, "cost_usd": trial.spent} | results)
    else:
        if trial.tries and scores:
            print_out(f"\nChecked tasks in this project\n\n{score_table(scores, names)}")
        print_err(f"\nThis run spent {format_cost(trial.spent)}.")
    if status in _WHY_UNFINISHED:
        print_err(f"{_WHY_UNFINISHED[status]} Run the same command again to go on; the verdicts so far are kept.")
    if error:
        print_err(f"acp-adapter: {error}")
    return {"completed": 0, "cancelled": 130}.get(status, 1)


async def _run_until_signal(trial: Trial, source: ConfigSource) -> tuple[str, str | None]:
    """The trial's status, and its error if it failed."""
    outcome: tuple[str, str | None] = "cancelled", None

    async def run() -> None:
        nonlocal outcome
        try:
            outcome = await trial.run(source, TerminalHost()), None
        except (Failure, OSError) as failure:
            outcome = "failed", str(failure)
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            await anext(signals)
            tasks.cancel_scope.cancel()
    return outcome


def _describe(plan: Plan, names: ModelNames) -> str:
    request, setup = plan.request, plan.settings.file.subagent.worktree_setup
    lines = [
        f"A trial on the history of {plan.repository.top}, in throwaway copies",
        f"  Tasks:   up to {request.commits}, from {len(plan.candidates)} commits that changed both source and tests",
        f"  Check:   {request.verify}",
        "           It runs twice to see if a commit is usable, and up to twice for each model.",
        *([f"  Setup:   {setup}, in each copy and never sandboxed"] if setup else []),
        f"  Models:  {', '.join(names.of(*model.identity) for model in plan.models)}",
        f"  Budget:  {format_cost(request.budget)}. No request starts once that is spent; one under way may pass it.",
        f"  Safety:  {_safety()}",
    ]
    return "\n".join([*lines, *plan.warnings])


def _safety() -> str:
    if engine().works:
        return "The check and the models' commands run unasked in a sandbox, with no network, on a copy of this tree."
    return (
        "There is no sandbox. The check and every command that a model chooses run unasked, with your rights and "
        "network. One could change your files or find the answer in them, and a test that finds its own way to "
        f"them is no test of the model. {engine().problem}"
    )
