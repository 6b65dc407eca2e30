"""Decides which is newer when the editor's buffer for a file differs from the disk.

ACP does not say whether a buffer is unsaved or has only not been reloaded. So we remember both versions at each
comparison, and go by which one has changed since. With no such record, the buffer counts as newer only if it holds all
of the disk's text and is not an old version from git.
"""

import re
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence, Set
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.workspace.disk import digest, plain
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.interfaces import Commands, Running

Newer = Literal["same", "editor", "disk", "both", "unknown"]

_CLOCK_SLACK_SECONDS = 0.02  # File times come from a coarser clock.
_WORD_OR_SIGN = re.compile(rb"\w+|\S")


class Comparison(Struct, frozen=True):
    """The digests of a file's two versions when they were last compared, and the result."""

    disk: str | None
    editor: str
    newer: Newer
    verbatim: bool  # The editor served a BOM or CRLF, as on disk.


class _Period(Struct):
    start: float
    end: float = float("inf")


class BufferTracker:
    """What is known of one editor's buffers. All the sessions of a connection share it."""

    def __init__(self) -> None:
        self.comparisons: dict[Path, Comparison] = {}
        self.command_periods: deque[_Period] = deque(maxlen=1000)

    async def compare(self, path: Path, on_disk: bytes | None, in_editor: bytes) -> Newer:
        disk, editor = None if on_disk is None else digest(on_disk), digest(in_editor)
        last = self.comparisons.get(path)
        newer: Newer
        if disk == editor:
            newer = "same"
        elif last is None or (disk != last.disk and editor != last.editor):
            newer = await self._without_a_record(path, plain(on_disk or b""), plain(in_editor))
        elif disk != last.disk:
            newer = "disk" if last.newer in ("same", "disk") else "both"
        elif editor != last.editor and last.newer != "unknown":
            newer = "editor" if last.newer in ("same", "editor") else "both"
        else:
            newer = last.newer
        self.comparisons[path] = Comparison(disk, editor, newer, on_disk == in_editor != plain(in_editor))
        return newer

    async def _without_a_record(self, path: Path, on_disk: bytes, in_editor: bytes) -> Newer:
        with suppress(OSError):
            changed = path.stat().st_ctime
            if any(period.start <= changed <= period.end for period in self.command_periods):
                return "both"
        # Each `in` consumes the iterator, so this tests for a subsequence in linear time.
        words = iter(_WORD_OR_SIGN.findall(in_editor))
        only_adds = len(in_editor) > len(on_disk) and all(word in words for word in _WORD_OR_SIGN.findall(on_disk))
        return "editor" if only_adds and not await _is_in_git(path, in_editor) else "unknown"


async def _is_in_git(path: Path, text: bytes) -> bool:
    """Text that git has stored was not just typed. A pull that only removed lines leaves such a buffer behind."""
    with suppress(Failure):
        git = Git(path.parent)
        blob = (await git.run("hash-object", "--no-filters", "--stdin", stdin=text)).stdout.decode().strip()
        return (await git.run("cat-file", "-e", blob, check=False)).code == 0
    return False


class TrackedCommands:
    """Records when commands run, because a file that changes meanwhile may be newer than its buffer."""

    def __init__(self, inner: Commands, tracker: BufferTracker) -> None:
        self._inner = inner
        self._tracker = tracker

    def hidden(self) -> Set[str]:
        return self._inner.hidden()

    @asynccontextmanager
    async def start(self, line: str, launcher: Sequence[str] = ()) -> AsyncIterator[Running]:
        period = _Period(time.time() - _CLOCK_SLACK_SECONDS)
        self._tracker.command_periods.append(period)
        try:
            async with self._inner.start(line, launcher) as running:
                yield running
        finally:
            period.end = time.time()
