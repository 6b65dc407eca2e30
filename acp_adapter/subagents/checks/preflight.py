"""Finds out whether a check can start, before any model is paid for work that could never pass it."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import anyio

from acp_adapter.errors import Failure
from acp_adapter.permissions.shell_line import plain_commands
from acp_adapter.subagents.checks.absence import Absence
from acp_adapter.subagents.checks.command import CheckResult, missing_paths, result_of, run_allowed, words_of
from acp_adapter.tools.base import ToolContext
from acp_adapter.tools.shell import run_command

SETUP_ADVICE = (
    "Correct verify, or install what it needs. A worktree can lack ignored files such as .venv and node_modules, "
    "which the user can supply with subagent.worktree_setup in the config."
)
_SECONDS = 3  # A check that still runs by then has started, and is stopped.
_NOT_FOUND = re.compile(r"^.*(?:No such file|not found|Permission denied|Cannot find).*$", re.MULTILINE)


class Preflight:
    """Tries the checks of one call's subagents, until one of them has started."""

    def __init__(self, tasks: Sequence[str], user_cwd: Path) -> None:
        self.is_swarm = len(tasks) > 1
        self._tasks = tasks
        self._user_cwd = user_cwd
        self._problems: dict[str, str] = {}  # by check; empty for one that starts
        self._lock = anyio.Lock()

    def raise_if_failed(self, line: str) -> None:
        if self._problems.get(line):
            raise Failure("It was not started, since the check could not start (see subagent.worktree_setup).")

    async def try_once(
        self, line: str, context: ToolContext, undoing: AbstractAsyncContextManager[object], *, may_run: bool
    ) -> None:
        """Raises `Failure` if the check cannot start. Unless it `may_run`, its program is only looked up.

        The run takes place inside `undoing`, which clears away what it makes.
        """
        async with self._lock:
            self.raise_if_failed(line)
            if all(self._problems.values()):  # With an item in the check, each member has a line of its own.
                async with undoing:
                    result = await (_run_briefly if may_run else _look_up)(line, context)
                self._problems[line] = self._problem(line, result, context.workspace.cwd) if result else ""
        if problem := self._problems.get(line):
            raise Failure(f"No model was called, since the check could not start. {problem}\n{SETUP_ADVICE}")

    def lacks_requested_script(self, line: str, result: CheckResult) -> bool:
        """Whether the check missed a script that a task names, which the subagent may be meant to write."""
        scripts = (os.path.basename(word) for word in _not_found(line, result))
        return any(script in task for script in scripts if "." in script for task in self._tasks)

    def may_be_requested(self, absence: Absence) -> bool:
        """Whether a model may be meant to supply what the check lacked."""
        return not absence.certain or absence.is_named_in(self._tasks)

    def _problem(self, line: str, result: CheckResult, cwd: Path) -> str:
        if result.verdict == "passed":
            return ""
        left_out = set(missing_paths(line, here=cwd, there=self._user_cwd)) & _not_found(line, result)
        hopeless = result.verdict == "could not start" and not self.lacks_requested_script(line, result)
        return result.report if left_out or hopeless else ""


def _not_found(line: str, result: CheckResult) -> set[str]:
    """The words of the line that an error about a missing file names."""
    output = result.report.removeprefix(f"`{line}`")
    return set(words_of(line)) & set(words_of("\n".join(_NOT_FOUND.findall(output))))


async def _run_briefly(line: str, context: ToolContext) -> CheckResult | None:
    finished = await run_allowed(line, _SECONDS, context)
    return None if finished.timed_out else result_of(line, finished, context)


async def _look_up(line: str, context: ToolContext) -> CheckResult | None:
    """Only the first program is looked up, since what it does may decide where the others are found."""
    if not (commands := plain_commands(line)):
        return None
    program = shlex.quote(os.path.expanduser(commands[0][0]))
    look_up = f"command -v -- {program} || {{ echo {program}: not found; exit 127; }}"
    return result_of(line, await run_command(look_up, _SECONDS, context), context)
