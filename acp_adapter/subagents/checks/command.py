"""Runs a check once and gives its verdict."""

import os
import re
from pathlib import Path
from typing import Literal

from msgspec import Struct

from acp_adapter.agent.calls import CallLog
from acp_adapter.events import Card, Verbatim
from acp_adapter.patterns import lazy_pattern
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.subagents.checks.absence import Absence, find_absence
from acp_adapter.subagents.checks.pipelines import strict_pipelines
from acp_adapter.tools.base import Action, Outcome, ToolContext
from acp_adapter.tools.output import clip
from acp_adapter.tools.shell import CommandResult, run_command

CheckVerdict = Literal["passed", "failed", "could not start"]

_OUTPUT_LIMIT = 6000
_CANNOT_START = (126, 127)  # the shell's "not executable" and "not found"
# `python -m` and `uv run` report a missing tool with an exit code that a failing test also has.
_MISSING_TOOL = lazy_pattern(
    r"\S+: No module named (pytest|mypy|ruff|tox|nox|coverage)$|error: Failed to spawn: ", re.MULTILINE
)
_WORD = lazy_pattern(r"[\w~$/.{}@+-]+")


class CheckResult(Struct, frozen=True):
    """How one run of a check ended."""

    verdict: CheckVerdict
    report: str  # the command, the verdict and the end of the output, for a model to read
    absence: Absence | None = None  # set if the output says that the check itself is missing


async def run_check(
    line: str, calls: CallLog, context: ToolContext, name: str = "Verify", *, confinable: bool = True
) -> CheckResult:
    """Run `line` as a tool call of the subagent, with a card of its own."""
    title, results = f"{name}: {line}", []

    async def run() -> Outcome:
        if context.before_check:
            await context.before_check()
        finished = await run_allowed(line, context.check_seconds, context, confinable=confinable)
        results.append(result := result_of(line, finished, context))
        card = Card(title, "execute", (Verbatim(result.report.partition(f"`{line}` ")[2]),))
        return Outcome(content=result.report, card=card, failed=result.verdict != "passed")

    outcome = await calls.run_action(name, Action(Card(title, "execute"), run), context)
    return results[0] if results else CheckResult("could not start", f"`{line}` could not start: {outcome.content}")


def check_request(line: str) -> AccessRequest:
    """What a check needs permission for. Most checks write files, so a read-only sandbox would not do."""
    return AccessRequest("Bash", "command", line, ("workspace",))


async def run_allowed(line: str, seconds: float, context: ToolContext, *, confinable: bool = True) -> CommandResult:
    """The user allowed the line at the spawn. Raises `Failure` if a rule or the mode has come to forbid it since."""
    request = check_request(line) if confinable else AccessRequest("Bash", "command", line)
    context.permissions.raise_if_denied([request], context)
    confinement = context.permissions.confinement(request, context)
    # Python trusts cached bytecode if the source has the same size and second, and trials can be that quick.
    return await run_command(
        f"export PYTHONDONTWRITEBYTECODE=1; {strict_pipelines(line)}", seconds, context, confinement=confinement
    )


def result_of(line: str, finished: CommandResult, context: ToolContext) -> CheckResult:
    verdict: CheckVerdict = "passed" if finished.exit_code == 0 else "failed"
    if finished.exit_code in _CANNOT_START or (finished.exit_code and _MISSING_TOOL.match(finished.output)):
        verdict = "could not start"
    ending = f"timed out after {context.check_seconds} s" if finished.timed_out else f"exit code {finished.exit_code}"
    output = clip(finished.output, _OUTPUT_LIMIT, context.scratch, keep="tail")
    absence = None
    if verdict != "passed" and not finished.timed_out:
        absence = find_absence(line, finished.output, shell_gave_up=verdict == "could not start")
    return CheckResult(verdict, f"`{line}` {verdict}: {ending}\n{output}", absence)


def words_of(text: str) -> list[str]:
    """The pieces of a command or of its output that may be paths."""
    return list(dict.fromkeys(_WORD.findall(text)))


def missing_paths(line: str, *, here: Path, there: Path) -> list[str]:
    """The paths in the line that exist under `there` but not under `here`."""
    return [word for word in words_of(line) if os.path.exists(there / word) and not os.path.lexists(here / word)]
