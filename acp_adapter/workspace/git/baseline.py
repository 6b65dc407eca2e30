"""Fills a store with a folder's files, so that one `git status` can later tell which of them have changed.

The store's HEAD and index both hold that state. What the user's repository has is borrowed, and the rest is copied.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
from msgspec import Struct, structs

from acp_adapter.errors import Failure
from acp_adapter.tasks import together
from acp_adapter.workspace.git.command import Git, GitFailed
from acp_adapter.workspace.git.repository import NoRepository, Repository
from acp_adapter.workspace.git.scan import scan
from acp_adapter.workspace.git.snapshot import Snapshot, take_snapshot, unusual_permissions
from acp_adapter.workspace.git.store import SnapshotStore
from acp_adapter.workspace.git.versions import statuses_of

MAX_FILES = 30_000  # These three bound what is copied or read at one time.
MAX_BYTES = 200 << 20
MAX_BYTES_PER_FILE = 32 << 20

_LISTING_SECONDS = 3
_IGNORED_OUTSIDE_A_REPOSITORY = "node_modules/\n.venv/\nvenv/\n"
_NOT_SPARSE = {"index.sparse": "false"}
_AUTHOR = {"user.name": "acp-adapter", "user.email": "acp-adapter@localhost"}


class TooBig(Failure):
    def __init__(self) -> None:
        super().__init__("it holds too much that is in no commit")


class Baseline(Struct, frozen=True):
    """What a watcher needs to know of the state in its store. Paths are bytes, since a name need not be UTF-8."""

    top: bytes  # of the repository, or else the folder itself
    git_dirs: tuple[bytes, bytes] | None  # the repository's own, and the one that it shares with linked worktrees
    permissions: dict[bytes, int]  # of the files whose permissions git cannot express
    placeholders: set[bytes]  # large filtered files, whose content git does not have


def watching_git(store: SnapshotStore, top: Path) -> Git:
    """Git that notices any change of a file's status, and saves what it learns in the store's index."""
    careful = {"core.trustctime": "true", "core.checkStat": "default", **_NOT_SPARSE}
    return store.git(top).with_env(GIT_OPTIONAL_LOCKS="1").with_settings(careful | _AUTHOR)


async def create_baseline(store: SnapshotStore, folder: Path, exclude: Path) -> Baseline:
    """`exclude` is a folder whose files are never copied."""
    if Path.home().resolve().is_relative_to(folder):
        raise Failure("it holds all of your home folder")
    repository = None
    with suppress(NoRepository):
        repository = await Repository.open(folder)
    # A repository of dotfiles would have the whole home scanned.
    if repository is None or repository.top == Path.home().resolve():
        store.create(None)
        permissions = await _copy(store, folder, exclude)
        await _commit(store, folder)
        return Baseline(bytes(folder), None, _encoded(permissions), set())
    store.create(repository)
    with store.without_borrowing():
        pinning = anyio.to_thread.run_sync(store.pin, repository)
        snapshot, _ = await together(_borrow(store, repository, folder, exclude), pinning)
        await _commit(store, repository.top)
    git_dirs = bytes(repository.git_dir), bytes(repository.common_dir)
    placeholders = set(map(os.fsencode, snapshot.placeholders))
    return Baseline(bytes(repository.top), git_dirs, _encoded(snapshot.permissions), placeholders)


def _encoded(permissions: dict[str, int]) -> dict[bytes, int]:
    return {os.fsencode(name): mode for name, mode in permissions.items()}


async def _borrow(store: SnapshotStore, repository: Repository, folder: Path, exclude: Path) -> Snapshot:
    git, select = watching_git(store, repository.top), partial(_worth_copying, repository.top, folder, exclude)
    snapshot = await take_snapshot(await _with_own_index(repository, store), store, exclude, select)
    await git.run("read-tree", "--reset", "-i", snapshot.tree)
    await git.update_index(snapshot.absent | snapshot.submodules, "--force-remove")
    if snapshot.unwatched:
        unwatched = snapshot.unwatched.intersection(await git.records("ls-files", "-z"))
        for option in ("--no-assume-unchanged", "--no-skip-worktree"):
            await git.update_index(unwatched, option)
    return snapshot


async def _with_own_index(repository: Repository, store: SnapshotStore) -> Repository:
    """Copy the user's index, which has the files' times. Without them git would read every file.

    To read a split or sparse index, git sets the times of files beside it. So the copy is made a plain one.
    """
    index = store.path / "index"
    try:
        for path in (repository.git_dir / "index", *repository.git_dir.glob("sharedindex.*")):
            shutil.copy2(path, store.path)
        await watching_git(store, repository.top).run("update-index", "--no-split-index", "--force-write-index")
    except (OSError, GitFailed):  # There may be none yet.
        index.unlink(missing_ok=True)
    git = repository.git.with_env(GIT_INDEX_FILE=str(index)).with_settings(_NOT_SPARSE)
    return structs.replace(repository, git=git)


async def _copy(store: SnapshotStore, folder: Path, exclude: Path) -> dict[str, int]:
    (store.path / "info/exclude").write_text(_IGNORED_OUTSIDE_A_REPOSITORY)
    git, found = watching_git(store, folder), None
    with anyio.move_on_after(_LISTING_SECONDS):
        found = await scan(git)
    if not found:
        raise TooBig
    names = await anyio.to_thread.run_sync(_worth_copying, folder, folder, exclude, found.changed)
    # With this threshold git writes one pack, which is much quicker than a file for each object.
    packing = git.with_settings({"core.bigFileThreshold": "1", "pack.compression": "1"})
    await packing.update_index(names, "--add", "--remove")
    return unusual_permissions({name: status.st_mode for name, status in statuses_of(folder, names)})


def _worth_copying(top: Path, folder: Path, exclude: Path, names: Iterable[str]) -> set[str]:
    inside = [
        name
        for name in names
        if (path := f"{top}/{name}").startswith(f"{folder}/") and not path.startswith(f"{exclude}/")
    ]
    if len(inside) > MAX_FILES:
        raise TooBig
    sizes = {
        name: status.st_size
        for name, status in statuses_of(top, inside)
        if status.st_size <= MAX_BYTES_PER_FILE and (os.access(top / name, os.R_OK) or os.path.islink(top / name))
    }
    if sum(sizes.values()) > MAX_BYTES:
        raise TooBig
    return set(sizes)


async def _commit(store: SnapshotStore, top: Path) -> None:
    git = watching_git(store, top)
    commit = await git.line("commit-tree", "-m", "Baseline", await git.line("write-tree", "--missing-ok"))
    (store.path / "HEAD").write_text(f"{commit}\n")
