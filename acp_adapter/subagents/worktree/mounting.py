"""Sets up what a sandbox shows to a worktree's commands, and tells when that is just what the user has."""

import filecmp
import os
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from acp_adapter.permissions.guarded_files import is_secret
from acp_adapter.subagents.worktree.checkout import Checkout, copy_file, snapshot_of
from acp_adapter.tasks import together
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.scan import ignored
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT, Place
from acp_adapter.workspace.sandbox.view import ProjectView, project_view

_COPIED_BYTES = 64 << 20


async def mount(checkout: Checkout, cwd: Path, names: list[str] | None, *, at_original: bool) -> ProjectView:
    """Call it before a new worktree is handed over, so that what it adds there is not taken for work.

    `names` are the user's ignored files and folders, if they were just listed.
    """
    top, original, store = Path(checkout.place), Path(checkout.original), checkout.store
    if names is None:
        names = await ignored(await Git.open(original))
    view = project_view(top, original, cwd, (name for name in names if name.endswith("/")), at_original=at_original)
    if view.at_original and not checkout.in_use:
        await anyio.to_thread.run_sync(_supply, checkout, view, names)
    # The copy's git directory borrows the user's objects, which the copy itself may now cover.
    lender = os.path.realpath(store.lender)
    objects = [Place(str(store.pinned), "read")]
    if not Path(lender).is_relative_to(original):
        objects.append(Place(os.path.dirname(lender), "read"))
    objects.append(Place(str(store.remounted), "read", lender) if CAN_MOUNT else Place(lender, "read"))
    return replace(view, shared=(*view.shared, *objects))


async def shows_users_files(checkout: Checkout, view: ProjectView, tree: str) -> bool:
    """Whether commands that saw `tree` in this view saw the same files as the user has now, ignored ones included."""
    top, original, store = Path(checkout.place), Path(checkout.original), checkout.store
    repository = await Repository.open(original)
    now, (theirs, ours) = await together(
        snapshot_of(repository, store), together(ignored(repository.git), ignored(store.git(top)))
    )
    if now.tree != tree or now.repositories or now.placeholders:
        return False
    own = (name for name in {*theirs, *ours} if not view.borrows(original / name))
    return all((top / name / "CACHEDIR.TAG").exists() or _is_same(top / name, original / name) for name in own)


def _supply(checkout: Checkout, view: ProjectView, names: list[str]) -> None:
    """Make the mount points, and copy the single ignored files, such as a generated `_version.py`, except secrets."""
    top, original = Path(checkout.place), Path(checkout.original)
    for folder in view.borrowed:
        (top / folder.relative_to(original)).mkdir(parents=True, exist_ok=True)
    room = _COPIED_BYTES
    for name in names:
        source, target = original / name, top / name
        with suppress(OSError):
            wanted = not (name.endswith("/") or is_secret(name) or view.borrows(source) or os.path.lexists(target))
            if wanted and (source.is_symlink() or source.is_file()) and (size := source.lstat().st_size) <= room:
                room -= size
                copy_file(original, checkout.common_versions, name)
                copy_file(checkout.common_versions, top, name)  # The user may have changed theirs by now.


def _is_same(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return first.readlink() == second.readlink() if first.is_symlink() else filecmp.cmp(first, second)
    return False
