"""Records the changes of the running turn in its checkpoint.

The user can edit files during a turn, so the turn is not compared as a whole. Whatever writes a file itself reports
both versions. A command cannot, so the workspace is compared just before and just after it, and `attribution` judges
what is found. Until one of the two happens, a turn costs nothing: no file is written and no process starts.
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
import msgspec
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
    Run,
    Source,
    Step,
    Title,
    append,
)
from acp_adapter.workspace.git.folders import empty_folder_above
from acp_adapter.workspace.git.versions import Version, same, status_of
from acp_adapter.workspace.interfaces import Files

if TYPE_CHECKING:
    from acp_adapter.undo.watchers import Watchers

_STILL_RUNNING = "A background command was still running when the turn ended, and may have changed more files."
_TOO_MUCH = f"The turn's changes passed {MAX_BYTES >> 20} MiB, and the later ones were not recorded."


class BackgroundCommand(Protocol):
    line: str
    ended_ns: int  # 0 while it runs


def checkpoints_of(session_id: str) -> Checkpoints:
    return Checkpoints(home() / "checkpoints" / session_id)


class ChangeRecorder:
    """One session's recorder, which its subagents share."""

    def __init__(self, checkpoints: Checkpoints, roots: Sequence[Path], warn: Callable[[str], None]) -> None:
        self.checkpoints = checkpoints
        self._roots, self._warn = roots, warn
        self._running_file = checkpoints.folder / "running"  # It lists the runs in progress, and so outlasts a crash.
        self._given_up: dict[Path, str] = {}
        self._lock = anyio.Lock(fast_acquire=True)
        self._at_end = AsyncExitStack()
        self._title = ""
        self._began = 0
        self._checkpoint: Path | None = None
        self._is_empty = True
        self._watchers: Watchers | None = None
        self._looks = 0  # how many have begun
        self._running: list[Run] = []  # A run stays here until the look after its end.
        self._reported: list[Run] = []  # the runs of other ACP agents' tools since the last look
        self._last_activity = 0
        self._jobs: list[BackgroundCommand] = []  # the background commands that were running at the last look
        self._outlived: Path | None = None  # the last turn's checkpoint, if a background command outlived that turn
        self._edited: dict[bytes, Version | None] = {}  # what was written since the last look
        self._agents_files: set[bytes] = set()  # These two are the files that each has changed in this turn.
        self._users_files: set[bytes] = set()

    @property
    def has_changes(self) -> bool:
        """Whether the running turn has recorded anything yet."""
        return bool(self._checkpoint) and not self._is_empty

    @asynccontextmanager
    async def turn(self, title: str) -> AsyncIterator[None]:
        """The caller holds the session's lock, so no other process is using its checkpoints."""
        self._agents_files, self._users_files = set(), set()
        if os.path.exists(self._running_file):
            await self._finish_killed_turn()
        elif self._outlived and [self._outlived] == self.checkpoints.paths("*")[:1]:
            await self._record_since_last_turn([])
        self._outlived = None
        self._title, self._began, self._checkpoint = title, time.time_ns(), None
        try:
            yield
        finally:
            if self._watchers or self._checkpoint:
                with anyio.CancelScope(shield=True):
                    await self._finish_turn()

    @asynccontextmanager
    async def command(self, line: str = "") -> AsyncIterator[None]:
        """Run a program within this context. Give its shell line if it has one."""
        looks = self._looks
        async with self._lock:
            await self._record_changes(looks)
            if not self._running:
                await self._catch_up()
            self._running.append(run := Run(valid_utf8(line), time.time_ns()))
            self._last_activity = run.start
            with self._warning_on_error():
                self._open_checkpoint()
                self._running_file.write_bytes(msgspec.json.encode(self._running))
        try:
            yield
        finally:
            run.end, looks = time.time_ns(), self._looks
            with anyio.CancelScope(shield=True):
                async with self._lock:
                    try:
                        await self._record_changes(looks)
                    finally:
                        self._running.remove(run)
                    if not self._running:
                        with suppress(OSError):
                            self._running_file.unlink()

    def note_activity(self) -> None:
        """A tool of another ACP agent starts or ends now. That agent has many, all within one `command`."""
        if self._running:
            self._reported.append(run := Run("", self._last_activity, time.time_ns()))
            self._last_activity = run.end

    def add_job(self, job: BackgroundCommand) -> None:
        """Call this within `command`, for a command that goes on in the background. Outside it, this does nothing."""
        if self._running:
            self._jobs.append(job)

    async def before_edit(self) -> None:
        """Record what running commands have done so far, so that each file's steps are in order."""
        if self._running or self._jobs:
            looks = self._looks
            async with self._lock:
                await self._record_changes(looks)

    def edited(self, path: Path, before: Version | None, after: Version | None) -> None:
        if path.is_relative_to(worktrees_folder().resolve()):
            return
        if any(path.is_relative_to(root) for root in self._roots):
            self._edited[bytes(path)] = after
            self._add([Step(bytes(path), before, after, since=time.time_ns())])
        elif not (before and stat.S_ISDIR(before.mode)):
            self._add([Remark(valid_utf8(f"{path} is outside the workspace, so it stays as it is."))])

    async def write(self, files: Files, path: Path, before: bytes | None, after: bytes) -> bytes:
        """Like `files.write`. The edit is recorded first, so that no crash can leave it unrecorded."""
        mode = status.st_mode if (status := status_of(path.parent, path.name)) else stat.S_IFREG | 0o644
        old, new = None if before is None else Version(before, mode), Version(after, mode)
        if before is None and (empty := empty_folder_above(path)):
            folder, version = empty
            self.edited(folder, version, version)
        self.edited(path, old, new)
        try:
            saved = await files.write(path, after)
        except Failure:
            self.edited(path, new, old)
            raise
        if saved != after:
            self.edited(path, new, Version(saved, mode))
        return saved

    async def _catch_up(self) -> None:
        """What has changed while none of the agent's programs ran is not their work."""
        from acp_adapter.undo.watchers import Watchers, touch_if_we_are_killed

        if not self._watchers:
            with suppress(Failure):
                await self._at_end.enter_async_context(touch_if_we_are_killed(self._running_file))
            self._watchers = Watchers(self.checkpoints, self._roots, self._given_up, self._warn)
        await self._watchers.catch_up()
        self._users_files |= self._watchers.saved_since(self._began) - self._agents_files
        self._edited.clear()

    async def _record_changes(self, looks: int) -> None:
        """`looks` is their count when the caller began to wait. A later look serves it too, so a swarm shares them."""
        if not (self._watchers and (self._running or self._jobs)) or self._looks > looks:
            return
        self._looks += 1
        source: Source = "command" if self._running else "background"
        jobs, self._jobs = self._jobs, [job for job in self._jobs if not job.ended_ns]
        reported, self._reported = self._reported, []
        with anyio.CancelScope(shield=True):
            entries = await self._watchers.changes(source)
        edited, self._edited = self._edited, {}
        # An edit that was made meanwhile has its own step, so only what came after it is new.
        entries = [
            replace(each, before=edited[each.path]) if isinstance(each, Step) and each.path in edited else each
            for each in entries
            if not (isinstance(each, Step) and each.path in edited and same(edited[each.path], each.after))
        ]
        runs = [replace(run, end=run.end or time.time_ns()) for run in (*self._running, *reported, *self._reported)]
        runs += (Run(job.line, 0, job.ended_ns) for job in jobs if job.ended_ns)
        self._add(self._judged(entries, runs))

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
        self._watchers, self._jobs, self._reported = None, [], []
        self._edited.clear()
        await self._at_end.aclose()

    async def _finish_killed_turn(self) -> None:
        """Record what the commands had done when our process died. The file's time says when that was."""
        with self._warning_on_error():
            runs = [Run("", 0)]
            with suppress(msgspec.DecodeError):
                runs = msgspec.json.decode(self._running_file.read_bytes(), type=list[Run])
            died = self._running_file.stat().st_mtime_ns
            await self._record_since_last_turn([replace(run, end=run.end or died) for run in runs])
            self._running_file.unlink()

    async def _record_since_last_turn(self, runs: Sequence[Run]) -> None:
        """Add to the last turn what has changed since its last look."""
        from acp_adapter.undo.watchers import Watchers

        with self._warning_on_error(), anyio.CancelScope(shield=True):
            (watchers := Watchers(self.checkpoints, self._roots, {}, self._warn)).resume()
            entries = await watchers.changes("command")
            for path in self.checkpoints.paths("undo")[:1]:
                append(path, self._judged(entries, runs))

    def _judged(self, entries: Sequence[Step | Remark], runs: Sequence[Run]) -> list[Step | Remark]:
        if not entries:
            return []
        from acp_adapter.undo.attribution import Attribution

        attribution = Attribution(runs, self._roots[0], self._users_files)
        return [attribution.judged(each) if isinstance(each, Step) else each for each in entries]

    def _add(self, entries: Sequence[CheckpointEntry]) -> None:
        if not entries:
            return
        self._agents_files.update(each.path for each in entries if isinstance(each, Step) and each.source != "unknown")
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
