"""One version of a file, and merging two that grew from the same one."""

import os
import stat
from codecs import BOM_UTF8
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from acp_adapter.workspace.disk import plain
from acp_adapter.workspace.git.command import Git, GitResult

_OURS, _THEIRS = "the-users-version", "your-version"  # they label conflict markers, which a subagent reads


class Conflict(Exception):
    pass


class Version(Struct, frozen=True):
    data: bytes  # for a link, its target
    mode: int

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_text(self) -> bool:
        return not self.is_link and b"\0" not in self.data

    @property
    def is_executable(self) -> bool:
        return not self.is_link and bool(self.mode & stat.S_IXUSR)


def status_of(top: Path, name: str) -> os.stat_result | None:
    """None for anything but a file or a link, and for what lies beyond a link."""
    path = top / name
    if not os.path.lexists(path) or os.path.realpath(path.parent) != str(path.parent):
        return None
    status = path.lstat()
    return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None


def read_version(top: Path, name: str) -> Version | None:
    if (status := status_of(top, name)) is None:
        return None
    path = top / name
    return Version(os.readlink(bytes(path)) if stat.S_ISLNK(status.st_mode) else path.read_bytes(), status.st_mode)


def same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.data, one.is_link, one.is_executable) == (other.data, other.is_link, other.is_executable)


async def merge(base: Version | None, ours: Version | None, theirs: Version | None) -> Version | None:
    """`ours` is the workspace's and `theirs` the subagent's, which differs from `base`. None is no file."""
    if same(ours, theirs):
        return ours
    if _markers(theirs) > _markers(ours):
        raise Conflict
    if base and ours and theirs and not (base.is_link or ours.is_link or theirs.is_link):
        mode = ours.mode
        if theirs.is_executable != base.is_executable:
            mode = mode | (mode & 0o444) >> 2 if theirs.is_executable else mode & ~0o111
        return Version(await _merge_data(base.data, ours.data, theirs.data), mode)
    if same(ours, base) or (base and ours and base.is_text and ours.is_text and plain(base.data) == plain(ours.data)):
        return theirs
    if base is None and ours and theirs and (ours.data, ours.is_link) == (theirs.data, theirs.is_link):
        return theirs  # a landing was killed before it set the mode
    raise Conflict


async def with_markers(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Three texts merged, with both sides of each conflict."""
    if _style(base) == _style(ours) == _style(theirs):
        return (await _merge_file(base, ours, theirs)).stdout
    return _styled_like(theirs, (await _merge_file(plain(base), plain(ours), plain(theirs))).stdout)


def _markers(version: Version | None) -> int:
    return version.data.count(f"<<<<<<< {_OURS}".encode()) if version else 0


async def _merge_data(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    if base == theirs:
        return ours
    if ours in (base, theirs):
        return theirs
    try:
        return await _merge_lines(base, ours, theirs)
    except Conflict:
        # Git's conversions and an editor's unsaved text can each differ from the disk in every line's ending.
        model = ours if _style(base) == _style(theirs) else theirs
        if _styled_like(model, plain(model)) != model:
            raise
        return _styled_like(model, await _merge_lines(plain(base), plain(ours), plain(theirs)))


async def _merge_lines(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    merged = await _merge_file(base, ours, theirs)
    if merged.code:  # also for binary files
        raise Conflict
    return merged.stdout


async def _merge_file(base: bytes, ours: bytes, theirs: bytes) -> GitResult:
    versions = {_OURS: ours, "base": base, _THEIRS: theirs}
    with TemporaryDirectory() as folder:
        for name, data in versions.items():
            Path(folder, name).write_bytes(data)
        return await Git(Path(folder)).run("merge-file", "--stdout", *versions, check=False)


def _style(data: bytes) -> tuple[bool, bool]:
    return data.startswith(BOM_UTF8), b"\r\n" in data


def _styled_like(model: bytes, text: bytes) -> bytes:
    bom, crlf = _style(model)
    return BOM_UTF8 * bom + (text.replace(b"\n", b"\r\n") if crlf else text)
