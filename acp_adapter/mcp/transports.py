"""The three ways to reach an MCP server.

Stdio is our own, since the official one takes up to four seconds to stop a server and leaves its children running.
"""

from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlsplit

import anyio
import httpx2
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client._transport import Transport, TransportStreams
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from acp_adapter.config.schema import McpServerConfig
from acp_adapter.errors import Failure
from acp_adapter.jsontext import loads
from acp_adapter.providers.connections import proxy_for, ssl_context
from acp_adapter.workspace.processes import environment, spawn

_LONGEST_MESSAGE = 64 << 20
_FAREWELL_SECONDS = 0.3  # for a server to end by itself, or to take note that we are leaving


def transport(config: McpServerConfig, cwd: Path, hidden: Set[str]) -> Transport:
    if not (url := config.url):
        return _stdio([config.command or "", *config.args], cwd, environment(hidden) | config.env)
    if config.transport == "sse" or (not config.transport and urlsplit(url).path.rstrip("/").endswith("/sse")):
        return sse_client(
            url,
            httpx_client_factory=lambda *_, **__: _http_client(url, config.headers),
            max_sse_event_size=_LONGEST_MESSAGE,
        )
    return _streamable(url, config.headers)


@asynccontextmanager
async def _streamable(url: str, headers: dict[str, str]) -> AsyncIterator[TransportStreams]:
    async with (
        _http_client(url, headers) as client,
        streamable_http_client(url, http_client=client, max_sse_event_size=_LONGEST_MESSAGE) as streams,
    ):
        yield streams


def _http_client(url: str, headers: dict[str, str]) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers=headers,
        timeout=httpx2.Timeout(30, read=None),
        transport=httpx2.AsyncHTTPTransport(ssl_context(), proxy=proxy_for(url)),
        event_hooks={"request": [_hurry_farewell], "response": [_require_access]},
    )


async def _hurry_farewell(request: httpx2.Request) -> None:
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(_FAREWELL_SECONDS).as_dict()


async def _require_access(response: httpx2.Response) -> None:
    """The client would report this as a nameless error."""
    if response.status_code == 401:
        raise Failure("it answered HTTP 401, so it wants a valid token in its headers")


@asynccontextmanager
async def _stdio(command: list[str], cwd: Path, env: dict[str, str]) -> AsyncIterator[TransportStreams]:
    async with spawn(command, cwd, env, stdin=PIPE) as process:
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()
        try:
            with deliver, incoming, outgoing, collect:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_watch, process, deliver)
                    tasks.start_soon(_write, process, collect)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()
        finally:
            await _hang_up(process)


async def _watch(process: Process, deliver: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
    """Pass on the server's messages. Their end is a failure, which its last words may explain."""
    last_words = bytearray()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_keep_tail, process, last_words)
        with suppress(anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError):
            await _read(process, deliver)
        tasks.cancel_scope.deadline = anyio.current_time() + _FAREWELL_SECONDS
        await process.wait()
    what = "it broke off" if process.returncode is None else f"it exited with code {process.returncode}"
    said = " ".join(last_words.decode(errors="replace").strip().splitlines()[-3:])
    raise Failure(f"{what}, saying: {said}" if said else what)


async def _read(process: Process, deliver: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
    assert process.stdout
    lines = BufferedByteReceiveStream(process.stdout)
    while True:
        line = await lines.receive_until(b"\n", _LONGEST_MESSAGE)
        with suppress(ValueError):  # many servers print a banner or a log here
            await deliver.send(SessionMessage(types.jsonrpc_message_adapter.validate_python(loads(line))))


async def _write(process: Process, collect: MemoryObjectReceiveStream[SessionMessage]) -> None:
    assert process.stdin
    async for item in collect:
        with suppress(anyio.BrokenResourceError, OSError):  # `_watch` reports a server that is gone
            await process.stdin.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _keep_tail(process: Process, tail: bytearray) -> None:
    assert process.stderr
    async for chunk in process.stderr:
        tail[:] = (tail + chunk)[-4096:]


async def _hang_up(process: Process) -> None:
    assert process.stdin
    with anyio.move_on_after(_FAREWELL_SECONDS, shield=True), suppress(anyio.BrokenResourceError, OSError):
        await process.stdin.aclose()
        await process.wait()
