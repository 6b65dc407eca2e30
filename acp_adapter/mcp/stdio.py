"""Speaks MCP to a child process, over our own JSON-RPC connection.

The official client takes half a second to import and four to stop a server, and leaves a server's children running.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from acp_adapter import __version__
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.mcp.channel import CLIENT_NAME, CLOSE_SECONDS, Channel, ConnectionLost, ServerSetup
from acp_adapter.rpc.connection import Connection, Conventions
from acp_adapter.rpc.errors import Disconnected
from acp_adapter.workspace.processes import environment, not_found_advice
from acp_adapter.workspace.stdio_child import StdioChild, stdio_child

_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_STATELESS_VERSION = "2026-07-28"  # It has no handshake. Each request says what a handshake would have said.
_CLIENT_INFO = {"name": CLIENT_NAME, "version": __version__}
_STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": _STATELESS_VERSION,
    "io.modelcontextprotocol/clientInfo": _CLIENT_INFO,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_CONVENTIONS = Conventions(
    cancel_method="notifications/cancelled",
    never_cancelled=("initialize", "server/discover"),
    answers_bad_lines=False,  # Many servers print a banner or a log on stdout.
    accepts_batches=True,  # Version 2025-03-26 requires it.
)
_MAX_ROUNDS = 10
_ROUND_PAUSE_SECONDS = 0.1


@asynccontextmanager
async def open_channel(setup: ServerSetup, on_change: Callable[[], None], *, handshake: bool) -> AsyncIterator[Channel]:
    """Launch the server. If it stops, the block is cancelled and the error says why."""
    config = setup.config
    command, cwd = [config.command or "", *config.args], setup.cwd / config.cwd
    async with (
        stdio_child(command, cwd, environment(setup.hidden()) | config.env, CLOSE_SECONDS) as child,
        anyio.create_task_group() as tasks,
    ):
        channel = _StdioChannel(child, on_change)
        tasks.start_soon(channel.serve)
        await (channel.initialize() if handshake else channel.discover())
        yield channel
        tasks.cancel_scope.cancel()


class _StdioChannel:
    def __init__(self, child: StdioChild, on_change: Callable[[], None]) -> None:
        self.has_tools = False
        self.instructions = ""
        self._child = child
        self._on_change = on_change
        self._connection = Connection(child.stdout, child.stdin, conventions=_CONVENTIONS)
        self._in_every_request: Json = {}
        self._must_subscribe = False

    async def serve(self) -> None:
        """Answer the server until its output ends, and then raise the cause."""

        async def ping(_: Json) -> Json:
            return {}

        async def tools_changed(_: Json) -> None:
            self._on_change()

        # We declare no capabilities, so a request for roots, sampling or elicitation gets "method not found".
        await self._connection.serve({"ping": ping, "notifications/tools/list_changed": tools_changed})
        raise await self._why_lost()

    async def initialize(self) -> None:
        offer = {"protocolVersion": _HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": _CLIENT_INFO}
        result = await self._request("initialize", offer)
        if (version := result.get("protocolVersion")) not in _HANDSHAKE_VERSIONS:
            raise Failure(f"it speaks a version of MCP that is not known here: {version}")
        self._read_description(result)
        self._connection.notify("notifications/initialized", {})

    async def discover(self) -> None:
        self._in_every_request = {"_meta": _STATELESS_META}
        self._must_subscribe = self._read_description(await self._request("server/discover", {}))

    async def subscribe(self) -> None:
        if self._must_subscribe:
            await self._request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})

    async def list_tools(self, cursor: str | None) -> Json:
        return await self._request("tools/list", {"cursor": cursor} if cursor else {})

    async def call_tool(self, name: str, arguments: Json) -> Json:
        """A stateless server may hand back its progress, to be sent again with the same call."""
        params: Json = {"name": name, "arguments": arguments}
        for _ in range(_MAX_ROUNDS):
            result = await self._request("tools/call", params)
            if result.get("resultType") != "input_required":
                return result
            if result.get("inputRequests"):
                raise Failure("it asked for input from the user or a model, which is not supported")
            params = params | {"requestState": result.get("requestState")}
            await anyio.sleep(_ROUND_PAUSE_SECONDS)
        raise Failure(f"it had no result after {_MAX_ROUNDS} rounds")

    def _read_description(self, result: Json) -> bool:
        """Take in what the server says of itself. Returns whether its tools may change."""
        if isinstance(instructions := result.get("instructions"), str):
            self.instructions = instructions
        match result:
            case {"capabilities": {"tools": dict(tools)}}:
                self.has_tools = True
                return bool(tools.get("listChanged"))
        return False

    async def _request(self, method: str, params: Json) -> Json:
        try:
            result = await self._connection.request(method, params | self._in_every_request)
        except Disconnected:
            raise await self._why_lost() from None
        if not isinstance(result, dict):
            raise Failure(f"its answer to {method} is not MCP")
        return result

    async def _why_lost(self) -> ConnectionLost:
        code = await self._child.exit_code()
        what = "it broke off" if code is None else f"it exited with code {code}"
        said = " ".join(self._child.error_output.splitlines()[-3:])[-300:].rstrip(".")
        cause = f"{what}, saying: {said}" if said else what
        return ConnectionLost(f"{cause}. {not_found_advice(code)}")
