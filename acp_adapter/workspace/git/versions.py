"""Versions of files, and changes from one version to another."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from acp_adapter.system import FILE_CLOCK_LAG_NS, FILE_TIME_STEP_NS


class Version(Struct, frozen=True):
    """A file or a symbolic link as it was at one time."""

    data: bytes  # for a link, its target
    mode: int
    acl: bytes = b""  # With one, the group's bits in `mode` are only an upper limit.

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_text(self) -> bool:
        return not self.is_link and b"\0" not in self.data

    @property
    def is_executable(self) -> bool:
        return not self.is_link and bool(self.mode & stat.S_IXUSR)


class Change(Struct, frozen=True):
    """One file before and after. None stands for no file."""

    name: str  # from the top of the tree
    before: Version | None
    after: Version | None


def status_of(top: Path, name: str) -> os.stat_result | None:
    """None for anything but a file or a link, and for what lies beyond a link."""
    path = top / name
    if not os.path.lexists(path) or os.path.realpath(path.parent) != str(path.parent):
        return None
    status = path.lstat()
    return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None


def statuses_of(top: Path, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    """The status of each name that exists, quickly enough for a whole tree."""
    folder = os.open(top, os.O_RDONLY)
    try:
        for name in names:
            try:
                yield name, os.lstat(name, dir_fd=folder)
            except OSError:
                continue
    finally:
        os.close(folder)


def is_at_rest(changed: int, now: int) -> bool:
    """Whether a file with this time is old enough that its next change must give it another."""
    margin = FILE_CLOCK_LAG_NS if changed % 10**6 else FILE_TIME_STEP_NS  # A round time shows a coarse clock.
    return changed <= now - margin


def changed_at(path: Path) -> int:
    """When a file last changed, in nanoseconds. For a deleted file, the nearest folder that is left tells."""
    try:
        return path.lstat().st_ctime_ns
    except OSError:
        return changed_at(path.parent)


def read_version(top: Path, name: str) -> Version | None:
    if (status := status_of(top, name)) is None:
        return None
    path = top / name
    return Version(os.readlink(bytes(path)) if stat.S_ISLNK(status.st_mode) else path.read_bytes(), status.st_mode)


def same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.data, one.is_link, one.is_executable) == (other.data, other.is_link, other.is_executable)
