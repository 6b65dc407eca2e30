"""How a worktree's changes look to the user."""

from collections.abc import Sequence
from pathlib import Path

from acp_adapter.events import Card, Display, Location, Verbatim
from acp_adapter.text import valid_utf8
from acp_adapter.tools.diffs import show_change
from acp_adapter.workspace.disk import MAX_FILE_BYTES
from acp_adapter.workspace.git.versions import Change

_MOST_DIFFS = 100
_MOST_REMARKS = 1000


def changes_card(verb: str, top: Path, steps: Sequence[Change]) -> Card:
    diffs: list[Display] = []
    remarks: list[str] = []
    places: list[Location] = []
    for step in steps:
        path = valid_utf8(top / step.name)
        shown = len(places) < _MOST_DIFFS and _has_diff(step)
        if shown:
            before = step.before.data if step.before else None
            diffs += show_change(path, before, step.after.data if step.after else b"")
            places.append(Location(path))
        if remark := _remark(step) or ("" if shown else "changed" if step.before else "added"):
            remarks.append(valid_utf8(f"{step.name}: {remark}"))
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [f"and {len(remarks) - _MOST_REMARKS} more"]
    subject = valid_utf8(steps[0].name) if len(steps) == 1 else f"{len(steps)} files"
    content = (*diffs, Verbatim("\n".join(remarks))) if remarks else tuple(diffs)
    return Card(f"{verb} {subject}", "edit", content, tuple(places))


def _has_diff(step: Change) -> bool:
    versions = [version for version in (step.before, step.after) if version]
    return all(version.is_text and len(version.data) <= MAX_FILE_BYTES for version in versions)


def _remark(step: Change) -> str:
    """What a diff would not show."""
    if step.after is None:
        return "deleted"
    if step.after.is_link:
        return f"a link to {step.after.data.decode(errors='replace')}"
    if step.after.is_executable != bool(step.before and step.before.is_executable):
        return "now executable" if step.after.is_executable else "no longer executable"
    return ""
