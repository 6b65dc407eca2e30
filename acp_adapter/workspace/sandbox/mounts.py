"""Reads Linux's table of mounts, to learn which folders an overlay can show whole."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# Others may hang, as a network drive does, or may not work under an overlay.
_LOCAL_TYPES = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "bcachefs", "f2fs", "zfs", "tmpfs", "overlay"})
_MOST_FOLDERS = 16  # Each overlay adds 0.1 ms to a command.


class Mounts:
    """The mount points as they are now. There are none where the system has no such table."""

    def __init__(self) -> None:
        self.types: Mapping[str, str] = {}  # the file system's type at each mount point
        with suppress(OSError):
            self.types = _parse(Path("/proc/self/mounts").read_bytes())

    def any_below(self, folder: str) -> bool:
        """An overlay would not show what is mounted below its folder."""
        start = folder.rstrip("/") + "/"
        return any(point.startswith(start) for point in self.types)

    def pieces(self, folders: list[str], left_out: Collection[str]) -> list[str]:
        """The largest local folders with no mount below them that make up `folders`. The first ones take priority."""
        pieces: dict[str, None] = {}
        waiting = folders[::-1]
        while waiting and len(pieces) < _MOST_FOLDERS:
            folder = waiting.pop()
            if folder in left_out or (folder in self.types and self.types[folder] not in _LOCAL_TYPES):
                continue
            with suppress(OSError), os.scandir(folder) as entries:
                if self.any_below(folder):
                    # Programs keep their sockets in dot folders, which therefore come first.
                    waiting += sorted((e.path for e in entries if e.is_dir(follow_symlinks=False)), reverse=True)
                elif next(entries, None) and self._is_worth_an_overlay(folder):
                    pieces[folder] = None
        return [piece for piece in pieces if not any(piece.startswith(f"{other}/") for other in pieces)]

    def _is_worth_an_overlay(self, folder: str) -> bool:
        """One container's mount splits /var into a hundred folders, in which the user can open no socket."""
        return os.path.dirname(folder) == "/" or folder in self.types or os.access(folder, os.W_OK)


@lru_cache(1)
def _parse(table: bytes) -> Mapping[str, str]:
    types = {}
    for line in table.splitlines():
        _, point, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), point)
        types[os.fsdecode(point)] = os.fsdecode(kind)
    return types
