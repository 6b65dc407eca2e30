"""The `verify` command: running it, and telling a model that it failed."""

from typing import Literal

from acp_adapter.agent.calls import CallLog
from acp_adapter.events import Card, Verbatim
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.tools.base import Action, Outcome, ToolContext
from acp_adapter.tools.output import clip
from acp_adapter.tools.shell import run_command

Verdict = Literal["passed", "failed", "could not start"]

_SECONDS = 3600
_OUTPUT_LIMIT = 6000
_CANNOT_START = (126, 127)  # the shell's "not executable" and "not found"


async def check(line: str, calls: CallLog, context: ToolContext, name: str = "Verify") -> tuple[Verdict, str]:
    """The verdict, and an account of it. The user allowed this command when the subagent was spawned."""
    verdict: Verdict = "could not start"
    title = f"{name}: {line}"

    async def run() -> Outcome:
        nonlocal verdict
        context.permissions.raise_if_denied([AccessRequest("Bash", "command", line)], context)
        finished = await run_command(line, _SECONDS, context)
        if finished.exit_code not in _CANNOT_START:
            verdict = "passed" if finished.exit_code == 0 else "failed"
        ending = "timed out after an hour" if finished.timed_out else f"exit code {finished.exit_code}"
        output = f"{ending}\n{clip(finished.output, _OUTPUT_LIMIT, context.scratch, keep='tail')}"
        return Outcome(content=output, card=Card(title, "execute", (Verbatim(output),)), failed=verdict != "passed")

    outcome = await calls.run_action(name, Action(Card(title, "execute"), run), context)
    return verdict, f"`{line}` {verdict}: {outcome.content}"


def retry_prompt(failure: str) -> str:
    return f"The check {failure}\n\nFix the cause, without weakening the check. Then give your whole report again."


def escalation_prompt(task: str, last_report: str, failure: str) -> str:
    return (
        "You are taking over from a model that failed this task twice. Its changes are still in place; "
        f"keep or redo them as you see fit.\n\n# Task\n{task}\n\n# Its last report\n{last_report}\n\n"
        f"# The check\n{failure}"
    )
