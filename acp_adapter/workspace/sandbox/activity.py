"""Tells whether a sandboxed command can have made a file. Linux does not say who made one, but counts who writes."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from acp_adapter.system import is_on_plain_disk
from acp_adapter.workspace.processes import marked
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT

_Counts = dict[str, tuple[bytes, bytes]]  # for each process, what it has written and what its children have done


class Activity:
    """Follows one command. Where its processes cannot be read, as on macOS, it may have made any file."""

    def __init__(self, mark: str, roots: Iterable[Path]) -> None:
        self._mark = mark
        # The first count leaves out pipes and sockets, but only a file system on a plain disk is sure to keep it.
        self._counter = b"write_bytes:" if all(map(is_on_plain_disk, roots)) else b"wchar:"
        self._proc: Path | None = None  # the sandbox's own /proc, which lists just the command's processes
        self._counts: _Counts = {}
        self._idle_since = time.time()

    def update(self) -> None:
        """Call this often, and after a file was found."""
        counts = {}
        with suppress(OSError):  # A process has ended meanwhile.
            counts = self._read_counts()
        if not counts or counts != self._counts:
            self._counts, self._idle_since = counts, time.time()

    def may_have_made(self, path: str) -> bool:
        """A file is not the command's if that has written nothing, and started nothing, since before it was written."""
        try:
            status = os.lstat(path)
        except OSError:
            return True
        return stat.S_ISLNK(status.st_mode) or not self._idle_since < status.st_mtime <= status.st_ctime

    def _read_counts(self) -> _Counts:
        if CAN_MOUNT and not (self._proc and self._proc.exists()):
            views = (Path(f"/proc/{pid}/root/proc") for pid in marked({self._mark}))
            self._proc = next((view for view in views if not view.samefile("/proc")), None)
        counts = {}
        for process in self._proc.glob("[0-9]*") if self._proc else ():
            io = (process / "io").read_bytes().split()
            # Each child that has ended adds to this count of page faults, even one as short as `mv`.
            faults_of_children = (process / "stat").read_bytes().rpartition(b")")[2].split()[8]
            counts[process.name] = (io[io.index(self._counter) + 1], faults_of_children)
        return counts
