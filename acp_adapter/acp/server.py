"""Serves ACP on stdio until the editor closes the connection."""

import os
import signal
import threading

import anyio

from acp_adapter.acp.methods import Methods
from acp_adapter.rpc.connection import Connection
from acp_adapter.rpc.stdio import Stdio
from acp_adapter.sessions.registry import open_sessions
from acp_adapter.settings.source import ConfigSource
from acp_adapter.workspace.machine import Machine

_EXIT_SECONDS = 1.7


def main(source: ConfigSource, machine: Machine) -> int:
    anyio.run(_serve, source, machine)
    return 0


async def _serve(source: ConfigSource, machine: Machine) -> None:
    async with Stdio() as stdio, open_sessions(source, machine) as sessions, anyio.create_task_group() as tasks:
        connection = Connection(stdio, stdio)
        tasks.start_soon(_close_on_signal, connection)
        await connection.serve(Methods(connection, sessions, tasks).handlers(), on_close=_exit_in_time)
        tasks.cancel_scope.cancel()


async def _close_on_signal(connection: Connection) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async for _ in signals:
            connection.close()


def _exit_in_time() -> None:
    """Finished work is already stored, so clean-up that hangs must not keep the process alive."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()
