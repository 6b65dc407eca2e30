"""Carries out a trial's plan: it finds the commits that make fair tasks, and gives each to every model."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext
from typing import Literal

from msgspec import Struct

from acp_adapter.config.home import home
from acp_adapter.costs.report import format_cost
from acp_adapter.costs.results import RECENT_DAYS
from acp_adapter.errors import Failure
from acp_adapter.gateway.gateway import Gateway
from acp_adapter.host import Host
from acp_adapter.jsontext import dumps
from acp_adapter.pool.choose import ModelSelection
from acp_adapter.sessions.setup import State
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store import sessions
from acp_adapter.store.attempts import StoredAttempt, Verdict, find_attempts
from acp_adapter.store.database import Database
from acp_adapter.tasks import task_group
from acp_adapter.text import list_names
from acp_adapter.trial.commits import Commit
from acp_adapter.trial.copy import open_copy
from acp_adapter.trial.lock import folder_prefix, only_trial
from acp_adapter.trial.plan import TrialPlan
from acp_adapter.trial.watch import watch_tree
from acp_adapter.trial.workers import TimedCheck, Workers
from acp_adapter.workspace.machine import Machine

_PROMPT = """\
Make this change to the project:

{message}

Its tests are already in place: {tests}. They and the build and test settings are put back before the check, so \
change the source, not them. So far, the check {report}"""
_NO_TASK_ADVICE = (
    "If it always passes, give --verify a command that runs the tests of those commits. If it never does, a copy may "
    "lack ignored files or the network: subagent.worktree_setup in the config can supply what it needs."
)


class Try(Struct, frozen=True):
    """One model's result on one commit."""

    commit: str
    model: str
    verdict: Verdict
    cost_usd: float | None
    earlier: bool  # An earlier run of this trial got the result, so this one paid nothing for it.


class _BudgetUsedUp(Exception):
    """The budget ran out before every try had its verdict."""


class Trial:
    """One run of a plan. Each verdict is recorded as it comes, so another run goes on where this one stopped."""

    def __init__(self, plan: TrialPlan, database: Database, machine: Machine, progress: Callable[[str], None]) -> None:
        self.tries: list[Try] = []
        self.spent = 0.0
        self._plan, self._database, self._machine, self._progress = plan, database, machine, progress

    async def run(self, source: ConfigSource, host: Host) -> Literal["completed", "incomplete", "over_budget"]:
        """Raises `Failure` if no commit makes a task, or if the user's tree changes while a model works."""
        with only_trial(self._plan.repository.top), self._session() as stored:
            async with aclosing(Gateway()) as gateway, task_group() as tasks:
                workers = Workers(self._plan, source, stored, gateway, self._machine, host, tasks)
                try:
                    await self._try_commits(workers)
                except _BudgetUsedUp:
                    return "over_budget"
                finally:
                    self.spent = workers.budget.tally.spent
                    tasks.cancel_scope.cancel()
        return "incomplete" if any(each.verdict == "inconclusive" for each in self.tries) else "completed"

    @contextmanager
    def _session(self) -> Iterator[sessions.StoredSession]:
        """Spending and logs need a session. It is deleted afterwards, while the daily totals and the record stay."""
        folder = str(home() / folder_prefix(self._plan.repository.top))
        for killed in sessions.page(self._database, folder, None)[0]:
            killed.delete()
        stored = sessions.create(self._database, folder, dumps(State(self._plan.main.id, "default")), "Trial")
        try:
            yield stored
        finally:
            stored.delete()

    async def _try_commits(self, workers: Workers) -> None:
        """Give each fair commit to every model that has no verdict on it yet.

        A model whose try was cut short in an earlier run goes last. Otherwise one that never ends its work would use
        up the budget of every run.
        """
        plan, tasks, last_report = self._plan, 0, ""
        cut_short = [model for model in plan.models if any(self._was_cut(each, model) for each in plan.candidates)]
        postponed: list[tuple[Commit, ModelSelection, TimedCheck]] = []
        for commit in plan.candidates:
            self._progress(f"\n[{tasks + 1}/{plan.options.commits}] {commit.title}")
            if pending := [model for model in plan.models if not self._take_earlier_result(commit, model)]:
                _stop_if_used_up(workers)
                check, objection = await self._qualify(workers, commit)
                if objection:
                    self._progress(f"Skipped: {objection}.")
                    last_report = check.result.report
                    continue
                for model in pending:
                    if model in cut_short:
                        postponed.append((commit, model, check))
                    else:
                        await self._try_model(workers, commit, model, check)
            if (tasks := tasks + 1) == plan.options.commits:
                break
        if not tasks:
            raise Failure(
                "No commit has a check that passes with its source change and fails without it, "
                f"so no model was called. {_NO_TASK_ADVICE} The last time, the check {last_report}"
            )
        for commit, model, check in postponed:
            self._progress(f"\n[{model.target.name}] {commit.title}")
            await self._try_model(workers, commit, model, check)
        if tasks < plan.options.commits:
            self._progress(f"\nOnly {tasks} of the {plan.options.commits} tasks could be made from recent commits.")

    async def _qualify(self, workers: Workers, commit: Commit) -> tuple[TimedCheck, str]:
        """The check's last result, and why the commit is no fair task, if it is not.

        A check that tests anything but the copy gives the same verdict both times, and so never qualifies.
        """
        limit = None
        for solved, expected in ((True, "passed"), (False, "failed")):
            state = f"{'with' if solved else 'without'} its source change"
            async with open_copy(self._plan.repository, commit, solved=solved) as copy:
                check = await workers.check(copy, f"Check {state}", limit)
            if check.result.verdict != expected:
                return check, f"{state}, the check {check.result.verdict}"
            limit = check.limit  # The commit may be the fix for an endless loop.
        return check, ""

    async def _try_model(self, workers: Workers, commit: Commit, model: ModelSelection, failure: TimedCheck) -> None:
        _stop_if_used_up(workers)
        tests = list_names(each.name for each in commit.tests if each.after)
        prompt = _PROMPT.format(message=commit.message, tests=tests, report=failure.result.report)
        repository, name = self._plan.repository, model.target.name
        watch = nullcontext() if self._machine.sandbox.works else watch_tree(repository.top, name, self._progress)
        async with open_copy(repository, commit, solved=False) as copy, watch:
            member = await workers.solve(copy, model, self._task_id(commit), commit.id[:7], prompt, failure.limit)
        judged = self._judged(commit, model)
        verdict: Verdict = judged.verdict if judged else "inconclusive"
        if member.account.requests or not workers.budget.used_up:
            self._add(Try(commit.id, name, verdict, member.account.cost, earlier=False))
        if not judged:
            _stop_if_used_up(workers)

    def _take_earlier_result(self, commit: Commit, model: ModelSelection) -> bool:
        if judged := self._judged(commit, model):
            self._add(Try(commit.id, model.target.name, judged.verdict, judged.cost, earlier=True))
        return bool(judged)

    def _add(self, result: Try) -> None:
        self.tries.append(result)
        when = ", in an earlier run" if result.earlier else ""
        self._progress(f"{result.model}: {result.verdict}, cost {format_cost(result.cost_usd)}{when}")

    def _judged(self, commit: Commit, model: ModelSelection) -> StoredAttempt | None:
        return next((each for each in self._attempts(commit, model) if each.judged), None)

    def _was_cut(self, commit: Commit, model: ModelSelection) -> bool:
        attempts = self._attempts(commit, model)
        return any(each.steps for each in attempts) and not any(each.judged for each in attempts)

    def _attempts(self, commit: Commit, model: ModelSelection) -> list[StoredAttempt]:
        since, project = time.time() - RECENT_DAYS * 86_400, str(self._plan.repository.top)
        attempts, task = find_attempts(self._database, since=since, project=project, session=""), self._task_id(commit)
        return [each for each in attempts if each.task.startswith(task) and (each.model, each.effort) == model.identity]

    def _task_id(self, commit: Commit) -> str:
        """The same for the same commit and check, in any run."""
        plan = self._plan
        return "trial-" + hashlib.sha256(os.fsencode(f"{commit.id} {plan.cwd} {plan.options.verify}")).hexdigest()[:16]


def _stop_if_used_up(workers: Workers) -> None:
    if workers.budget.used_up:
        raise _BudgetUsedUp
