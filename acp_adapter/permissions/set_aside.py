"""Moves the guarded files that a sandboxed command made to where they do nothing, even after the adapter was killed.

A mount can only guard a file that exists. The user may have made the file after all, so none is ever deleted.
"""

import fcntl
import filecmp
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from acp_adapter.locks import try_lock
from acp_adapter.permissions.guarded_index import MAX_SANDBOX_FOLDERS, Guarded, GuardedIndex, Identity
from acp_adapter.system import FILE_TIME_STEP_SECONDS
from acp_adapter.text import escape_controls, list_names

_OUTLIVES_SECONDS = 10  # A command has ended by this long after the last sign of life of an adapter that was killed.


class Baseline(msgspec.Struct):
    """The guarded files that are not a command's doing, and how to search for the others."""

    roots: list[str]
    globs: tuple[str, ...]
    missing_imports: list[str]  # the files that instructions import, and that did not exist
    began: float
    known: set[Identity] = set()

    def new_files(self, index: GuardedIndex) -> list[Guarded]:
        found = index.find(map(Path, self.roots), self.globs, MAX_SANDBOX_FOLDERS)
        found += (Guarded(path, identity=(0, path, "")) for path in self.missing_imports)
        new = (each for each in found if each.identity not in self.known and not each.is_only_secret)
        # An old file can come into the search's reach, as when the command deletes or renames many folders.
        return [each for each in new if changed_at(each.path) > self.began - FILE_TIME_STEP_SECONDS]


class SetAside:
    """The folder that takes one command's guarded files, and the record of that command in the journal."""

    def __init__(self, record: Path, file: BinaryIO) -> None:
        self.folder = record.parent.with_name("set-aside") / record.stem
        self._file = file
        self._recorded: Baseline | None = None

    @classmethod
    @contextmanager
    def for_command(cls, journal: Path, baseline: Baseline) -> Iterator["SetAside"]:
        """The record is locked for as long as this process lives, and only a kill leaves it behind."""
        journal.mkdir(mode=0o700, parents=True, exist_ok=True)
        record = journal / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(4).hex()}.command"
        with record.open("xb", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                (self := cls(record, file)).record(baseline)
                yield self
            finally:
                record.unlink(missing_ok=True)

    def record(self, baseline: Baseline) -> None:
        """The last whole line counts, and the record's time is our last sign of life."""
        if baseline != self._recorded:
            self._file.write(b"\n" + json.dumps(msgspec.to_builtins(baseline)).encode())  # Paths may not be UTF-8.
            self._recorded = baseline
        os.utime(self._file.fileno())

    def take(self, path: str) -> bool:
        """Gives whether it was moved. The watch over another command may have been quicker."""
        with suppress(OSError):
            _merge(Path(path), self.folder / path.lstrip("/"))
            return True
        return False

    def put_back(self, path: str) -> bool:
        """It stays if its place is taken, as by a file that the user has saved anew meanwhile."""
        with suppress(OSError):
            if not os.path.lexists(path):
                _merge(self.folder / path.lstrip("/"), Path(path))
                return True
        return False

    def describe(self, paths: Iterable[str]) -> str:
        return (
            f"Guarded files appeared while a sandboxed command ran: {listed(paths)}. "
            f"It may not make those, so they were moved to {self.folder}."
        )


def finish_interrupted(journal: Path, *, keep_records: bool = False) -> list[str]:
    """Set aside what the commands of a killed process made, and give notices. The watchdog has nobody to tell."""
    notices = []
    for record in sorted(journal.glob("*.command")):
        with suppress(OSError), record.open("rb") as file:
            status = record.stat()
            if not (status.st_size and try_lock(file, fcntl.LOCK_EX)):  # An empty one is about to be locked.
                continue
            aside, baseline = SetAside(record, file), _last_baseline(file)
            for each in baseline.new_files(GuardedIndex()) if baseline else ():
                if changed_at(each.path) < status.st_mtime + _OUTLIVES_SECONDS:
                    aside.take(each.path)
            if paths := [f"/{path.relative_to(aside.folder)}" for path in aside.folder.rglob("*") if not path.is_dir()]:
                notices.append(aside.describe(sorted(paths)))
            if not keep_records:
                record.unlink()
    return notices


def listed(paths: Iterable[str]) -> str:
    return escape_controls(list_names(paths))


def _last_baseline(record: BinaryIO) -> Baseline | None:
    for line in reversed(record.readlines()):
        with suppress(ValueError, msgspec.ValidationError):
            return msgspec.convert(json.loads(line), Baseline)
    return None


def _merge(source: Path, target: Path) -> None:
    """Move a file or folder. A command may make the same one again, and an earlier version then gets another name."""
    if all(path.is_dir() and not path.is_symlink() for path in (source, target)):
        for entry in list(source.iterdir()):
            _merge(entry, target / entry.name)
        source.rmdir()
        return
    if os.path.lexists(target) and not _is_same_text(source, target):
        target.rename(target.with_name(f"{target.name}-{os.urandom(4).hex()}"))
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def _is_same_text(first: Path, second: Path) -> bool:
    return not (first.is_symlink() or second.is_symlink()) and filecmp.cmp(first, second, shallow=False)


def changed_at(path: str) -> float:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return 0
