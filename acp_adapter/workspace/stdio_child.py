"""Supervises a child process that speaks a protocol on stdio: an MCP server, or another ACP agent."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import anyio
from anyio.abc import Process

from acp_adapter.tasks import task_group
from acp_adapter.workspace.processes import launchable, spawn

_KEPT_ERROR_BYTES = 4096


class StdioChild:
    """The child's stdin and stdout, and what is needed to say why it stopped."""

    def __init__(self, process: Process, exit_seconds: float) -> None:
        assert process.stdin
        assert process.stdout
        self.stdin, self.stdout = process.stdin, process.stdout
        self._process, self._exit_seconds = process, exit_seconds
        self._errors = b""
        self._errors_ended = anyio.Event()

    @property
    def error_output(self) -> str:
        """The end of what the child wrote to stderr."""
        return self._errors.decode(errors="replace").strip()

    async def exit_code(self) -> int | None:
        """Give the child a moment to exit and to finish its error output. Returns None if it still runs."""
        with anyio.move_on_after(self._exit_seconds):
            await self.wait_for_exit()
            await self._errors_ended.wait()
        return self._process.returncode

    async def wait_for_exit(self, poll_seconds: float = 0.005) -> None:
        # `Process.wait` would also wait for any descendant that has inherited the pipes.
        while self._process.returncode is None:  # noqa: ASYNC110
            await anyio.sleep(poll_seconds)

    async def _keep_errors(self) -> None:
        assert self._process.stderr
        async for chunk in self._process.stderr:
            self._errors = (self._errors + chunk)[-_KEPT_ERROR_BYTES:]
        self._errors_ended.set()

    async def _ask_to_exit(self) -> None:
        with anyio.move_on_after(self._exit_seconds, shield=True), suppress(anyio.BrokenResourceError, OSError):
            await self.stdin.aclose()
            await self.wait_for_exit()


@asynccontextmanager
async def stdio_child(
    command: Sequence[str], cwd: Path, env: Mapping[str, str], exit_seconds: float, launcher: Sequence[str] = ()
) -> AsyncIterator[StdioChild]:
    """Run a child, given as a user writes it, for the length of the block, and under the `launcher` if there is one.

    Afterwards its stdin is closed and it has `exit_seconds` to exit. Then it is killed, with all that it started.
    """
    command, env = launchable(command, cwd, env)
    async with spawn([*launcher, *command], cwd, env, stdin=PIPE) as process, task_group() as tasks:
        child = StdioChild(process, exit_seconds)
        tasks.start_soon(child._keep_errors)
        try:
            yield child
        finally:
            await child._ask_to_exit()
            tasks.cancel_scope.cancel()
