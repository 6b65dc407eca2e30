"""Brings into a worktree what has changed in the user's files since it was made, with markers where that conflicts."""

from pathlib import Path

from acp_adapter.subagents.worktree.checkout import Checkout, journal, snapshot_of
from acp_adapter.text import list_names
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.apply import Patch
from acp_adapter.workspace.git.merge import with_markers
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.versions import Change, Version


async def refresh(checkout: Checkout) -> None:
    """A file that conflicts with the subagent's work stays as it is."""
    copy, store = checkout.copy, checkout.store
    if not checkout.source:  # Nothing then tells the user's files from what the setup made.
        return
    now = await snapshot_of(await Repository.open(Path(checkout.original)), store)
    skipped = {each.name for each in await store.compare(checkout.source, checkout.base)}
    skipped |= {*now.placeholders, *now.absent}
    incoming = await store.compare(checkout.source, now.tree)
    incoming = [each for each in incoming if not (each.name in skipped or each.is_submodule)]
    steps, conflicts = await Patch(copy.top, await store.read(incoming), DiskFiles(), journal()).compare()
    for step in steps:
        await copy.write(step.name, step.after)
        if not step.before and step.name in now.permissions:
            (copy.top / step.name).chmod(now.permissions[step.name])
    if entries := {each.name: each.after for each in incoming if each.name not in conflicts}:
        await checkout.move_base(entries, await store.amend(checkout.source, entries))


async def mark_conflict(checkout: Checkout, change: Change, ours: Version | None) -> bool:
    """Write both sides into the worktree's file. Give False if that cannot be done, because one is not text."""
    base, theirs = change.before or Version(b"", 0), change.after
    if not (ours and theirs and ours.is_text and theirs.is_text and base.is_text):
        return False
    marked = await with_markers(base.data, ours.data, theirs.data)
    await checkout.copy.write(change.name, Version(marked, theirs.mode))
    entry = await checkout.store.write(Version(ours.data, (change.before or ours).mode))
    await checkout.move_base({change.name: entry})
    return True


def conflict_advice(marked: list[str], others: list[str], original: Path) -> str:
    parts = (
        "The user's files changed while you worked, and none of your work is applied until the conflicts are gone.",
        marked
        and f"These now hold conflict markers; resolve them, keeping what both sides meant: {list_names(marked)}.",
        others
        and f"These cannot be merged; make them as they are under {original}, and report it: {list_names(others)}.",
    )
    return " ".join(part for part in parts if part)
