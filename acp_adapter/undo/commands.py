"""Records what the commands of one turn change. MCP tools, hooks and other ACP agents count as commands here.

The workspace is compared just before and just after each, and `attribution` judges the changes that are found.
"""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Protocol

import anyio
import msgspec
from msgspec.structs import replace

from acp_adapter.errors import Failure
from acp_adapter.text import valid_utf8
from acp_adapter.undo.attribution import Attribution, Run
from acp_adapter.undo.checkpoints import CheckpointWriter, JobsEnded, Remark, Source, Step, append
from acp_adapter.undo.watchers import Watchers
from acp_adapter.workspace.git.versions import Version, same
from acp_adapter.workspace.processes import spawn

_STILL_RUNNING = "A background command was still running when the turn ended, and may have changed more files."


class BackgroundCommand(Protocol):
    line: str
    ended_ns: int  # 0 while it runs


class CommandRecorder:
    def __init__(self, writer: CheckpointWriter, roots: Sequence[Path], given_up: dict[Path, str]) -> None:
        self.edited: dict[bytes, Version | None] = {}  # what file tools have written since the last comparison
        self._writer, self._cwd = writer, roots[0]
        self._watchers = Watchers(writer.checkpoints, roots, given_up, writer.warn)
        self._running_file = writer.checkpoints.running_file
        self._lock = anyio.Lock(fast_acquire=True)
        self._watchdog: AsyncExitStack | None = None
        self._comparisons = 0  # how many have begun
        self._running: list[Run] = []  # A run stays here until the comparison after its end.
        self._reported: list[Run] = []  # the runs of other ACP agents' tools since the last comparison
        self._last_activity = 0
        self._jobs: list[BackgroundCommand] = []  # the background commands that were running at the last comparison
        self._users_files: set[bytes] = set()  # those that the user was seen to save during this turn

    @asynccontextmanager
    async def running(self, line: str) -> AsyncIterator[None]:
        async with self._after_comparing():
            if not self._running:
                await self._catch_up()
            self._running.append(run := Run(valid_utf8(line), time.time_ns()))
            self._last_activity = run.start
            with self._writer.warning_on_error():
                self._writer.open()
                self._running_file.write_bytes(msgspec.json.encode(self._running))
        try:
            yield
        finally:
            run.end = time.time_ns()
            try:
                with anyio.CancelScope(shield=True):
                    await self.record_so_far()
            finally:
                self._running.remove(run)
            if not self._running:
                with suppress(OSError):
                    self._running_file.unlink()

    def note_activity(self, files: Sequence[str]) -> None:
        if self._running:
            self._reported.append(run := Run("", self._last_activity, time.time_ns(), files))
            self._last_activity = run.end

    def add_job(self, job: BackgroundCommand) -> None:
        if self._running:
            self._jobs.append(job)

    async def record_so_far(self) -> None:
        if self._running or self._jobs:
            async with self._after_comparing():
                pass

    async def finish(self) -> bool:
        """End the turn. Gives whether a background command is still running."""
        await self.record_so_far()
        if self._jobs:
            self._writer.add([Remark(_STILL_RUNNING)])
        elif not self._writer.is_empty:
            self._writer.add([JobsEnded()])
        if self._watchdog:
            await self._watchdog.aclose()
        return bool(self._jobs)

    async def complete_last_turn(self) -> None:
        """Add to it what has changed since its last comparison, after a crash or while a background command ran on."""
        with self._writer.warning_on_error(), anyio.CancelScope(shield=True):
            runs = self._killed_runs()
            self._watchers.resume()
            entries = await self._watchers.changes("command")
            for path in self._writer.checkpoints.paths("undo")[:1]:
                append(path, self._judged(entries, runs))
            self._running_file.unlink(missing_ok=True)

    def _killed_runs(self) -> list[Run]:
        if not self._running_file.exists():
            return []
        runs, died = [Run("", 0)], self._running_file.stat().st_mtime_ns
        with suppress(msgspec.DecodeError):  # Release 0.2.0 left the file empty.
            runs = msgspec.json.decode(self._running_file.read_bytes(), type=list[Run])
        return [replace(run, end=run.end or died) for run in runs]

    async def _catch_up(self) -> None:
        """What has changed while none of the agent's commands ran is not their work."""
        if not self._watchdog:
            self._watchdog = AsyncExitStack()
            with suppress(Failure):
                await self._watchdog.enter_async_context(_touch_if_we_are_killed(self._running_file))
        await self._watchers.catch_up()
        self._users_files |= self._watchers.saved_since(self._writer.began) - self._writer.agents_files.keys()
        self.edited.clear()

    @asynccontextmanager
    async def _after_comparing(self) -> AsyncIterator[None]:
        """Holds the lock. A comparison that begins while the caller waits for it serves too, so a swarm shares them."""
        begun = self._comparisons
        async with self._lock:
            if (self._running or self._jobs) and self._comparisons == begun:
                self._comparisons += 1
                await self._compare()
            yield

    async def _compare(self) -> None:
        source: Source = "command" if self._running else "background"
        jobs, self._jobs = self._jobs, [job for job in self._jobs if not job.ended_ns]
        reported, self._reported = self._reported, []
        with anyio.CancelScope(shield=True):
            entries = await self._watchers.changes(source)
        edited, self.edited = self.edited, {}
        # An edit that was made meanwhile has its own step, so only what came after it is new.
        entries = [
            replace(each, before=edited[each.path]) if isinstance(each, Step) and each.path in edited else each
            for each in entries
            if not (isinstance(each, Step) and each.path in edited and same(edited[each.path], each.after))
        ]
        runs = [replace(run, end=run.end or time.time_ns()) for run in (*self._running, *reported, *self._reported)]
        runs += (Run(job.line, 0, job.ended_ns) for job in jobs if job.ended_ns)
        self._writer.add(self._judged(entries, runs))

    def _judged(self, entries: Sequence[Step | Remark], runs: Sequence[Run]) -> list[Step | Remark]:
        steps = [each for each in entries if isinstance(each, Step)]
        attribution = Attribution(runs if steps else (), self._cwd, self._users_files, self._writer.agents_files)
        judged = attribution.judged(steps, ignored_file_is_gone=self._watchers.ignored_file_is_gone)
        return [*judged, *(each for each in entries if isinstance(each, Remark))]


def _touch_if_we_are_killed(path: Path) -> AbstractAsyncContextManager[object]:
    """Until the context is left, keep a watchdog that sets the file's time when our death closes its stdin."""
    command = ["/bin/sh", "-c", 'read _; [ -e "$0" ] && echo >> "$0"', str(path)]
    return spawn(command, Path("/"), {}, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, sweep="never")
