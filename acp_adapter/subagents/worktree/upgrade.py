"""Converts a worktree that 0.1.0 kept. That was a linked worktree, whose base was a commit in the user's repository."""

import shutil
from pathlib import Path

from msgspec.structs import replace

from acp_adapter.errors import Failure
from acp_adapter.subagents.worktree.checkout import Checkout
from acp_adapter.workspace.disk import plain
from acp_adapter.workspace.git.clone import clone
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.scan import SUBMODULE, TreeEntry, scan
from acp_adapter.workspace.git.store import Index
from acp_adapter.workspace.git.working_copy import WorkingCopy

_BASE = "refs/worktree/base"
_AUTHOR = "\nauthor acp-adapter <acp-adapter> "


async def upgrade(checkout: Checkout) -> None:
    """The files are not touched, and each step can be repeated after a crash."""
    copy = checkout.copy
    if not checkout.base:
        await _make_store(checkout)
        await checkout.save()
    if (git_dir := copy.store.path / "clone").exists():
        (copy.top / ".git").unlink(missing_ok=True)
        git_dir.rename(copy.top / ".git")
    checkout.unlink_from_repository()
    await checkout.save()


async def _make_store(checkout: Checkout) -> None:
    copy, store = checkout.copy, checkout.store
    old = await Git.open(copy.top)
    if await old.line("rev-parse", "--absolute-git-dir", check=False) != checkout.git_dir:
        raise Failure(f"{copy.top} is no longer a worktree of {checkout.original}. Copy what you need from it.")
    head = await old.line("rev-parse", _BASE)
    while head and _AUTHOR in await old.line("cat-file", "commit", head):  # Our commits lie on top of the user's.
        head = await old.line("rev-parse", "--quiet", "--verify", f"{head}^", check=False)
    repository = replace(await Repository.open(Path(checkout.original)), head=head)
    shutil.rmtree(store.path, ignore_errors=True)
    store.create(repository)
    checkout.pinned = store.pin(repository)

    # The base is checked out once more, so that it gets the line endings that the worktree's files got.
    (folder := store.path / "base").mkdir()
    absent = (await scan(old)).absent
    base = Index(old, store.path / "old-index")
    await base.git.run("read-tree", _BASE)
    tracked = (await scan(base.git)).tracked
    absent &= tracked.keys()
    await base.git.update_index(absent, "--skip-worktree")
    await base.git.run("checkout-index", "--all", f"--prefix={folder}/")
    with store.draft(folder) as index:
        await index.set({name: entry for name, entry in tracked.items() if name in absent or entry.mode == SUBMODULE})
        await index.add(tracked)
        tree = await index.write_tree()
    shutil.rmtree(folder)

    await copy.adopt(tree, absent)
    now, _ = await copy.record(await old.records("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))
    checkout.checked = copy.top.with_suffix(".json").stat().st_mtime_ns
    tree = await store.amend(tree, await _never_checked_out(copy, tree, now, checkout.checked))
    await clone(repository, copy, absent, set())
    changed = await old.records("diff-tree", "-r", "-z", "--name-only", head, _BASE) if head else tracked
    checkout.start, checkout.base, checkout.uncommitted = head, tree, set(changed)


async def _never_checked_out(copy: WorkingCopy, base: str, now: str, handed_over: int) -> dict[str, TreeEntry]:
    """The files that the setup command wrote, which differ from the base only by git's line endings."""
    modified = [each for each in await copy.store.compare(base, now) if each.before and each.after]
    old = [
        each for each in modified if not each.is_submodule and (copy.top / each.name).lstat().st_ctime_ns <= handed_over
    ]
    return {
        each.name: each.after
        for each, change in zip(old, await copy.store.read(old), strict=True)
        if each.after and change.before and change.after and plain(change.before.data) == plain(change.after.data)
    }
