"""What the subagent and the main agent are told when a check does not pass."""

from pathlib import Path

from acp_adapter.subagents.checks.command import CheckResult

SETUP_ADVICE = (
    "Correct verify, or install what it needs. A worktree can lack ignored files such as .venv and node_modules, "
    "which the user can supply with subagent.worktree_setup in the config."
)


def failed_alone(result: CheckResult) -> str:
    return f"The check {result.report}"


def failed_when_applied(result: CheckResult, user_tree: Path) -> str:
    return (
        f"The change was tried in {user_tree}, which may hold newer work by others than the worktree does, "
        f"and was taken back. There the check {result.report}"
    )


def failed_together(result: CheckResult) -> str:
    return f"Its edits are in place, but with those of the subagents that ran beside it, the check {result.report}"


def retry_prompt(failure: str) -> str:
    return f"{failure}\n\nFix the cause, without weakening the check. Then give your whole report again."


def escalation_prompt(task: str, last_report: str, failure: str) -> str:
    return (
        "You are taking over from a model that failed this task. Its changes are still in place; "
        f"keep or redo them as you see fit.\n\n# Task\n{task}\n\n# Its last report\n{last_report}\n\n"
        f"# Why it failed\n{failure}"
    )
