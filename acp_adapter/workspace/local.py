"""The workspace that needs no editor: the local disk, and shell commands that run as our own children."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence, Set
from contextlib import ExitStack, asynccontextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.abc import Process

from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.interfaces import Running, Workspace
from acp_adapter.workspace.machine import Machine, Watchdog
from acp_adapter.workspace.processes import Sweep, environment, group_lives, spawn

T = TypeVar("T")

KEPT_BYTES = 2 << 20  # This much is kept of each end of a command's output.
# Nobody is there to answer a pager, an editor or a password prompt.
UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.005, 0.5
_LEFT_BEHIND = b"\n[Processes that the command left running were stopped. Start a server with run_in_background.]"


def local_workspace(
    cwd: Path, extra_directories: Iterable[Path], hidden: Callable[[], Set[str]], machine: Machine
) -> Workspace:
    """`hidden` is called as each command starts, and gives the environment variables to keep from it."""
    roots = tuple(Path(os.path.realpath(root)) for root in (cwd, *extra_directories))
    commands = _LocalCommands(cwd, hidden, machine.watchdog)
    return Workspace(
        cwd=cwd, roots=roots, files=DiskFiles(), commands=commands, hidden_variables=hidden, machine=machine
    )


@cache
def shell() -> str:
    """The path of bash. Models write for it, whatever the user's own shell is."""
    return shutil.which("bash") or "/bin/sh"


class _LocalCommands:
    """`Commands` that run as our own child processes."""

    def __init__(self, cwd: Path, hidden: Callable[[], Set[str]], watchdog: Watchdog) -> None:
        self._cwd = cwd
        self._hidden = hidden
        self._watchdog = watchdog

    @asynccontextmanager
    async def start(self, line: str, launcher: Sequence[str] = ()) -> AsyncIterator[Running]:
        env = environment(self._hidden()) | UNATTENDED | {"PWD": str(self._cwd)}
        # With the event loop's own pipe, the shell's exit would go unseen while any child held the pipe open.
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        with ExitStack() as reading, ExitStack() as writing, ExitStack() as watching:
            reading.callback(os.close, reader)
            writing.callback(os.close, writer)
            # A command that finishes may have meant to leave a daemon, such as a database or a build server.
            # In a sandbox it may not. Linux sees to that by itself.
            sweeps = launcher and sys.platform == "darwin"
            command, mark = [*launcher, shell(), "-c", line], self._watchdog.new_mark()
            sweep: Sweep = "always" if sweeps else "if_stopped"
            async with spawn(command, self._cwd, env, stdout=writer, stderr=writer, sweep=sweep, mark=mark) as process:
                watching.enter_context(self._watchdog.watching(process.pid))
                writing.close()
                yield _LocalCommand(process, reader, mark)


class _LocalCommand:
    terminal = None

    def __init__(self, process: Process, pipe: int, mark: str) -> None:
        self.mark = mark
        self._process = process
        self._pipe = pipe
        self._output = _HeadAndTail()

    async def wait(self) -> int:
        code = await self._collect_during(self._process.wait)
        return code if code >= 0 else 128 - code

    async def linger(self, seconds: float) -> None:
        if group_lives(self._process.pid):
            with anyio.move_on_after(seconds):
                await self._collect_during(self._wait_for_group)
        self._read()
        if group_lives(self._process.pid):
            self._output.add(_LEFT_BEHIND)

    async def output(self) -> str:
        return self._output.text()

    async def _wait_for_group(self) -> None:
        """It polls, because the group's members are not our children and so we cannot wait for them."""
        pause = _FIRST_POLL_SECONDS
        while group_lives(self._process.pid):
            await anyio.sleep(pause)
            pause = min(2 * pause, _SLOWEST_POLL_SECONDS)

    async def _collect_during(self, wait: Callable[[], Awaitable[T]]) -> T:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._collect)
            result = await wait()
            tasks.cancel_scope.cancel()
        self._read()
        return result

    async def _collect(self) -> None:
        while self._read():
            await anyio.wait_readable(self._pipe)

    def _read(self) -> bool:
        """Take what is in the pipe. False once every writer has closed it."""
        try:
            chunk = os.read(self._pipe, 1 << 18)
        except BlockingIOError:
            return True
        self._output.add(chunk)
        return bool(chunk)


class _HeadAndTail:
    """Keeps the start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, chunk: bytes) -> None:
        room = KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[:-KEPT_BYTES]
        self._total += len(chunk)

    def text(self) -> str:
        dropped = self._total - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes were dropped here.]\n".encode() if dropped else b""
        return b"".join((self._head, gap, self._tail)).decode(errors="replace")
