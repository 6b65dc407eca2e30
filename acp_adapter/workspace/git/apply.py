"""Applies changes to the user's files: merged with their own edits, all or none, and reversibly."""

import os
import stat
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Self

import anyio

from acp_adapter.errors import Failure
from acp_adapter.system import file_key
from acp_adapter.text import list_names, valid_utf8
from acp_adapter.workspace.disk import MAX_FILE_BYTES, DiskFiles, write_lock
from acp_adapter.workspace.git.folders import empty_folder_above, remove_empty_folders
from acp_adapter.workspace.git.journal import Journal, JournalEntry
from acp_adapter.workspace.git.merge import Conflict, merge
from acp_adapter.workspace.git.moves import (
    acl_of,
    create_with_acl,
    make_private_folders,
    private_folders,
    with_moved_access,
)
from acp_adapter.workspace.git.versions import Change, Version, read_version, same, status_of
from acp_adapter.workspace.interfaces import Files

_EDITOR_SECONDS = 10


class PatchConflicts(Failure):
    def __init__(self, names: Collection[str]) -> None:
        super().__init__(
            f"The work conflicts with changes made meanwhile to {list_names(names)}, so nothing was applied."
        )


class Patch:
    """A set of changes to the files under `top`. Once applied, it must be kept or taken back."""

    def __init__(
        self,
        top: Path,
        changes: Sequence[Change],
        files: Files,
        journal: Journal,
        roots: Collection[Path] = (),
        on_write: Callable[[Path, Version | None, Version | None], None] | None = None,
    ) -> None:
        """`roots` are folders that stay even if they become empty. `on_write` gets each file, before and after."""
        self._on_write = on_write or (lambda *_: None)
        self._top, self._changes, self._files, self._journal, self._roots = top, changes, files, journal, roots
        self._deleted = {top / change.name for change in changes if change.after is None}
        self._entry: JournalEntry | None = None
        self._written: list[Change] = []
        self._private_folders: dict[Path, int] = {}
        self._removed_folders: dict[Path, Version] = {}  # the private ones that went with their last file

    @classmethod
    def applied_earlier(cls, entry: JournalEntry, journal: Journal) -> Self:
        """The patch that a dead process has left in the journal."""
        self = cls(entry.top, entry.steps, DiskFiles(), journal)
        self._entry, self._written = entry, list(entry.steps)
        return self

    async def compare(self, *, locked: bool = False) -> tuple[list[Change], dict[str, Version | None]]:
        """The steps that would apply the changes now, deletions first, and the user's version of each conflict."""
        steps, conflicts = [], {}
        for change in self._changes:
            ours = None
            try:
                with _time_limit(self._files, enabled=locked):
                    ours = await self._current(change)
                if not same(ours, merged := await merge(change.before, ours, change.after)):
                    steps.append(Change(change.name, ours, merged))
            except Conflict:
                conflicts[change.name] = ours
        return sorted(with_moved_access(steps), key=lambda step: bool(step.after)), conflicts

    async def preview(self) -> list[Change]:
        """The steps, or `PatchConflicts`. No lock is held at first, so a slow editor delays nobody else."""
        steps, conflicts = await self.compare()
        if not conflicts:
            return steps
        async with self._file_locks():  # Another patch may have been half written.
            return await self._plan()

    async def apply(self, folder_modes: Mapping[Path, int] | None = None) -> list[Change]:
        """Write the changes and give the steps taken. After a `Failure` the files are as they were.

        `folder_modes` is for folders that may have to be made.
        """
        async with self._file_locks():
            steps = await self._plan()
            self._private_folders = {**private_folders(self._top, steps), **(folder_modes or {})}
            private = {path: mode for path, mode in self._private_folders.items() if path.is_dir()}
            empty = dict(filter(None, (empty_folder_above(self._top / step.name) for step in steps if not step.before)))
            self._roots = {*self._roots, *empty}  # They stay if the changes are taken back.
            for folder, version in empty.items():
                self._on_write(folder, version, version)
            async with self._journal.lock(self._top):
                with anyio.CancelScope(shield=True):
                    self._entry = await anyio.to_thread.run_sync(self._journal.add, self._top, steps)
                    for step in steps:
                        await self._take(step)
            self._removed_folders = {path: Version(b"", mode) for path, mode in private.items() if not path.is_dir()}
            for folder, version in self._removed_folders.items():
                self._on_write(folder, version, None)
        return steps

    def keep(self) -> None:
        if self._entry:
            self._entry.discard()
        self._entry, self._written = None, []

    async def take_back(self) -> list[str]:
        """Undo the changes and keep the edits made since. Give the files in which the two cannot be told apart."""
        if not self._entry:
            return []
        with anyio.CancelScope(shield=True):
            async with self._file_locks(), self._journal.lock(self._top):
                stuck = await self._undo()
        return stuck

    @asynccontextmanager
    async def _file_locks(self) -> AsyncIterator[None]:
        """They are taken in order, so that two patches cannot wait for each other."""
        async with AsyncExitStack() as held:
            for key in sorted({file_key(self._top / change.name) for change in self._changes}):
                await held.enter_async_context(write_lock(Path(key)))
            yield

    async def _plan(self) -> list[Change]:
        steps, conflicts = await self.compare(locked=True)
        if conflicts:
            raise PatchConflicts(conflicts)
        return steps

    async def _current(self, change: Change) -> Version | None:
        """The file as the user has it, with any unsaved text."""
        path = self._top / change.name
        if change.after and _is_blocked(path, self._deleted):
            raise Conflict
        status = status_of(self._top, change.name)
        if status and (stat.S_ISLNK(status.st_mode) or status.st_size > MAX_FILE_BYTES):
            return read_version(self._top, change.name)
        if status is None or (change.before is None and self._is_old_spelling(path, status)):
            return None
        now = await self._files.read(path)
        if now and now.conflict:
            raise Failure(valid_utf8(f"Nothing was applied, because of {path}. {now.conflict}"))
        return Version(now.data, status.st_mode, acl_of(path)) if now else None

    def _is_old_spelling(self, path: Path, status: os.stat_result) -> bool:
        """Where names fold case, a file that is renamed from `a` to `A` seems to be there already."""
        twins = (old for old in self._deleted if str(old).casefold() == str(path).casefold())
        return any(os.path.lexists(old) and os.path.samestat(old.lstat(), status) for old in twins)

    async def _take(self, step: Change) -> None:
        try:
            await self._confirm(step)
            self._written.append(step)
            saved = await self._put(step.name, step.after)
            self._written[-1] = Change(step.name, step.before, saved)
            self._on_write(self._top / step.name, step.before, saved)
        except (Failure, OSError) as error:
            stuck = await self._undo()
            outcome = f"These could not be put back: {list_names(stuck)}." if stuck else "Nothing was applied."
            raise Failure(valid_utf8(f"Cannot change {step.name}: {str(error).rstrip('.')}. {outcome}")) from None

    async def _put(self, name: str, version: Version | None) -> Version | None:
        if version:
            make_private_folders(self._top / name, self._private_folders)
        return await put(self._top, name, version, self._files, self._roots)

    async def _confirm(self, step: Change) -> None:
        """Planning and writing many files takes long enough for the user to change one."""
        with suppress(Conflict), _time_limit(self._files):
            if same(await self._current(step), step.before):
                return
        raise Failure("it was changed just now")

    async def _undo(self) -> list[str]:
        """The patch cannot be applied again afterwards."""
        changes = [Change(step.name, step.after, step.before) for step in reversed(self._written)]
        self._deleted = {self._top / change.name for change in changes if change.after is None}
        stuck = []
        for change in changes:
            try:
                try:
                    await self._merge_in(change)
                except (Failure, OSError):  # The editor may be what failed, so the rest goes straight to the disk.
                    self._files = DiskFiles()
                    await self._merge_in(change)
            except (Conflict, Failure, OSError):
                stuck.append(change.name)
        for folder in filter(Path.is_dir, self._removed_folders):
            self._on_write(folder, None, self._removed_folders[folder])
        self.keep()
        return sorted(stuck)

    async def _merge_in(self, change: Change) -> None:
        with _time_limit(self._files):
            now = await self._current(change)
        unfinished = change.after is None and now and not now.data  # `put` had only created it.
        merged = None if unfinished else await merge(change.before, now, change.after)
        if merged is None or not same(now, merged):
            saved = await self._put(change.name, merged)
            self._on_write(self._top / change.name, now, saved)


async def put(
    top: Path, name: str, version: Version | None, files: Files | None = None, roots: Collection[Path] = ()
) -> Version | None:
    """Write or delete one file, by default on disk. Give what it then holds, since an editor may format it."""
    path, old = top / name, status_of(top, name)
    if old and (version is None or version.is_link or stat.S_ISLNK(old.st_mode)):
        path.unlink()
    if version is None:
        remove_empty_folders(path.parent, (top, *roots))  # As in git, a folder goes with its last file.
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    if version.is_link:
        os.symlink(version.data, bytes(path))
        return version
    if version.acl and not path.exists():
        create_with_acl(path, version.acl)
    if not version.mode & stat.S_IROTH and not path.exists():
        path.touch(0o600)  # A private file must never be readable by others, even for a moment.
    if not files or max(len(version.data), old.st_size if old else 0) > MAX_FILE_BYTES:
        files = DiskFiles()
    with _time_limit(files):
        saved = await files.write(path, version.data)
    if path.exists() and path.stat().st_mode != version.mode:
        path.chmod(stat.S_IMODE(version.mode))
    return Version(saved, version.mode)


@contextmanager
def _time_limit(files: Files, *, enabled: bool = True) -> Iterator[None]:
    """While locks are held or cancels are held off, the editor must not be awaited for ever."""
    with anyio.move_on_after(_EDITOR_SECONDS if enabled and not isinstance(files, DiskFiles) else None) as waiting:
        yield
    if waiting.cancelled_caught:
        raise Failure("the editor did not answer")


def _is_blocked(path: Path, deleted: Set[Path]) -> bool:
    """Whether something that stays is in a file's way: a file or a link above it, or a folder in its place."""
    for above in reversed(path.parents):
        if above.is_symlink() or above.is_file():
            return above not in deleted
    if path.is_symlink() or not path.is_dir():
        return False
    inside = [each for each in path.rglob("*") if each.is_symlink() or not each.is_dir()]
    return not inside or any(each not in deleted for each in inside)
