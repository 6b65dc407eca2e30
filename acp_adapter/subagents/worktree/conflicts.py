"""The way out of a conflict: the user's changes to a file are brought into the worktree, for the subagent to merge."""

from pathlib import Path

from acp_adapter.subagents.worktree.changes import Change
from acp_adapter.subagents.worktree.checkout import BASE, set_base
from acp_adapter.subagents.worktree.scan import line, some
from acp_adapter.subagents.worktree.snapshot import copy_of_index
from acp_adapter.subagents.worktree.versions import Version, with_markers
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.command import Git


async def mark(git: Git, change: Change, ours: Version | None) -> bool:
    """Whether both sides are text, and so the worktree's file now holds both."""
    base, theirs = change.before or Version(b"", 0), change.after
    if not (ours and theirs and ours.is_text and theirs.is_text and base.is_text):
        return False
    await DiskFiles().write(git.cwd / change.name, await with_markers(base.data, ours.data, theirs.data))
    # Only now: a base that held the user's change before the file did would make the landing undo that change.
    await _rebase(git, change.name, Version(ours.data, (change.before or ours).mode))
    return True


def advice(marked: list[str], others: list[str], original: Path) -> str:
    parts = (
        "The user's files changed while you worked, and none of your work is applied until the conflicts are gone.",
        marked and f"These now hold conflict markers; resolve them, keeping what both sides meant: {some(marked)}.",
        others and f"These cannot be merged; make them as they are under {original}, and report it: {some(others)}.",
    )
    return " ".join(part for part in parts if part)


async def _rebase(git: Git, name: str, version: Version) -> None:
    blob = (await git.run("hash-object", "-w", "--stdin", f"--path={name}", stdin=version.data)).stdout.decode().strip()
    async with copy_of_index(git) as staging:
        await staging.run("read-tree", BASE)
        await staging.run("update-index", "--add", "--cacheinfo", f"{version.mode:o}", blob, name)
        tree = await line(staging, "write-tree")
    await set_base(git, await line(git, "commit-tree", tree, "-p", BASE, "-m", "Take in a change of the user's"))
