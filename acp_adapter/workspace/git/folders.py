"""Keeps track of empty folders and of private ones, which git does not see."""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from acp_adapter.workspace.git.moves import is_private_folder
from acp_adapter.workspace.git.versions import Change, Version, is_at_rest


class Listing(Struct, frozen=True, gc=False, array_like=True):
    """What one folder held when it was last listed."""

    changed: int  # its time then, or 0 if it was so new that it could change again and keep that time
    mode: int
    is_empty: bool
    subfolders: list[bytes]


def list_folders(top: Path, start: Path, skipped: Set[bytes], known: Mapping[bytes, Listing]) -> dict[bytes, Listing]:
    """Every folder from `start` down. Names are relative to `top` and end in a slash. Only changed ones are read."""
    prefix, now, found = os.path.join(bytes(top), b""), time.time_ns(), {}
    waiting = [os.path.join(bytes(start), b"").removeprefix(prefix)]
    for name in waiting:  # It grows as folders are listed.
        try:
            status = os.lstat(prefix + name)
            if not (listing := known.get(name)) or listing.changed != status.st_ctime_ns:
                entries = list(os.scandir(prefix + name))
                inner = (each.name for each in entries if each.is_dir(follow_symlinks=False))
                subfolders = [name + each + b"/" for each in inner if each not in (b".git", b"__pycache__")]
                changed = status.st_ctime_ns if is_at_rest(status.st_ctime_ns, now) else 0
                listing = Listing(changed, status.st_mode, not entries, subfolders)
        except OSError:
            continue
        found[name] = listing
        waiting += [each for each in listing.subfolders if each not in skipped]
    return found


def folders_above(name: bytes) -> list[bytes]:
    """Named as in `list_folders`, so the top has an empty name."""
    parts = name.split(b"/")
    return [b"/".join((*parts[:depth], b"")) for depth in range(len(parts))]


def folder_changes(
    old: Mapping[bytes, Listing], new: Mapping[bytes, Listing], deleted: Iterable[bytes]
) -> Iterator[Change]:
    """The folders that have become empty or ceased to be, and the private ones that went with what they held.

    `deleted` has the names of the deleted files. A version stands for a folder that exists.
    """
    was, now = ({name for name, listing in each.items() if listing.is_empty} for each in (old, new))
    above = {folder for name in (*deleted, *(was - now)) for folder in folders_above(name)}
    private = {name for name in above if name in old and is_private_folder(old[name].mode)}
    lost = {name for name in private if name not in new or new[name].mode != old[name].mode}
    for name in sorted((was ^ now) | lost):
        before, after = (Version(b"", each[name].mode) if name in each else None for each in (old, new))
        yield Change(os.fsdecode(name), before, after)


def empty_folder_above(path: Path) -> tuple[Path, Version] | None:
    """The empty folder, if any, that a new file at this path would go into."""
    folder = next(each for each in path.parents if os.path.lexists(each))
    with suppress(OSError), os.scandir(folder) as entries:
        return None if any(entries) else (folder, Version(b"", folder.stat().st_mode))
    return None


def remove_empty_folders(folder: Path, kept: Collection[Path]) -> None:
    """Remove it and then the folders above it, up to the first that is kept or holds something."""
    with suppress(OSError):
        while folder not in kept:
            folder.rmdir()
            folder = folder.parent
