"""Records changes on disk before they are applied, so that they can be taken back after a crash."""

import fcntl
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

import anyio
import msgspec
from msgspec import Struct

from acp_adapter.locks import try_lock
from acp_adapter.workspace.git.versions import Change, Version

_POLL_SECONDS = 0.005


class _Stored(Struct, frozen=True):
    """An entry as it is on disk. Paths are bytes, because a file's name need not be UTF-8."""

    top: bytes
    steps: list[tuple[bytes, Version | None, Version | None]]


class JournalEntry(Struct, frozen=True):
    """One set of changes. Its file is locked for as long as a living process answers for them."""

    path: Path
    file: BinaryIO
    top: Path
    steps: Sequence[Change]

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.file.close()


class Journal:
    """A folder with one file for each patch that is applied, and not yet kept or taken back."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, top: Path, steps: Sequence[Change]) -> JournalEntry:
        stored = _Stored(bytes(top), [(os.fsencode(step.name), step.before, step.after) for step in steps])
        draft = self._folder / f"{time.time_ns()}-{os.urandom(4).hex()}.tmp"
        entry = JournalEntry(draft.with_suffix(".apply"), draft.open("xb"), top, steps)
        try:
            try_lock(entry.file, fcntl.LOCK_EX)
            entry.file.write(msgspec.msgpack.encode(stored))
            entry.file.flush()
            os.fsync(entry.file.fileno())
            draft.rename(entry.path)
        finally:
            draft.unlink(missing_ok=True)
        return entry

    def abandoned(self) -> Iterator[JournalEntry]:
        """The entries of processes that have died, newest first."""
        for path in sorted(self._folder.glob("*.apply"), reverse=True):
            with suppress(FileNotFoundError, msgspec.DecodeError), path.open("r+b") as file:
                if try_lock(file, fcntl.LOCK_EX) and path.exists():
                    stored = msgspec.msgpack.decode(file.read(), type=_Stored)
                    steps = [Change(os.fsdecode(name), before, after) for name, before, after in stored.steps]
                    yield JournalEntry(path, file, Path(os.fsdecode(stored.top)), steps)

    def lock(self, top: Path, *, shared: bool = False) -> AbstractAsyncContextManager[None]:
        """Held alone to write to a tree, and shared to take its snapshot, so that none holds half of a change."""
        return self._holding(top, "lock", fcntl.LOCK_SH if shared else fcntl.LOCK_EX)

    def confirming_lock(
        self, top: Path, *, shared: bool, on_wait: Callable[[], None] | None
    ) -> AbstractAsyncContextManager[None]:
        """Held alone while a tree has changes that their checks may yet take back."""
        return self._holding(top, "confirming.lock", fcntl.LOCK_SH if shared else fcntl.LOCK_EX, on_wait)

    def recovery_lock(self, top: Path) -> AbstractAsyncContextManager[None]:
        """Held to take back abandoned changes, so that no other check starts while that is half done."""
        return self._holding(top, "recovery.lock", fcntl.LOCK_EX)

    @asynccontextmanager
    async def _holding(
        self, top: Path, suffix: str, kind: int, on_wait: Callable[[], None] | None = None
    ) -> AsyncIterator[None]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / f"{crc32(bytes(top)):08x}.{suffix}").open("a+b") as file:
            while not try_lock(file, kind):  # A wait in flock could not be cancelled.
                if on_wait:
                    on_wait()
                await anyio.sleep(_POLL_SECONDS)
            yield
