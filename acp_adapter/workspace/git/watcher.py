"""Tells which files in a folder have changed since it last looked, and what they held before and after.

A look is one `git status` against a baseline. The few files that differ from the baseline are remembered beside it, so
a look writes nothing to git. When they become many, it is time for a new baseline.

In a small folder, starting git costs more than reading every file's times. There git runs only if one of those changed.
"""

import os
import stat
import time
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio
import msgspec
from msgspec import Struct

from acp_adapter.system import FILE_TIME_STEP_NS
from acp_adapter.workspace.git.baseline import (
    MAX_BYTES,
    MAX_BYTES_PER_FILE,
    MAX_FILES,
    Baseline,
    create_baseline,
    watching_git,
)
from acp_adapter.workspace.git.folders import Listing, folder_changes, folders_above, list_folders
from acp_adapter.workspace.git.scan import TreeEntry
from acp_adapter.workspace.git.snapshot import object_sizes
from acp_adapter.workspace.git.store import Difference, SnapshotStore
from acp_adapter.workspace.git.versions import Change, Version, is_at_rest, read_version, same, status_of

_STATUS = ("status", "--porcelain=v2", "-z", "-uall", "--ignored=matching", "--no-renames", "--ignore-submodules=all")
_MOST_REMEMBERED_FILES = 1000
_MOST_TIMED_FILES = 1000
_SMALL_INDEX_BYTES = 100 * _MOST_TIMED_FILES


class _Seen(Struct, frozen=True):
    """A file that differs from the baseline, or once did."""

    status: tuple[int, ...] = ()  # its two times, size, inode and mode; empty if there is no file
    version: Version | None = None  # None also if it was too large or could not be read
    settled: bool = False  # whether it was so old when it was read that any change must show in its status

    @property
    def is_known(self) -> bool:
        return bool(self.version or not self.status)

    @property
    def changed(self) -> int:
        return self.status[1] if self.status else 0


class _State(Struct, frozen=True):
    """What the last look found."""

    baseline: Baseline
    files: dict[bytes, _Seen] = {}
    unseen: set[bytes] = set()  # ignored files and folders, and other repositories; a folder ends in a slash
    repositories: set[bytes] = set()
    head: bytes = b""
    times: dict[bytes, tuple[int, int]] = {}  # of every file and folder, if they are few and were all at rest
    folders: dict[bytes, Listing] = {}


class WatchReport(Struct, frozen=True):
    """What has happened since the last look. Names are relative to the watcher's `top`."""

    changes: list[Change] = []
    unrecorded: list[str] = []  # These changed too, but one of their two versions is not known.
    head_moved: bool = False
    written: dict[str, int] = {}  # the modification time of each changed file that is still there
    ignored_gone: list[str] = []  # ignored files and folders that were removed or moved
    ignored_moved: list[str] = []  # where those are now, if they have kept their names and are still ignored


class Watcher:
    """Watches one folder. Its state is on disk, so another process can go on from it."""

    def __init__(self, store: SnapshotStore, folder: Path, exclude: Path, state: _State) -> None:
        self.top = Path(os.fsdecode(state.baseline.top))
        self._store, self._folder, self._exclude, self._state = store, folder, exclude, state
        self._looked = 0

    @classmethod
    async def create(cls, place: Path, folder: Path, exclude: Path) -> Self:
        """Watch `folder` from now on, without the folder `exclude`. The watcher keeps all that it needs in `place`."""
        store = SnapshotStore(place)
        self = cls(store, folder, exclude, _State(await create_baseline(store, folder, exclude)))
        await self.look(report=False)
        return self

    @classmethod
    def load(cls, place: Path, folder: Path, exclude: Path) -> Self | None:
        with suppress(OSError, msgspec.DecodeError):
            state = msgspec.msgpack.decode((place / "seen").read_bytes(), type=_State)
            (place / "index.lock").unlink(missing_ok=True)  # A killed git leaves it behind.
            return cls(SnapshotStore(place), folder, exclude, state)
        return None

    @property
    def repositories(self) -> list[Path]:
        """The submodules and nested repositories, whose files this watcher does not see."""
        return sorted(self.top / os.fsdecode(name) for name in self._state.repositories)

    @property
    def needs_new_baseline(self) -> bool:
        files = self._state.files.values()
        size = sum(len(seen.version.data) for seen in files if seen.version)
        return sum(seen.is_known for seen in files) > _MOST_REMEMBERED_FILES or size > MAX_BYTES_PER_FILE

    def saved_since(self, since: int) -> list[Path]:
        """The files that differ from the baseline, and whose last change that a look has seen came after this time."""
        files = self._state.files
        return [self.top / os.fsdecode(key) for key, seen in files.items() if seen.changed > since]

    async def look(self, *, report: bool) -> WatchReport:
        """Without `report` it only catches up, which spares reading what the files held before."""
        old, began = self._state, time.time_ns()
        is_timed = old.times and old.folders and old.head == self._head()
        if is_timed and all(_times(path) == each for path, each in old.times.items()):
            self._looked = began
            return WatchReport()
        tracked, untracked, ignored = await self._status()
        repositories = {name for name in untracked if name.endswith(b"/")}
        # New files come last, so that they are the ones left out when there are too many.
        names = dict.fromkeys((*old.files, *tracked, *sorted(untracked - repositories)))
        unseen = ignored | repositories
        files, folders = await anyio.to_thread.run_sync(lambda: (self._read(names), self._list_folders(unseen)))
        times = self._times_at_rest(files, unseen, began)
        new = _State(old.baseline, files, unseen, repositories, self._head(), times, folders)
        found = await self._compare(old, new, tracked) if report else WatchReport()
        if new != old or not self._looked:
            (draft := self._store.path / "seen.tmp").write_bytes(msgspec.msgpack.encode(new))
            draft.replace(self._store.path / "seen")
        self._state, self._looked = new, began
        return found

    async def _status(self) -> tuple[dict[bytes, TreeEntry], set[bytes], set[bytes]]:
        """The baseline's entries for the files that differ from it, the files that it lacks, and the ignored ones."""
        top = self.top
        if not top.is_dir():  # Git needs a folder to run in, and an empty one tells it the same.
            (top := self._store.path / "empty").mkdir(exist_ok=True)
        paths = [f":(literal){self._folder.relative_to(self.top)}"] if self._folder != self.top else []
        if self._exclude.is_relative_to(self._folder):
            paths.append(f":(exclude,literal){self._exclude.relative_to(self.top)}")
        tracked, untracked, ignored = {}, set(), set()
        for record in (await watching_git(self._store, top).run(*_STATUS, "--", *paths)).stdout.split(b"\0"):
            if record.startswith(b"1 "):
                _, _, _, _, mode, _, _, object_id, name = record.split(b" ", 8)
                tracked[name] = TreeEntry(int(mode, 8), object_id.decode())
            elif record.startswith(b"? ") and b"__pycache__/" not in record:
                untracked.add(record[2:])
            elif record.startswith(b"! ") and b"__pycache__/" not in record:
                ignored.add(record[2:])
        return tracked, untracked, ignored

    def _list_folders(self, unseen: Set[bytes]) -> dict[bytes, Listing]:
        skipped = {*unseen, os.fsencode(f"{os.path.relpath(self._exclude, self.top)}/")}
        return list_folders(self.top, self._folder, skipped, self._state.folders)

    def _times_at_rest(self, files: Iterable[bytes], unseen: Set[bytes], began: int) -> dict[bytes, tuple[int, int]]:
        """Empty if there are many files, or if one is so new that it could change again and keep its times."""
        top, exclude, times = bytes(self.top).rstrip(b"/") + b"/", bytes(self._exclude), {}
        waiting = [bytes(self._folder), *(top + name for name in files)]
        try:
            if (self._store.path / "index").stat().st_size > _SMALL_INDEX_BYTES:
                return {}
            for path in waiting:  # It grows as folders are listed.
                _, changed = times[path] = _times(path)
                if len(waiting) > _MOST_TIMED_FILES or not is_at_rest(changed, began):
                    return {}
                if path != exclude and os.path.isdir(path) and not os.path.islink(path):
                    names = (os.path.join(path, name)[len(top) :] for name in os.listdir(path) if name != b".git")
                    waiting += (top + name for name in names if name not in unseen and name + b"/" not in unseen)
        except OSError:
            return {}
        return times

    def _read(self, names: Iterable[bytes]) -> dict[bytes, _Seen]:
        files, room, settled_before = {}, MAX_BYTES, time.time_ns() - FILE_TIME_STEP_NS
        for count, key in enumerate(names):
            name, old, version = os.fsdecode(key), self._state.files.get(key), None
            if not (found := status_of(self.top, name)):
                files[key] = _Seen()
                continue
            status = (found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino, found.st_mode)
            if old and old.settled and old.status == status:
                files[key] = old
                continue
            if count < MAX_FILES and found.st_size <= min(room, MAX_BYTES_PER_FILE):
                room -= found.st_size
                with suppress(OSError):
                    version = read_version(self.top, name)
            files[key] = _Seen(status, version, found.st_ctime_ns < settled_before)
        return files

    async def _compare(self, old: _State, new: _State, tracked: dict[bytes, TreeEntry]) -> WatchReport:
        report = WatchReport(head_moved=new.head != old.head)
        report.unrecorded.extend(os.fsdecode(name) for name in sorted(new.repositories - old.unseen))
        first_changed = tracked.keys() - old.files.keys() - old.baseline.placeholders
        originals = await self._originals({os.fsdecode(key): tracked[key] for key in first_changed})
        no_longer_listed = map(os.fsdecode, old.unseen - new.unseen)
        report.ignored_gone.extend(name for name in no_longer_listed if not os.path.lexists(self.top / name))
        if gone := {Path(name).name for name in report.ignored_gone}:
            newly_listed = map(os.fsdecode, sorted(new.unseen - new.repositories - old.unseen))
            report.ignored_moved.extend(name for name in newly_listed if Path(name).name in gone)
        for key, now in new.files.items():
            name, before = os.fsdecode(key), old.files.get(key)
            if before and before.status == now.status and not (before.is_known and now.is_known):
                continue
            if before:
                version, known = before.version, before.is_known
            elif key in tracked:
                version, known = originals.get(name), name in originals
            else:
                # A file that was ignored until now is not new, and undoing its creation would delete the only copy.
                version, known = None, not _is_in(key, old.unseen)
            if not (known and now.is_known):
                report.unrecorded.append(name)
            elif not same(version, now.version):
                report.changes.append(Change(name, version, now.version))
                if now.status:
                    report.written[name] = now.status[0]
        hidden = old.unseen | new.unseen  # A folder that is ignored only at one of the two times has not come or gone.
        deleted = [os.fsencode(each.name) for each in report.changes if not each.after]
        folders = folder_changes(old.folders, new.folders, deleted) if old.folders else ()
        report.changes.extend(each for each in folders if not _is_in(os.fsencode(each.name), hidden))
        return report

    async def _originals(self, entries: dict[str, TreeEntry]) -> dict[str, Version]:
        """The baseline's versions of these files, as far as there is room for them."""
        wanted, room = [], MAX_BYTES
        for name, size in (await object_sizes(self._store.git(), entries)).items():
            if size is not None and size <= min(room, MAX_BYTES_PER_FILE):
                room -= size
                wanted.append(Difference(name, entries[name], None))
        versions = {change.name: change.before for change in await self._store.read(wanted) if change.before}
        for name, version in versions.items():
            if permissions := self._state.baseline.permissions.get(os.fsencode(name)):
                versions[name] = Version(version.data, stat.S_IFREG | permissions)
        return versions

    def _head(self) -> bytes:
        """Something that changes when the user's repository gets a commit or another branch. It needs no process."""
        head = b""
        if git_dirs := self._state.baseline.git_dirs:
            own, common = (Path(os.fsdecode(each)) for each in git_dirs)
            with suppress(OSError):
                head = (own / "HEAD").read_bytes()
                if head.startswith(b"ref: refs/"):
                    head += (common / os.fsdecode(head[5:].strip())).read_bytes()
        return head


def _times(path: bytes) -> tuple[int, int]:
    """When its content and its status last changed. Zeros stand for a missing file."""
    try:
        status = os.lstat(path)
    except OSError:
        return 0, 0
    return status.st_mtime_ns, status.st_ctime_ns


def _is_in(name: bytes, listed: Set[bytes]) -> bool:
    """Whether the file is listed, or a folder above it."""
    return name in listed or any(folder in listed for folder in folders_above(name))
