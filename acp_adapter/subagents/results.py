"""What the main agent reads when its subagents are done."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from acp_adapter.costs.report import format_cost
from acp_adapter.messages import Usage
from acp_adapter.subagents.attempt import Attempt
from acp_adapter.subagents.member import Member

_MOST_FILES = 50


def cost_of(members: Sequence[Member]) -> str:
    costs = [member.account.cost for member in members]
    return format_cost(None if None in costs else sum(filter(None, costs)))


def describe_member(member: Member, cwd: Path) -> str:
    header = {
        "agent_id": member.spec.agent_id,
        "model": member.model,
        "thinking_effort": member.effort,
        "status": member.status,
        "tokens": _tokens([member]),
        "cost": cost_of([member]),
        "files_changed": _files(member.changed_files, cwd),
        "failed_over": _fail_overs(member.attempts[-1]) if member.attempts else "",
        "route": describe_route(member),
        "attempts": "; ".join(map(_attempt, member.attempts)) if member.spec.verify else "",
        "not_applied": member.left_out,
        "not_put_back": ", ".join(member.not_put_back),
        "worktree": member.kept_worktree,
        "note": member.spec.note,
    }
    return f"{_lines(header)}\n\n{_body(member)}"


def describe_swarm(members: Sequence[Member], cwd: Path) -> str:
    """The header names the members that did not complete, since a long result is cut at its end."""
    counts = Counter(member.status for member in members)
    unfinished = [member.spec.agent_id for member in members if member.status != "completed"]
    header = {
        "members": str(len(members)),
        **{status: str(counts[status]) for status in ("completed", "failed", *counts)},
        "tokens": _tokens(members),
        "cost": cost_of(members),
        "to_resume": ", ".join(unfinished),
    }
    each = (f"## {n}. {member.spec.title}\n{describe_member(member, cwd)}" for n, member in enumerate(members, 1))
    return "\n\n".join([_lines(header), *each])


def describe_route(member: Member) -> str:
    """Each model that the learned route gave the task to, and why. Empty on a fixed route."""
    chosen = {each.selection.record().target: each.selection.reason for each in member.attempts}
    return "; ".join(f"{model}: {reason}" for model, reason in chosen.items() if reason)


def _body(member: Member) -> str:
    if member.ended is None or member.ended.status == "completed":
        return member.answer or "(It gave no report.)"
    parts = (
        f"Cause: {member.ended.cause}",
        member.monitor.steps and f"Its last steps: {'; '.join(member.monitor.steps)}",
        member.answer and f"Its last words:\n{member.answer}",
        f'To continue it with its history, call Agent with resume="{member.spec.agent_id}".',
        member.spec.verify and "Its check still applies then, unless you give another.",
    )
    return "\n".join(part for part in parts if part)


def _fail_overs(attempt: Attempt) -> str:
    models = dict.fromkeys([attempt.selection.record().target, *attempt.account.models])
    return " -> ".join(models) if len(models) > 1 else ""


def _attempt(attempt: Attempt) -> str:
    models = " -> ".join(attempt.account.models) or attempt.selection.record().target
    return f"{models} ({format_cost(attempt.account.cost)}): check {attempt.verdict}"


def _tokens(members: Sequence[Member]) -> str:
    usage = sum((member.account.usage for member in members), Usage())
    if not usage.total and any(member.account.cost != 0 for member in members):  # work was done, but not counted
        return "unknown"
    cached = f" ({usage.cached_input} cached)" if usage.cached_input else ""
    return f"{usage.sent} in{cached}, {usage.output} out"


def _files(paths: Sequence[str], cwd: Path) -> str:
    names = [path.removeprefix(f"{cwd}/") for path in paths[:_MOST_FILES]]
    more = f" and {len(paths) - _MOST_FILES} more" if len(paths) > _MOST_FILES else ""
    return ", ".join(names) + more or "none"


def _lines(header: dict[str, str]) -> str:
    return "\n".join(f"{key}: {' '.join(value.split())}" for key, value in header.items() if value)
