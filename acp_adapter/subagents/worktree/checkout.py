"""A worktree on disk: its files, its store of snapshots, and the record that describes it."""

import filecmp
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio
import msgspec
from msgspec import Struct

from acp_adapter.config.home import home, journal_folder
from acp_adapter.errors import Failure
from acp_adapter.tasks import together
from acp_adapter.text import list_names
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.clone import clone
from acp_adapter.workspace.git.journal import Journal
from acp_adapter.workspace.git.repository import NoRepository, Repository
from acp_adapter.workspace.git.scan import TreeEntry, ignored
from acp_adapter.workspace.git.snapshot import Snapshot, take_snapshot
from acp_adapter.workspace.git.store import SnapshotStore
from acp_adapter.workspace.git.versions import read_version, same, status_of
from acp_adapter.workspace.git.working_copy import WorkingCopy

_TRASH = ".trash"
_DELETING_SECONDS = 0.02


def journal() -> Journal:
    return Journal(journal_folder())


async def snapshot_of(repository: Repository, store: SnapshotStore) -> Snapshot:
    async with journal().lock(repository.top, shared=True):
        # A repository of dotfiles may hold our home, with its keys and worktrees.
        return await take_snapshot(repository, store, exclude=home().resolve())


class Frozen(Struct, frozen=True):
    """The state to go back to after a check."""

    tree: str
    repositories: set[str]


class Checkout(Struct):
    """The record of a worktree. It is stored as PLACE.json, beside the files in PLACE and the store PLACE.git."""

    place: str
    original: str  # the top of the user's tree
    start: str  # the user's HEAD when it was made, or empty
    lacks: str = ""
    git_dir: str = ""  # set while it is still a linked worktree of the user's repository, as 0.1.0 made them
    in_use: bool = False  # until then it holds nobody's work
    source: str = ""  # the snapshot of the user's files that it holds, without what the setup made
    base: str = ""  # the snapshot that changes are measured from
    pinned: bool = False  # whether the base would outlast the user's `git gc`
    uncommitted: set[str] = set()  # files whose base version may be in no commit
    placeholders: set[str] = set()  # ids of the objects that stand in for large filtered files
    earlier_writes: int = 0  # how many of the subagent's file tool calls came before this worktree
    handed_over: int = 0  # the file time at which the subagent got it
    checked: int = 0  # the file time at which the last check ended
    ignored_work: set[str] = set()  # ignored files that the subagent had made before that check
    frozen: Frozen | None = None  # set while a check runs

    @property
    def store(self) -> SnapshotStore:
        return SnapshotStore(Path(self.place).with_suffix(".git"))

    @property
    def copy(self) -> WorkingCopy:
        return WorkingCopy(self.store, Path(self.place))

    @property
    def common_versions(self) -> Path:
        """A folder of files as both the user and the worktree had them, since no snapshot holds an ignored file."""
        return self.store.path / "common"

    @classmethod
    def find(cls, place: Path) -> Self | None:
        record = place.with_suffix(".json")
        if not record.exists() and not any(place.glob("*")):
            return None
        try:
            return msgspec.convert(json.loads(record.read_bytes()), cls)
        except (OSError, ValueError, msgspec.ValidationError):
            raise Failure(f"The record of the worktree {place} is lost. Copy what you need, and delete it.") from None

    @classmethod
    async def create(cls, cwd: Path, place: Path, earlier_writes: int) -> tuple[Self, list[str]]:
        """Also gives the ignored files and folders of the user's tree."""
        try:
            repository = await Repository.open(cwd)
        except NoRepository as error:
            advice = "Call again without isolation, or ask the user to run `git init` there."
            raise Failure(f"Isolation needs a git repository. {error} {advice}") from None
        self = cls(str(place), str(repository.top), repository.head, earlier_writes=earlier_writes)
        try:
            place.mkdir(parents=True, exist_ok=True)
            await self.save()  # It comes before any file, so that there is a record to clean up by.
            self.store.create(repository)
            pinning = anyio.to_thread.run_sync(self.store.pin, repository)
            snapshot, (ignored_names, self.pinned) = await together(
                self._fill(repository), together(ignored(repository.git), pinning)
            )
        except BaseException:
            await self.remove()
            raise
        self.base = self.source = snapshot.tree
        self.uncommitted = snapshot.uncommitted
        self.placeholders = set(snapshot.placeholders.values())
        contents = (f"the content of {name}" for name in snapshot.placeholders)
        self.lacks = list_names([*snapshot.repositories, *contents, *ignored_names])
        return self, ignored_names

    async def save(self) -> None:
        # The standard library's encoder takes file names that are not UTF-8.
        await DiskFiles().write(Path(self.place).with_suffix(".json"), json.dumps(msgspec.to_builtins(self)).encode())
        if self.in_use and self.base:
            (self.store.path / "refs/base").write_text(f"{self.base}\n")  # for the user's own `git diff`

    async def move_base(self, entries: Mapping[str, TreeEntry | None], source: str | None = None) -> None:
        """Do this last. If the base held the user's change before the file did, the apply would undo that change."""
        self.base, self.source = await self.store.amend(self.base, entries), source or self.source
        self.uncommitted.update(entries)
        self.pinned = False  # The new versions may be objects that the user has made since.
        await self.save()
        for name in entries:  # From now on the base has the say, also if it drops the file.
            if status_of(self.common_versions, name):
                (self.common_versions / name).unlink()

    def save_if_common(self, name: str) -> None:
        """Call it before a file changes. It may be an ignored one that the setup or a command took from the user."""
        top = Path(self.place)
        with suppress(OSError):
            if (version := read_version(top, name)) and same(version, read_version(Path(self.original), name)):
                copy_file(top, self.common_versions, name)

    def unchanged_common_files(self) -> list[str]:
        """The names in `common_versions` whose files in the worktree still match."""
        folder = self.common_versions
        names = [str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_symlink()]
        return filecmp.cmpfiles(folder, self.place, names)[0]

    def restore_common_files(self, names: Iterable[str]) -> None:
        top = Path(os.path.realpath(self.place))
        for name in set(names) - set(self.unchanged_common_files()):
            if Path(os.path.realpath((top / name).parent)).is_relative_to(top):
                with suppress(OSError):  # It is a folder now, or has joined the base.
                    copy_file(self.common_versions, top, name)

    async def remove(self) -> None:
        """It is gone at once. A large one's files are deleted in the background, or next time if we exit first."""
        place = Path(self.place)
        trash = place.parents[1] / _TRASH
        trash.mkdir(parents=True, exist_ok=True)
        for folder in (place, self.store.path):
            with suppress(FileNotFoundError):
                folder.rename(trash / os.urandom(8).hex())
        self.unlink_from_repository()
        place.with_suffix(".json").unlink(missing_ok=True)
        with suppress(OSError):
            place.parent.rmdir()
        with anyio.move_on_after(_DELETING_SECONDS, shield=True):
            await anyio.to_thread.run_sync(_empty, trash, abandon_on_cancel=True)

    def unlink_from_repository(self) -> None:
        """`git worktree prune` would also forget the user's own worktrees on a disk that is unplugged."""
        with suppress(OSError):
            # Git reuses the folder's name once a worktree is removed, so it may be another's by now.
            if self.git_dir and Path(self.git_dir, "gitdir").read_bytes() == os.fsencode(f"{self.place}/.git\n"):
                shutil.rmtree(self.git_dir)
        self.git_dir = ""

    async def _fill(self, repository: Repository) -> Snapshot:
        snapshot = await snapshot_of(repository, self.store)
        await self.copy.check_out(snapshot)
        (await clone(repository, self.copy, snapshot.absent, snapshot.unwatched)).rename(f"{self.place}/.git")
        return snapshot


def copy_file(source: Path, target: Path, name: str) -> None:
    """Copy a file or a link from one tree to another, whole or not at all."""
    (path := target / name).parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}")
    try:
        shutil.copy2(source / name, draft, follow_symlinks=False)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _empty(trash: Path) -> None:
    for each in trash.iterdir():
        shutil.rmtree(each, ignore_errors=True)
