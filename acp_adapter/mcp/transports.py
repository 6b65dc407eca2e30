"""The transports to an MCP server: stdio, streamable HTTP and SSE.

Stdio is our own, since the official one takes up to four seconds to stop a server and leaves its children running.
"""

from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from acp_adapter.config.schema import McpServerConfig
from acp_adapter.errors import Failure
from acp_adapter.jsontext import loads
from acp_adapter.providers.connections import proxy_for, ssl_context
from acp_adapter.workspace.processes import environment
from acp_adapter.workspace.stdio_child import StdioChild, stdio_child

_Streams = tuple[Any, Any]  # The client keeps the types of its two streams private.
_LONGEST_MESSAGE = 64 << 20
_CLOSE_SECONDS = 0.3  # for a server to exit, or to answer the request that ends its session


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
async def _streamable(url: str, headers: dict[str, str]) -> AsyncIterator[_Streams]:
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
        event_hooks={"request": [_limit_close_time], "response": [_require_access]},
    )


async def _limit_close_time(request: httpx2.Request) -> None:
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(_CLOSE_SECONDS).as_dict()


async def _require_access(response: httpx2.Response) -> None:
    """Explain a 401, which the client would report with no cause."""
    if response.status_code == 401:
        raise Failure("it answered HTTP 401, so it wants a valid token in its headers")


@asynccontextmanager
async def _stdio(command: list[str], cwd: Path, env: dict[str, str]) -> AsyncIterator[_Streams]:
    async with stdio_child(command, cwd, env, _CLOSE_SECONDS) as server:
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()
        with deliver, incoming, outgoing, collect:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_read, server, deliver)
                tasks.start_soon(_write, server, collect)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()


async def _read(server: StdioChild, deliver: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
    """Pass on the server's messages. When they end, raise a failure that quotes its error output."""
    lines = BufferedByteReceiveStream(server.stdout)
    with suppress(anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError):
        while True:
            line = await lines.receive_until(b"\n", _LONGEST_MESSAGE)
            with suppress(ValueError):  # many servers print a banner or a log here
                await deliver.send(SessionMessage(types.jsonrpc_message_adapter.validate_python(loads(line))))
    code = await server.exit_code()
    what = "it broke off" if code is None else f"it exited with code {code}"
    said = " ".join(server.error_output.splitlines()[-3:])
    raise Failure(f"{what}, saying: {said}" if said else what)


async def _write(server: StdioChild, collect: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for item in collect:
        with suppress(anyio.BrokenResourceError, OSError):  # `_read` reports a server that is gone
            await server.stdin.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
