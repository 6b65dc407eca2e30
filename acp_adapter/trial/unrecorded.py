"""Puts back the files of a copy that git does not record, since bytecode or build output can stand in for a test."""

import os
import shutil
import stat
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path


class UnrecordedFiles:
    """Those that lie in `top` now, such as what the setup command installed. Their contents are kept in `backup`."""

    def __init__(self, top: Path, backup: Path, recorded: Set[str]) -> None:
        self._top, self._backup = top, backup
        self._folders: set[str] = set()
        self._stamps: dict[str, tuple[int, int]] = {}
        self._special: set[str] = set()  # such as a socket, which cannot be copied
        for name, status in _walk(top):
            if stat.S_ISDIR(status.st_mode):
                self._folders.add(name)
            elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                self._special.add(name)
            elif name not in recorded:
                _copy(top / name, backup / name)
                self._stamps[name] = _stamp(status)
        self._empty = [name for name in self._folders if not os.listdir(top / name)]

    @property
    def names(self) -> Set[str]:
        return self._stamps.keys()

    def put_back(self, recorded: Set[str]) -> None:
        """Leave the files in `recorded` alone, and make all others as they were."""
        for name, status in _walk(self._top):
            if stat.S_ISDIR(status.st_mode):
                if name not in self._folders:
                    with suppress(OSError):  # It holds a recorded file.
                        (self._top / name).rmdir()
            elif not (name in recorded or name in self._special or self._stamps.get(name) == _stamp(status)):
                (self._top / name).unlink()
        for name in self._empty:
            (self._top / name).mkdir(parents=True, exist_ok=True)
        for name in self._stamps:
            if not os.path.lexists(path := self._top / name):
                _copy(self._backup / name, path)
                self._stamps[name] = _stamp(path.lstat())


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Everything but the copy's `.git`, with each folder after its contents. It follows no link."""
    for entry in list(os.scandir(folder)):
        if (name := prefix + entry.name) != ".git":
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                if ~status.st_mode & stat.S_IRWXU:  # A locked folder would keep its files.
                    os.chmod(entry, status.st_mode | stat.S_IRWXU)
                yield from _walk(Path(entry), f"{name}/")
            yield name, status


def _stamp(status: os.stat_result) -> tuple[int, int]:
    """Unlike the time of modification, this cannot be set back."""
    return status.st_ino, status.st_ctime_ns


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)
