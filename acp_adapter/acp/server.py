"""Serves ACP on stdio until the editor closes the connection."""

import os
import threading

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from acp_adapter.acp.methods import Methods
from acp_adapter.rpc.connection import Connection
from acp_adapter.sessions.registry import open_sessions
from acp_adapter.settings.source import ConfigSource
from acp_adapter.tasks import on_stop_signal
from acp_adapter.workspace.machine import Machine

_EXIT_SECONDS = 1.7


def main(source: ConfigSource, machine: Machine) -> int:
    anyio.run(_serve, source, machine)
    return 0


async def _serve(source: ConfigSource, machine: Machine) -> None:
    async with _Stdio() as stdio, open_sessions(source, machine) as sessions, anyio.create_task_group() as tasks:
        connection = Connection(stdio, stdio)
        tasks.start_soon(on_stop_signal, connection.close)
        await connection.serve(Methods(connection, sessions, tasks).handlers(), on_close=_exit_in_time)
        tasks.cancel_scope.cancel()


def _exit_in_time() -> None:
    """Finished work is already stored, so clean-up that hangs must not keep the process alive."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


class _Stdio(ByteReceiveStream, ByteSendStream):
    """Stdin and stdout as streams, moved to private descriptors where a stray `print` or a child cannot reach them."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._set_blocking(False)

    async def receive(self, max_bytes: int = 2**18) -> bytes:
        while True:
            try:
                data = os.read(self._input, max_bytes)
            except BlockingIOError:
                await anyio.wait_readable(self._input)
            else:
                if not data:
                    raise anyio.EndOfStream
                return data

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            try:
                rest = rest[os.write(self._output, rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._output)

    async def aclose(self) -> None:
        self._set_blocking(True)  # a terminal shares this setting with the shell

    def _set_blocking(self, blocking: bool) -> None:
        os.set_blocking(self._input, blocking)
        os.set_blocking(self._output, blocking)
