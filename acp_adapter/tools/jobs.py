"""A session's background commands."""

import math
import os
import time

import anyio
from anyio.abc import TaskGroup

from acp_adapter.errors import Failure
from acp_adapter.workspace.interfaces import Commands, Running
from acp_adapter.workspace.processes import kill_marked

_MAX_RUNNING = 32
_MAX_KEPT = 64
_QUIET_SECONDS = 30
_POLL_SECONDS = 0.5


class Daemons:
    """The processes that some commands may have left behind by detaching them."""

    def __init__(self) -> None:
        self._marks: list[str] = []

    def expect_from(self, command: Running) -> None:
        self._marks.append(command.mark)

    async def kill(self) -> None:
        marks, self._marks = self._marks, []
        if marks:
            await kill_marked(*marks)


class Job:
    """One background command."""

    def __init__(self, line: str) -> None:
        self.id = f"job-{os.urandom(3).hex()}"  # It is random so that an id from before a restart names no new job.
        self.line = line
        self.state = "running"
        self.failed = False
        self.confined = False  # whether it runs in a sandbox
        self.ended = anyio.Event()
        self.ended_ns = 0  # when it ended, by the system's clock
        self._scope = anyio.CancelScope()
        self._running: Running | None = None
        self._output = ""
        self._reported = ""
        self._quiet_looks = 0  # how many looks in a row have found no new output

    async def run(self, commands: Commands, daemons: Daemons) -> None:
        try:
            async with commands.start(self.line) as running:
                self._running = running
                daemons.expect_from(running)
                self.state = await self._watch(running)
        except Failure as failure:
            self.state, self.failed = f"failed: {failure}", True
        finally:
            self.ended_ns = time.time_ns()
            self.ended.set()

    def stop(self) -> None:
        self._scope.cancel()

    async def new_output(self) -> str:
        """Gives the output since the last call. Once some has been dropped, it gives all that is kept."""
        output = await self._running.output() if self._running else self._output
        new, self._reported = output.removeprefix(self._reported), output
        self._quiet_looks = 0 if new else self._quiet_looks + 1
        return new

    async def wait_if_polled(self) -> None:
        """A model that keeps asking about a quiet job is waiting for it, and would pay for a step each time."""
        if self._quiet_looks < 2:
            return
        with anyio.move_on_after(_QUIET_SECONDS):
            while self._running and await self._running.output() == self._reported:
                with anyio.move_on_after(_POLL_SECONDS):
                    await self.ended.wait()

    async def _watch(self, running: Running) -> str:
        state = "stopped"
        try:
            with self._scope:
                code = await running.wait()
                await running.linger(math.inf)  # Models add `&` out of habit.
                state, self.failed = f"exited with code {code}", code != 0
            self._output = await running.output()
        finally:
            self._running = None
        return state


class Jobs:
    """The running and recent background commands. They end when `tasks` is cancelled."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._jobs: dict[str, Job] = {}
        self.daemons = Daemons()  # of the model's commands
        self.check_daemons = Daemons()  # of checks and `worktree_setup`, which a later check may need

    def start(self, line: str, commands: Commands) -> Job:
        ended = [job for job in self._jobs.values() if job.ended.is_set()]
        if len(self._jobs) - len(ended) >= _MAX_RUNNING:
            raise Failure(f"{_MAX_RUNNING} background commands are running already. Stop one with Job first.")
        if len(self._jobs) >= _MAX_KEPT:
            del self._jobs[ended[0].id]
        job = Job(line)
        self._jobs[job.id] = job
        self._tasks.start_soon(job.run, commands, self.daemons)
        return job

    def for_subagent(self) -> "Jobs":
        """A separate set, so that a subagent's commands can be stopped when it ends."""
        return Jobs(self._tasks)

    async def stop_all(self) -> None:
        """Stop every job and every daemon of the model's, and wait until their processes are gone."""
        for job in self._jobs.values():
            job.stop()
        for job in list(self._jobs.values()):
            await job.ended.wait()
        await self.daemons.kill()

    def get(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            known = ", ".join(self._jobs) or "none"
            raise Failure(f"There is no job {job_id[:100]!r}; jobs end with their session or subagent. Known: {known}.")
        return self._jobs[job_id]
