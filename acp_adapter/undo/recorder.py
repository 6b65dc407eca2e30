"""Records the changes of the running turn in its checkpoint.

The user can edit files during a turn, so the turn is not compared as a whole. Whatever writes a file itself reports
both versions. A command cannot, so the workspace is compared just before and just after it. Until one of the two
happens, a turn costs nothing: no file is written and no process starts.

The user can also save a file while a command runs, and no system tells who wrote a file. Programs mostly write as they
start or end, so a file that was saved at any other time is doubted, and /undo leaves it unless told otherwise.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import anyio
from msgspec.structs import replace

from acp_adapter.config.home import home, worktrees_folder
from acp_adapter.errors import Failure
from acp_adapter.text import valid_utf8
from acp_adapter.undo.checkpoints import (
    MAX_BYTES,
    CheckpointEntry,
    Checkpoints,
    JobsEnded,
    Remark,
    Source,
    Step,
    Title,
    append,
)
from acp_adapter.workspace.git.versions import Version, same, status_of
from acp_adapter.workspace.interfaces import Files

if TYPE_CHECKING:
    from acp_adapter.undo.watchers import Watchers

_STILL_RUNNING = "A background command was still running when the turn ended, and may have changed more files."
_NEAR_NS = 10**9  # A file that was saved this near to a program's start or end counts as its work.
_TOO_MUCH = f"The turn's changes passed {MAX_BYTES >> 20} MiB, and the later ones were not recorded."


class BackgroundCommand(Protocol):
    ended: anyio.Event
    ended_ns: int


def checkpoints_of(session_id: str) -> Checkpoints:
    return Checkpoints(home() / "checkpoints" / session_id)


class ChangeRecorder:
    """One session's recorder, which its subagents share."""

    def __init__(self, checkpoints: Checkpoints, roots: Sequence[Path], warn: Callable[[str], None]) -> None:
        self.checkpoints = checkpoints
        self._roots, self._warn = roots, warn
        self._running = checkpoints.folder / "running"  # It exists while a command runs, and so after a crash.
        self._given_up: dict[Path, str] = {}
        self._lock = anyio.Lock(fast_acquire=True)
        self._at_end = AsyncExitStack()
        self._title = ""
        self._checkpoint: Path | None = None
        self._is_empty = True
        self._watchers: Watchers | None = None
        self._commands = 0
        self._looks = 0  # how many have begun
        self._jobs: list[BackgroundCommand] = []  # the background commands that were running at the last look
        self._moments: list[int] = []  # when a program started or ended, since the last look
        self._outlived: Path | None = None  # the last turn's checkpoint, if a background command outlived that turn
        self._edited: dict[bytes, Version | None] = {}  # what was written since the last look

    @property
    def has_changes(self) -> bool:
        """Whether the running turn has recorded anything yet."""
        return bool(self._checkpoint) and not self._is_empty

    @asynccontextmanager
    async def turn(self, title: str) -> AsyncIterator[None]:
        """The caller holds the session's lock, so no other process is using its checkpoints."""
        if os.path.exists(self._running):
            await self._finish_killed_turn()
        elif self._outlived and [self._outlived] == self.checkpoints.paths("*")[:1]:
            await self._record_since_last_turn(own_until=0)
        self._outlived = None
        self._title, self._checkpoint = title, None
        try:
            yield
        finally:
            if self._watchers or self._checkpoint:
                with anyio.CancelScope(shield=True):
                    await self._finish_turn()

    @asynccontextmanager
    async def command(self) -> AsyncIterator[None]:
        """Whatever changes in the workspace within this context is the turn's work."""
        looks = self._looks
        async with self._lock:
            await self._record_changes(looks)
            if not self._commands:
                await (self._watchers or await self._start_watching()).catch_up()
                self._edited.clear()
                with self._warning_on_error():
                    self._open_checkpoint()
                    self._running.touch()
            self._commands += 1
        self.note_activity()
        try:
            yield
        finally:
            self.note_activity()
            looks = self._looks
            with anyio.CancelScope(shield=True):
                async with self._lock:
                    try:
                        await self._record_changes(looks)
                    finally:
                        self._commands -= 1
                    if not self._commands:
                        with suppress(OSError):
                            self._running.unlink()

    def note_activity(self) -> None:
        """A program of the agent's starts or ends now. Another ACP agent has many, all within one `command`."""
        if self._commands:
            self._moments.append(time.time_ns())

    def add_job(self, job: BackgroundCommand) -> None:
        """Call this within `command`, for a command that goes on in the background. Outside it, this does nothing."""
        if self._commands:
            self._jobs.append(job)

    async def before_edit(self) -> None:
        """Record what running commands have done so far, so that each file's steps are in order."""
        if self._commands or self._jobs:
            looks = self._looks
            async with self._lock:
                await self._record_changes(looks)

    def edited(self, path: Path, before: Version | None, after: Version | None) -> None:
        if path.is_relative_to(worktrees_folder().resolve()):
            return
        if any(path.is_relative_to(root) for root in self._roots):
            self._edited[bytes(path)] = after
            self._add([Step(bytes(path), before, after, since=time.time_ns())])
        else:
            self._add([Remark(valid_utf8(f"{path} is outside the workspace, so it stays as it is."))])

    async def write(self, files: Files, path: Path, before: bytes | None, after: bytes) -> bytes:
        """Like `files.write`. The edit is recorded first, so that no crash can leave it unrecorded."""
        mode = status.st_mode if (status := status_of(path.parent, path.name)) else stat.S_IFREG | 0o644
        old, new = None if before is None else Version(before, mode), Version(after, mode)
        self.edited(path, old, new)
        try:
            saved = await files.write(path, after)
        except Failure:
            self.edited(path, new, old)
            raise
        if saved != after:
            self.edited(path, new, Version(saved, mode))
        return saved

    async def _start_watching(self) -> Watchers:
        from acp_adapter.undo.watchers import Watchers, touch_if_we_are_killed

        with suppress(Failure):
            await self._at_end.enter_async_context(touch_if_we_are_killed(self._running))
        self._watchers = Watchers(self.checkpoints, self._roots, self._given_up, self._warn)
        return self._watchers

    async def _record_changes(self, looks: int) -> None:
        """`looks` is their count when the caller began to wait. A later look serves it too, so a swarm shares them."""
        if not (self._watchers and (self._commands or self._jobs)) or self._looks > looks:
            return
        self._looks += 1
        source: Source = "command" if self._commands else "background"
        moments = [*self._moments, *(job.ended_ns for job in self._jobs)]
        self._moments, self._jobs = self._moments[-1:], [job for job in self._jobs if not job.ended.is_set()]
        with anyio.CancelScope(shield=True):
            entries = await self._watchers.changes(source)
        edited, self._edited = self._edited, {}
        # An edit that was made meanwhile has its own step, so only what came after it is new.
        entries = [
            replace(each, before=edited[each.path]) if isinstance(each, Step) and each.path in edited else each
            for each in entries
            if not (isinstance(each, Step) and each.path in edited and same(edited[each.path], each.after))
        ]
        moments += self._moments
        self._add(_doubted_unless(lambda saved: any(abs(saved - each) < _NEAR_NS for each in moments), entries))

    async def _finish_turn(self) -> None:
        await self._record_changes(self._looks)
        if self._jobs:
            self._add([Remark(_STILL_RUNNING)])
            self._outlived = self._checkpoint
        elif self._watchers and not self._is_empty:
            self._add([JobsEnded()])
        with suppress(OSError):
            if self._checkpoint and self._is_empty:
                self._checkpoint.unlink()
            self.checkpoints.prune()
        self._watchers, self._jobs, self._moments = None, [], []
        self._edited.clear()
        await self._at_end.aclose()

    async def _finish_killed_turn(self) -> None:
        """Record what the command had done when its process died. A file that is newer may be the user's work."""
        with self._warning_on_error():
            await self._record_since_last_turn(own_until=self._running.stat().st_mtime_ns)
            self._running.unlink()

    async def _record_since_last_turn(self, own_until: int) -> None:
        """Add to the last turn what has changed since its last look. Files saved after `own_until` are doubted."""
        from acp_adapter.undo.watchers import Watchers

        with self._warning_on_error(), anyio.CancelScope(shield=True):
            (watchers := Watchers(self.checkpoints, self._roots, {}, self._warn)).resume()
            entries = await watchers.changes("command" if own_until else "unknown")
            for path in self.checkpoints.paths("undo")[:1]:
                append(path, _doubted_unless(lambda saved: saved <= own_until, entries))

    def _add(self, entries: Sequence[CheckpointEntry]) -> None:
        if not entries:
            return
        with self._warning_on_error():
            path = self._open_checkpoint()
            append(path, entries if path.stat().st_size < MAX_BYTES else [Remark(_TOO_MUCH)])
            self._is_empty = False
            os.utime(self.checkpoints.folder, ns=(now := time.time_ns(), now))

    def _open_checkpoint(self) -> Path:
        if not self._checkpoint:
            self._checkpoint, self._is_empty = self.checkpoints.push("undo", [Title(self._title)]), True
        return self._checkpoint

    @contextmanager
    def _warning_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warn(f"Changes cannot be recorded for /undo in {self.checkpoints.folder}: {error.strerror}.")


def _doubted_unless(is_own_time: Callable[[int], bool], entries: Sequence[CheckpointEntry]) -> list[CheckpointEntry]:
    """A deleted file has no time. It is not doubted, since bringing it back loses nothing."""

    def judged(entry: CheckpointEntry) -> CheckpointEntry:
        with suppress(OSError):
            if isinstance(entry, Step) and entry.after and not is_own_time(os.lstat(entry.path).st_ctime_ns):
                return replace(entry, source="unknown")
        return entry

    return list(map(judged, entries))
