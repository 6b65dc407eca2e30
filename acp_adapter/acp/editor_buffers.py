"""Decides which is newer when the editor's buffer for a file differs from the disk.

ACP does not say whether a buffer is unsaved or has only not been reloaded. So we remember both versions at each
comparison, and go by which one has changed since. With no such record we go by git and by the file's time, and leave
what is still in doubt to the user.
"""

import re
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.errors import Failure
from acp_adapter.system import FILE_CLOCK_LAG_SECONDS
from acp_adapter.workspace.disk import digest, plain, styled_like
from acp_adapter.workspace.interfaces import Commands, Running, Settlement

Newer = Literal["same", "editor", "disk", "both", "unknown"]

_WORD_OR_SIGN = re.compile(rb"\w+|\S")


class Comparison(Struct, frozen=True):
    """The digests of a file's two versions when they were last compared, and the result."""

    disk: str | None
    editor: str
    newer: Newer
    verbatim: bool  # The editor served a BOM or CRLF, as on disk.


class _CommandPeriod(Struct):
    start: float
    end: float = float("inf")


class BufferTracker:
    """What is known of one editor's buffers. All the sessions of a connection share it."""

    def __init__(self) -> None:
        self.comparisons: dict[Path, Comparison] = {}
        self.command_periods: deque[_CommandPeriod] = deque(maxlen=1000)
        self._connected = time.time() - FILE_CLOCK_LAG_SECONDS
        self._trusts_editor = False

    async def compare(self, path: Path, on_disk: bytes | None, in_editor: bytes) -> Newer:
        disk, editor = None if on_disk is None else digest(on_disk), digest(in_editor)
        last = self.comparisons.get(path)
        newer: Newer
        if disk == editor:
            newer = "same"
        elif last is None or (disk != last.disk and editor != last.editor):
            newer = await self._without_a_record(path, on_disk or b"", in_editor)
        elif disk != last.disk:
            newer = "disk" if last.newer in ("same", "disk") else "both"
        elif editor != last.editor and last.newer != "unknown":
            newer = "editor" if last.newer in ("same", "editor") else "both"
        else:
            newer = last.newer
        if newer == "unknown" and self._trusts_editor:
            newer = "editor"
        self.comparisons[path] = Comparison(disk, editor, newer, on_disk == in_editor != plain(in_editor))
        return newer

    def settle(self, path: Path, choice: Settlement) -> None:
        """The user has said which of the two versions that were last compared counts."""
        self._trusts_editor |= choice == "always the editor"
        if last := self.comparisons.get(path):
            self.comparisons[path] = replace(last, newer="disk" if choice == "disk" else "editor")

    async def _without_a_record(self, path: Path, on_disk: bytes, in_editor: bytes) -> Newer:
        # Text that git has stored was not just typed, and cannot be lost. A pull leaves such a buffer behind.
        if in_editor and await _is_in_git(path, plain(in_editor), styled_like(on_disk, in_editor)):
            return "disk"
        try:
            changed = path.stat().st_ctime
        except OSError:
            changed = time.time()
        if any(period.start <= changed <= period.end for period in self.command_periods):
            return "both"
        if _only_adds(on_disk, in_editor):
            return "editor"
        # The buffer may be older than the connection too, so it wins unasked only if git has a copy of the file.
        if changed < self._connected and await _is_in_git(path, on_disk, plain(on_disk)):
            return "editor"
        return "unknown"


def _only_adds(old: bytes, new: bytes) -> bool:
    old, new = plain(old), plain(new)
    words = iter(_WORD_OR_SIGN.findall(new))
    # Each `in` consumes the iterator, so this tests for a subsequence in linear time.
    return len(new) > len(old) and all(word in words for word in _WORD_OR_SIGN.findall(old))


async def _is_in_git(path: Path, *forms: bytes) -> bool:
    """Whether the repository that holds `path` has stored a text in one of these forms."""
    from acp_adapter.workspace.git.command import Git

    with suppress(Failure):
        git = Git(path.parent)
        for text in set(forms):
            blob = (await git.run("hash-object", "--no-filters", "--stdin", stdin=text)).stdout.decode().strip()
            if (await git.run("cat-file", "-e", blob, check=False)).code == 0:
                return True
    return False


class TrackedCommands:
    """Records when commands run, because a file that changes meanwhile may be newer than its buffer."""

    def __init__(self, inner: Commands, tracker: BufferTracker) -> None:
        self._inner = inner
        self._tracker = tracker

    @asynccontextmanager
    async def start(self, line: str, launcher: Sequence[str] = ()) -> AsyncIterator[Running]:
        period = _CommandPeriod(time.time() - FILE_CLOCK_LAG_SECONDS)
        self._tracker.command_periods.append(period)
        try:
            async with self._inner.start(line, launcher) as running:
                yield running
        finally:
            period.end = time.time()
