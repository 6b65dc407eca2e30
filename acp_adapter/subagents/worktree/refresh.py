"""Brings into a worktree what has changed in the user's files since it was made."""

from pathlib import Path

from acp_adapter.subagents.worktree.checkout import Checkout, journal, snapshot_of
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.apply import Patch
from acp_adapter.workspace.git.repository import Repository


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
    # The base moves last. If it held the user's change before the file did, the apply would undo that change.
    if entries := {each.name: each.after for each in incoming if each.name not in conflicts}:
        base, source = await store.amend(checkout.base, entries), await store.amend(checkout.source, entries)
        checkout.base, checkout.source = base, source
        checkout.uncommitted.update(entries)
        checkout.pinned = False  # The new versions may be objects that the user has made since.
        await checkout.save()
