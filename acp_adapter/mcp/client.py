"""One connection to an MCP server, on any transport: its opening, its list of tools, and calls."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure, first_cause
from acp_adapter.jsontext import Json
from acp_adapter.keys import redact
from acp_adapter.mcp import stdio
from acp_adapter.mcp.channel import Channel, ConnectionLost, ServerSetup
from acp_adapter.mcp.results import McpResult, McpToolSpec, read_result, read_tools
from acp_adapter.rpc.errors import RpcError
from acp_adapter.tools.base import ToolError

_CALL_SECONDS = 3600  # A shell command has the same limit.
_MAX_PAGES = 100


class Catalog(Struct, frozen=True):
    """What a server offers to the model."""

    tools: tuple[McpToolSpec, ...] = ()
    instructions: str = ""


class McpConnection:
    """One run of a server. A restart gets a new one."""

    def __init__(self, setup: ServerSetup) -> None:
        self._setup = setup
        self._channel: Channel | None = None
        self._has_opened = False
        self._lost: ConnectionLost | None = None  # A call found that the connection had ended.
        self._changed = anyio.Event()  # The server's tools have changed, or the connection is lost.

    @property
    def is_open(self) -> bool:
        return self._channel is not None

    async def serve(self, on_catalog: Callable[[Catalog], None]) -> str:
        """Connect, and report the catalog now and when it changes. Returns why the connection ended."""
        # The handshake goes first: some older servers hang or exit on the newer protocol's opening probe.
        error = await self._serve(on_catalog, handshake=True)
        if not self._has_opened and isinstance(error, RpcError):  # Each server refuses it with a code of its own.
            second_error = await self._serve(on_catalog, handshake=False)
            error = second_error if self._has_opened else error
        return self._explain(error)

    async def call(self, tool: str, arguments: Json) -> McpResult:
        assert self._channel
        try:
            with anyio.fail_after(_CALL_SECONDS):
                return await read_result(await self._channel.call_tool(tool, arguments))
        except ConnectionLost as error:
            self._channel, self._lost = None, error
            self._changed.set()
            raise ToolError(
                "The connection to the MCP server was lost, and the call may or may not have taken effect. "
                "The next call connects again."
            ) from None
        except TimeoutError:
            raise ToolError("The MCP call had no answer in an hour, and was cancelled.") from None
        except Failure as failure:
            raise ToolError(f"The MCP call failed: {self._explain(failure)}.") from None

    async def _serve(self, on_catalog: Callable[[Catalog], None], *, handshake: bool) -> BaseException:
        """Returns the error that ended the connection, or that kept it from opening."""
        try:
            transport = await _import_http() if self._setup.config.url else stdio
            async with (
                transport.open_channel(self._setup, lambda: self._changed.set(), handshake=handshake) as channel,
                anyio.create_task_group() as tasks,
            ):
                self._channel, self._has_opened = channel, True
                tasks.start_soon(_subscribe, channel)
                try:
                    while not self._lost:
                        self._changed = anyio.Event()
                        on_catalog(await _read_catalog(channel))
                        await self._changed.wait()
                finally:
                    self._channel = None
                raise self._lost
        except Exception as error:
            return first_cause(error)
        raise AssertionError("Only an error ends a connection.")

    def _explain(self, error: BaseException) -> str:
        config = self._setup.config
        values = (*config.env.values(), *" ".join(config.headers.values()).split(), config.url or "")
        text = redact(str(error) or type(error).__name__, (value for value in values if len(value) >= 8))
        return " ".join(text.split())[:800].rstrip(".")


async def _import_http() -> ModuleType:
    """The official client takes half a second to import, which must not stop the event loop."""
    return await anyio.to_thread.run_sync(import_module, "acp_adapter.mcp.http", abandon_on_cancel=True)


async def _subscribe(channel: Channel) -> None:
    with suppress(Failure):  # The tools still work if the server will not report changes.
        await channel.subscribe()


async def _read_catalog(channel: Channel) -> Catalog:
    specs: dict[str, McpToolSpec] = {}
    cursor = None
    for _ in range(_MAX_PAGES if channel.has_tools else 0):
        page = await channel.list_tools(cursor)
        specs |= {spec.name: spec for spec in read_tools(page)}
        if not (cursor := page.get("nextCursor")):
            break
    # Some servers shuffle their tools, which would spoil the prompt cache.
    return Catalog(tuple(specs[name] for name in sorted(specs)), channel.instructions)
