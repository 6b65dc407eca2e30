"""The three-way merge of one file."""

from codecs import BOM_UTF8
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_adapter.workspace.disk import plain
from acp_adapter.workspace.git.command import Git, GitResult
from acp_adapter.workspace.git.versions import Version, same

_OURS, _THEIRS = "the-users-version", "your-version"  # They label conflict markers, which a model reads.


class Conflict(Exception):
    """Both sides changed the same part of one file."""


async def merge(base: Version | None, ours: Version | None, theirs: Version | None) -> Version | None:
    """Make the change from `base` to `theirs` in `ours`, or raise `Conflict`. None stands for no file."""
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
        return theirs  # only the mode differs
    raise Conflict


async def with_markers(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Three texts merged, with both sides of each conflict."""
    if _style(base) == _style(ours) == _style(theirs):
        return (await _merge_file(base, ours, theirs)).stdout
    return _with_style_of(theirs, (await _merge_file(plain(base), plain(ours), plain(theirs))).stdout)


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
        if _with_style_of(model, plain(model)) != model:
            raise
        return _with_style_of(model, await _merge_lines(plain(base), plain(ours), plain(theirs)))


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
    """Whether it has a BOM, and whether it has CRLF."""
    return data.startswith(BOM_UTF8), b"\r\n" in data


def _with_style_of(model: bytes, text: bytes) -> bytes:
    bom, crlf = _style(model)
    return BOM_UTF8 * bom + (text.replace(b"\n", b"\r\n") if crlf else text)
