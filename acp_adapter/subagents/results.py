"""What the main agent reads when its subagents are done."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from acp_adapter.costs.ledger import sum_costs
from acp_adapter.costs.report import format_cost
from acp_adapter.messages import Usage
from acp_adapter.subagents.attempt import Attempt
from acp_adapter.subagents.checks.items import ITEM
from acp_adapter.subagents.member import Member
from acp_adapter.text import list_names, valid_utf8

_MOST_NAMES = 50
_VARYING = re.compile(
    r"\b(in|took) [\d.]+ ?m?s\b|\bat 0x[0-9a-f]+|output-[0-9a-f]{8}\.txt"
    r"|\breq_\w{8,}|(?i:\b(request|trace)[ _-]?id)\W{1,4}[\w-]{8,}"  # Providers put these in their errors.
)


def cost_of(members: Sequence[Member]) -> str:
    return format_cost(sum_costs(member.account.cost for member in members))


def describe_member(member: Member, cwd: Path) -> str:
    """The result of an `Agent` call."""
    resume = f'To continue it with its history, call Agent with resume="{member.spec.agent_id}".'
    body = [_body(member, _Repeats(), 1), *_advice([member], resume)]
    return f"{_header(member, cwd)}\n\n" + "\n".join(body)


def describe_swarm(members: Sequence[Member], cwd: Path) -> str:
    """The header names the members that need attention, since a long result is cut at its end."""
    counts = Counter(member.status for member in members)
    header = {
        "members": str(len(members)),
        **{status: str(counts[status]) for status in ("completed", "failed", *counts)},
        "changed_nothing": _named([member for member in members if member.changed_nothing]),
        "changed_tests": _named([member for member in members if member.changed_tests]),
        "tokens": _tokens(members),
        "cost": cost_of(members),
        "to_resume": ", ".join(member.spec.agent_id for member in members if member.status != "completed"),
        "advice": " ".join(_advice(members, "To continue members with their history, give resume_agent_ids.")),
    }
    repeats = _Repeats()
    each = (
        f"## {n}. {member.spec.title}\n{_header(member, cwd)}\n\n{_body(member, repeats, n)}"
        for n, member in enumerate(members, 1)
    )
    return "\n\n".join([_lines(header), *each])


def describe_route(member: Member) -> str:
    """Each model that the learned route gave the task to, and why. Empty on a fixed route."""
    chosen = {each.selection.target.name: each.selection.reason for each in member.attempts}
    return "; ".join(f"{model}: {reason}" for model, reason in chosen.items() if reason)


class _Repeats:
    """Remembers what has been said of earlier members, so that each thing is said once."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], int] = {}

    def line(self, label: str, text: str, member: Member, number: int) -> str:
        """Texts count as the same if they differ only in the member's item, its worktree, a time or an id."""
        general = _VARYING.sub("", text.replace(member.spec.agent_id, ""))
        if item := member.spec.item:
            general = re.sub(rf"(?<!\w){re.escape(item)}(?!\w)", ITEM, general)
        first = self._first.setdefault((label, general), number)
        reference = f"as for member {first}"
        return text and f"{label}: {text if first == number or len(text) <= len(reference) else reference}"


def _header(member: Member, cwd: Path) -> str:
    changes, worktree, tests = member.changes, member.worktree, _files(member.changed_tests, cwd)
    attempts = "; ".join(_attempt(each, checked=bool(member.spec.verify)) for each in member.attempts)
    rewritten = ", ".join(f"{_files([str(path)], cwd)} ({saved})" for path, saved in worktree.rewritten.items())
    header = {
        "agent_id": member.spec.agent_id,
        "model": member.model,
        "thinking_effort": member.effort,
        "status": member.status,
        "changed_nothing": "yes" if member.changed_nothing else "",
        "changed_tests": tests and f"{tests} (changed before the check passed)",
        "tokens": _tokens([member]),
        "cost": cost_of([member]),
        "files_changed": _files(changes.paths, cwd) or ("none" if changes.complete else "unknown"),
        "perhaps_changed": _files(changes.unsure, cwd),
        "failed_over": _fail_overs(member.attempts[-1]) if member.attempts else "",
        "route": describe_route(member),
        "attempts": attempts if member.spec.verify or len(member.attempts) > 1 else "",
        "check_rewrote": rewritten and f"these were put back, and the check's versions saved: {rewritten}",
        "not_applied": worktree.left_out,
        "not_put_back": ", ".join(worktree.not_put_back),
        "worktree": f"{worktree.kept} (holds unapplied work)" if worktree.kept else "",
        "note": member.spec.note,
    }
    return _lines(header)


def _body(member: Member, repeats: _Repeats, number: int) -> str:
    if member.ended is None or member.ended.status == "completed":
        return member.answer or "(It gave no report.)"
    parts = {"Cause": member.ended.cause, "Its last steps": str(member.monitor.steps), "Its last words": member.answer}
    return "\n".join(filter(None, (repeats.line(label, text, member, number) for label, text in parts.items())))


def _advice(members: Sequence[Member], resume: str) -> list[str]:
    """What the main agent needs in order to deal with those that did not complete."""
    unfinished = [member for member in members if member.status != "completed"]
    lacks = next(filter(None, (member.worktree.lacks for member in unfinished)), "")
    parts = (
        lacks and f"A worktree lacks what git ignores, unless subagent.worktree_setup supplies it. Here: {lacks}.",
        resume if unfinished else "",
        "The check still applies then, unless you give another." if any(m.spec.verify for m in unfinished) else "",
    )
    return list(filter(None, parts))


def _named(members: Sequence[Member]) -> str:
    return f"{len(members)} ({list_names([member.spec.title for member in members], _MOST_NAMES)})" if members else ""


def _fail_overs(attempt: Attempt) -> str:
    models = dict.fromkeys([attempt.selection.target.name, *attempt.account.models])
    return " -> ".join(models) if len(models) > 1 else ""


def _attempt(attempt: Attempt, *, checked: bool) -> str:
    models = " -> ".join(attempt.account.models) or attempt.selection.target.name
    ending = f"check {attempt.verdict}" if checked else "stuck" if attempt.stuck else "no check"
    return f"{models} ({format_cost(attempt.account.cost)}): {ending}"


def _tokens(members: Sequence[Member]) -> str:
    usage = sum((member.account.usage for member in members), Usage())
    if not usage.total and any(member.account.cost != 0 for member in members):  # work was done, but not counted
        return "unknown"
    cached = f" ({usage.cached_input} cached)" if usage.cached_input else ""
    return f"{usage.sent} in{cached}, {usage.output} out"


def _files(paths: Sequence[str], cwd: Path) -> str:
    return list_names([valid_utf8(path).removeprefix(f"{cwd}/") for path in paths], _MOST_NAMES)


def _lines(header: dict[str, str]) -> str:
    return "\n".join(f"{key}: {' '.join(value.split())}" for key, value in header.items() if value)
