"""Brings the user's side of a conflict into the worktree, for the subagent to merge."""

from pathlib import Path

from acp_adapter.subagents.worktree.checkout import Checkout
from acp_adapter.text import list_names
from acp_adapter.workspace.git.merge import with_markers
from acp_adapter.workspace.git.versions import Change, Version


async def mark(checkout: Checkout, change: Change, ours: Version | None) -> bool:
    """Write both sides into the worktree's file. Give False if that cannot be done, because one is not text."""
    base, theirs = change.before or Version(b"", 0), change.after
    if not (ours and theirs and ours.is_text and theirs.is_text and base.is_text):
        return False
    marked = await with_markers(base.data, ours.data, theirs.data)
    await checkout.copy.write(change.name, Version(marked, theirs.mode))
    entry = await checkout.store.write(Version(ours.data, (change.before or ours).mode))
    # The base moves last. If it held the user's change before the file did, the apply would undo that change.
    checkout.base = await checkout.store.amend(checkout.base, {change.name: entry})
    checkout.uncommitted.add(change.name)
    checkout.pinned = False  # The new version may be an object that the user has made since.
    await checkout.save()
    return True


def advice(marked: list[str], others: list[str], original: Path) -> str:
    parts = (
        "The user's files changed while you worked, and none of your work is applied until the conflicts are gone.",
        marked
        and f"These now hold conflict markers; resolve them, keeping what both sides meant: {list_names(marked)}.",
        others
        and f"These cannot be merged; make them as they are under {original}, and report it: {list_names(others)}.",
    )
    return " ".join(part for part in parts if part)
