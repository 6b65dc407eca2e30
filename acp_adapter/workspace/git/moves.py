"""Keeps a file that is moved, or deleted and put back, from becoming open to more people.

A move is applied as a deletion and a new file, which by itself has neither the old one's ACL nor its private folders.
"""

import os
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from acp_adapter.workspace.git.versions import Change, Version

_ACL = "system.posix_acl_access"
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


def with_moved_acls(steps: Sequence[Change]) -> list[Change]:
    """The same steps, but each moved file has the ACL that it had."""
    acls = {new: old.acl for _, old, new in _moves(steps) if old.acl}
    return [
        replace(step, after=replace(step.after, acl=acls[step.name])) if step.after and step.name in acls else step
        for step in steps
    ]


def private_folders(top: Path, steps: Sequence[Change]) -> dict[Path, int]:
    """The mode of each private folder that loses a file, under its own name and under any that it is moved to."""
    modes = {}
    for folder in {folder for step in steps if not step.after for folder in Path(step.name).parents[:-1]}:
        with suppress(OSError):
            if (mode := stat.S_IMODE((top / folder).stat().st_mode)) & _OPEN_TO_ALL != _OPEN_TO_ALL:
                modes[top / folder] = mode | stat.S_IRWXU
    for old, _, new in _moves(steps) if modes else ():
        for source, target in zip((top / old).parents, Path(new).parents[:-1], strict=False):
            if source in modes:
                modes.setdefault(top / target, modes[source])
    return modes


def make_private_folders(path: Path, modes: Mapping[Path, int]) -> None:
    """Makes those of the folders above a file that are missing and have a mode here."""
    for folder in reversed(path.parents) if modes else ():
        if folder in modes and not os.path.lexists(folder):
            folder.mkdir(modes[folder], parents=True)


def _moves(steps: Sequence[Change]) -> Iterator[tuple[str, Version, str]]:
    """The old name, old version and new name of each new file with a deleted one's mode, and its content or name."""
    deleted: dict[tuple[bytes | str, int], tuple[str, Version]] = {}
    for step in steps:
        if (old := step.before) and not step.after:
            deleted[old.data, old.mode] = deleted[Path(step.name).name, old.mode] = step.name, old
    for step in steps if deleted else ():
        new = None if step.before else step.after
        if new and (source := deleted.get((new.data, new.mode)) or deleted.get((Path(step.name).name, new.mode))):
            yield *source, step.name
