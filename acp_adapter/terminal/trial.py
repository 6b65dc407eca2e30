"""`acp-adapter trial`: says what it will run and asks, shows the trial's progress, and prints the results."""

import signal
import sys
from contextlib import closing
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import asdict

from acp_adapter.config.home import ensure_home, journal_folder
from acp_adapter.costs.period import score_as_json
from acp_adapter.costs.report import ModelNames, format_cost
from acp_adapter.costs.results import Score, read_results
from acp_adapter.errors import Failure
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store.database import Database
from acp_adapter.terminal.output import exit_code, print_err, print_json, print_out
from acp_adapter.terminal.run_host import TerminalHost
from acp_adapter.terminal.usage import score_table
from acp_adapter.trial.plan import TrialOptions, TrialPlan, make_plan
from acp_adapter.trial.run import Trial, Try
from acp_adapter.workspace.machine import Machine
from acp_adapter.workspace.sandbox.engine import Engine

_WHY_UNFINISHED = {
    "cancelled": "The trial was stopped.",
    "over_budget": "The trial reached its --budget. A try that it cut short starts over, and so may need a larger one.",
    "incomplete": "Some tries ended with no verdict.",
}


class _Result(Struct):
    status: str = "cancelled"
    error: str | None = None
    cost_usd: float = 0.0
    tries: list[Try] = []
    scores: list[Score] = []


def main(source: ConfigSource, options: TrialOptions, *, ask: bool, as_json: bool) -> int:
    result = _Result()
    try:
        plan = anyio.run(make_plan, source.current(), Path.cwd().resolve(), options)
        machine = Machine(journal_folder())
        print_err(_describe(plan, ModelNames(plan.settings), machine.sandbox))
        if ask and not _agreed():
            raise Failure("Nothing was run. In a script, --yes agrees in advance.")
        with closing(machine), closing(Database(ensure_home())) as database:
            trial = Trial(plan, database, machine, print_err)
            anyio.run(_run_until_signal, trial, source, result)
            result.cost_usd, result.tries = trial.spent, trial.tries
            result.scores = read_results(database, project=str(plan.repository.top)).scores
    except Failure as failure:
        result.status, result.error = "failed", str(failure)
    (_print_json if as_json else _print_text)(result, ModelNames(source.last_parsed))
    if why := _WHY_UNFINISHED.get(result.status):
        print_err(f"{why} Run the same command again to go on; the verdicts so far are kept.")
    if result.error:
        print_err(f"acp-adapter: {result.error}")
    return exit_code(result.status)


def _agreed() -> bool:
    """The question goes to stderr, since stdout may be kept for the JSON."""
    print_err("Go on? [y/N]", end=" ")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


async def _run_until_signal(trial: Trial, source: ConfigSource, result: _Result) -> None:
    async def run() -> None:
        try:
            result.status = await trial.run(source, TerminalHost())
        except (Failure, OSError) as failure:
            result.status, result.error = "failed", str(failure)
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            await anext(signals)
            tasks.cancel_scope.cancel()


def _print_json(result: _Result, names: ModelNames) -> None:
    print_json(asdict(result) | {"scores": [score_as_json(score, names) for score in result.scores]})


def _print_text(result: _Result, names: ModelNames) -> None:
    if result.tries and result.scores:
        print_out(f"\nChecked tasks in this project\n\n{score_table(result.scores, names)}")
    if result.cost_usd:
        print_err(f"\nThis run spent {format_cost(result.cost_usd)}.")


def _describe(plan: TrialPlan, names: ModelNames, sandbox: Engine) -> str:
    options, setup = plan.options, plan.settings.file.subagent.worktree_setup
    found = len(plan.candidates)
    lines = [
        f"A trial on the history of {plan.repository.top}, in throwaway copies",
        f"  Tasks:   up to {options.commits}, from commits that changed source and tests ({found} found)",
        f"  Check:   {options.verify}",
        "           It runs twice to see if a commit is usable, and up to twice for each model.",
        *([f"  Setup:   {setup}, in each copy and never sandboxed"] if setup else []),
        f"  Models:  {', '.join(names.of(*model.identity) for model in plan.models)}",
        f"  Budget:  at most {format_cost(options.budget)}",
        f"  Safety:  {_safety(sandbox)}",
    ]
    return "\n".join([*lines, *plan.warnings])


def _safety(sandbox: Engine) -> str:
    if sandbox.works:
        return "The check and the models' commands run unasked in a sandbox, with no network, on a copy of this tree."
    return (
        "There is no sandbox. The check and every command that a model chooses run unasked, with your rights and "
        "network. One that seeks out your files could change them, or find the answer there. If this tree changes "
        f"while a model works, the trial stops and says where, so do not edit it meanwhile. {sandbox.problem}"
    )
