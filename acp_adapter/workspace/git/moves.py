"""Keeps a file that is moved, or deleted and put back, from becoming open to more people.

A move is applied as a deletion and a new file, which by itself has neither the old one's ACL nor its private folders.
"""

import os
import stat
import struct
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from acp_adapter.workspace.git.versions import Change, Version

_ACL = "system.posix_acl_access"
_OWNING_GROUP = 4  # the tag of its entry in an ACL
_OPEN_TO_ALL = 0o755


def acl_of(path: Path) -> bytes:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, _ACL)
    return b""


def create_with_acl(path: Path, acl: bytes) -> None:
    path.touch(0o600)
    if sys.platform == "linux":
        os.setxattr(path, _ACL, acl)
    path.chmod(0o600)  # It stays private, and writable, until it is filled and given its mode.


def with_moved_access(steps: Sequence[Change]) -> list[Change]:
    """The same steps, but each moved file has the ACL that it had, and a private one stays private."""
    deleted = [step.before for step in steps if step.before and not step.after]
    if not any(map(_is_restricted, deleted)):
        return list(steps)
    sources = {new: old for _, old, new in _moves(steps)}
    # A file that was moved and wholly rewritten cannot be traced. Without its ACL, its mode may give the group more.
    limits: dict[int, int] = {}
    for old in (old for old in deleted if old.acl):
        limits[old.mode] = limits.get(old.mode, old.mode) & (~stat.S_IRWXG | _group_bits(old.acl))

    def restricted(name: str, new: Version) -> Version:
        if not (old := sources.get(name)):
            return replace(new, mode=limits.get(new.mode, new.mode))
        allowed = old.mode | stat.S_IRWXU | (old.mode & 0o044) >> 2  # Whoever could read it may now run it.
        return Version(new.data, new.mode & allowed, old.acl) if _is_restricted(old) else new

    return [
        replace(step, after=restricted(step.name, step.after)) if step.after and not step.before else step
        for step in steps
    ]


def is_private_folder(mode: int) -> bool:
    return mode & _OPEN_TO_ALL != _OPEN_TO_ALL


def private_folders(top: Path, steps: Sequence[Change]) -> dict[Path, int]:
    """The mode of each private folder that loses a file, under its own name and under any that it is moved to."""
    modes = {}
    for folder in {folder for step in steps if not step.after for folder in Path(step.name).parents[:-1]}:
        with suppress(OSError):
            if is_private_folder(mode := (top / folder).stat().st_mode):
                modes[top / folder] = mode
    for old, _, new in _moves(steps) if modes else ():
        for source, target in zip((top / old).parents, Path(new).parents[:-1], strict=False):
            if source in modes:
                modes.setdefault(top / target, modes[source])
    return modes


def make_private_folders(path: Path, modes: Mapping[Path, int]) -> None:
    """Makes those of the folders above a file that are missing and have a mode here."""
    for folder in reversed(path.parents) if modes else ():
        if folder in modes and not os.path.lexists(folder):
            folder.mkdir(stat.S_IMODE(modes[folder]) | stat.S_IRWXU, parents=True)


def _is_restricted(version: Version) -> bool:
    return not version.is_link and bool(version.acl or not version.mode & stat.S_IROTH)


def _group_bits(acl: bytes) -> int:
    """What an ACL allows to the file's own group, as bits of a mode."""
    return sum(bits << 3 for tag, bits, _ in struct.iter_unpack("<HHI", acl[4:]) if tag == _OWNING_GROUP)


def _moves(steps: Sequence[Change]) -> Iterator[tuple[str, Version, str]]:
    """The old name, old version and new name of each moved file.

    That is a new file with a deleted one's mode and its content or name, or else with at least half of its lines.
    """
    deleted = {step.name: step.before for step in steps if step.before and not step.after}
    added = {step.name: step.after for step in steps if step.after and not step.before} if deleted else {}
    twins = {(key, old.mode): name for name, old in deleted.items() for key in (old.data, Path(name).name)}
    edited = {}
    for name, new in added.items():
        if source := twins.get((new.data, new.mode)) or twins.get((Path(name).name, new.mode)):
            yield source, deleted[source], name
        else:
            edited[name] = new
    lines = {name: _lines(old) for name, old in deleted.items()} if edited else {}
    owners = {line: name for name in lines for line in lines[name]}
    for name, new in edited.items():
        shared = _lines(new) & owners.keys()
        for source, _ in Counter(owners[line] for line in sorted(shared)).most_common(1):
            if 2 * len(shared & lines[source]) >= len(lines[source]):
                yield source, deleted[source], name


def _lines(version: Version) -> set[bytes]:
    return set(map(bytes.strip, version.data.splitlines())) - {b""} if version.is_text else set()
