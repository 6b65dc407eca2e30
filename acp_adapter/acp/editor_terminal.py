"""Runs commands in the editor's terminal."""

import shlex
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.rpc.errors import RpcError
from acp_adapter.workspace.interfaces import Running, Workspace
from acp_adapter.workspace.local import KEPT_BYTES, UNATTENDED, shell
from acp_adapter.workspace.processes import MARK, CannotStart, kill_marked

_SendRequest = Callable[[str, Json], Awaitable[Any]]

_SCRIPT = "ACP_RUN"
_MAX_LAUNCHER_BYTES = 100_000  # Linux takes 128 KiB in one variable.
_STOP_SECONDS = 0.4  # how long a slow editor may hold up each step of ending a command


class EditorCommands:
    """`Commands` that each run in a new terminal of the editor's."""

    def __init__(self, local: Workspace, request: _SendRequest, tasks: TaskGroup) -> None:
        self._local = local
        self._request = request
        self._tasks = tasks

    @asynccontextmanager
    async def start(self, line: str, launcher: Sequence[str] = ()) -> AsyncIterator[Running]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        terminal = _RunningTerminal(self._request, self._local.machine.watchdog.new_mark())
        # It has a task of its own, because a terminal that is created after a cancel must still be released.
        self._tasks.start_soon(terminal.keep_open, self._create_params([*launcher, shell(), "-c"], line, terminal.mark))
        try:
            await terminal.created.wait()
            if terminal.terminal is None:
                raise CannotStart(f"The editor could not start the command: {terminal.error}")
            yield terminal
        finally:
            terminal.release_wanted.set()
            with anyio.move_on_after(_STOP_SECONDS, shield=True):
                await terminal.released.wait()

    def _create_params(self, launcher: list[str], line: str, mark: str) -> Json:
        """Editors title a terminal with its arguments, so all but the line itself travels in a variable."""
        if len(shlex.join(launcher).encode(errors="replace")) < _MAX_LAUNCHER_BYTES:
            unseen, seen = launcher, [line]
        else:
            unseen, seen = [], [*launcher, line]
        # ACP can add variables but not remove them, and editors differ in what they connect to stdin.
        keys = filter(str.isidentifier, sorted(self._local.hidden_variables()))
        script = f'{shlex.join(["unset", "-v", _SCRIPT, *keys])}; exec {shlex.join(unseen)} "$0" "$@" </dev/null'
        variables = {**UNATTENDED, MARK: mark, _SCRIPT: script}
        return {
            "command": "/bin/sh",
            "args": ["-c", f'eval "${{{_SCRIPT}?}}"', *seen],  # The ? fails if the editor dropped the variable.
            "cwd": str(self._local.cwd),
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "outputByteLimit": KEPT_BYTES,
        }


def _signal_named(name: str) -> int:
    """Editors say "SIGTERM", or use the system's description, such as "Terminated"."""
    return next((each for each in signal.Signals if name in (each.name, signal.strsignal(each))), signal.SIGKILL)


class _RunningTerminal:
    """One terminal in the editor, from its creation to its release."""

    def __init__(self, request: _SendRequest, mark: str) -> None:
        self.terminal: str | None = None
        self.error = "it gave no terminal id"
        self.mark = mark
        self.created, self.release_wanted, self.released = anyio.Event(), anyio.Event(), anyio.Event()
        self._request = request
        self._exited = False

    async def keep_open(self, params: Json) -> None:
        try:
            await self._create(params)
            self.created.set()
            await self.release_wanted.wait()
        finally:
            with anyio.CancelScope(shield=True):
                await self._end()
            self.released.set()

    async def wait(self) -> int:
        status = await self._call("wait_for_exit")
        match status:
            case {"signal": str(name)} if name:  # Zed gives an exit code of 1 with it
                return 128 + _signal_named(name)
            case {"exitCode": int(code)}:
                self._exited = True
                return code
        raise Failure("The editor did not say how the command ended.")

    async def linger(self, seconds: float) -> None:
        """Do nothing: an editor does not report processes that outlive the shell."""

    async def output(self) -> str:
        response = await self._call("output")
        match response:
            case {"output": str(text)}:
                return f"[The editor dropped part of this output.]\n{text}" if response.get("truncated") else text
        raise Failure("The editor did not give the command's output.")

    async def _create(self, params: Json) -> None:
        try:
            match await self._request("terminal/create", params):
                case {"terminalId": str(terminal)}:
                    self.terminal = terminal
        except RpcError as error:
            self.error = error.message

    async def _end(self) -> None:
        if not self._exited:
            await kill_marked(self.mark)  # an editor may kill only the shell, or be gone
        if self.terminal is not None:
            for verb in ("release",) if self._exited else ("kill", "release"):
                with anyio.move_on_after(_STOP_SECONDS), suppress(Failure):
                    await self._call(verb)

    async def _call(self, verb: str) -> Any:
        try:
            return await self._request(f"terminal/{verb}", {"terminalId": self.terminal})
        except RpcError as error:
            raise Failure(f"The editor's terminal failed ({verb}): {error.message}") from None
