"""One connection to an MCP server, on the official client. This module is slow to import."""

from base64 import b64decode
from collections.abc import Callable, Set
from contextlib import suppress
from pathlib import Path
from typing import Literal

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from acp_adapter import __version__
from acp_adapter.config.schema import McpServerConfig
from acp_adapter.errors import Failure, first_cause
from acp_adapter.jsontext import Json, dumps
from acp_adapter.keys import redact
from acp_adapter.mcp.tool import McpResult, McpToolSpec
from acp_adapter.mcp.transports import transport
from acp_adapter.messages import Image
from acp_adapter.tools.base import ToolError
from acp_adapter.tools.images import sendable_image

_CALL_SECONDS = 3600  # the same limit as a shell command's
_MOST_PAGES = 100
_MOST_IMAGES = 10
_NO_HANDSHAKE = (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND)

OnTools = Callable[[list[McpToolSpec]], None]


class McpConnection:
    def __init__(self, config: McpServerConfig, cwd: Path, hidden: Set[str]) -> None:
        self._config = config
        self._cwd = cwd
        self._hidden = hidden
        self._client: Client | None = None
        self._changed = anyio.Event()  # the server's tools have changed, or the connection is lost

    @property
    def is_open(self) -> bool:
        return self._client is not None

    async def serve(self, on_tools: OnTools) -> str:
        """Connect, and report the tools now and when they change. Returns why the connection ended."""
        # The handshake goes first: some older servers hang or exit on the newer protocol's opening probe.
        error = await self._serve("legacy", on_tools)
        if isinstance(error, MCPError) and error.code in _NO_HANDSHAKE:
            error = await self._serve("auto", on_tools)
        return self._explain(error)

    async def call(self, tool: str, arguments: Json) -> McpResult:
        assert self._client
        try:
            return await _result(await self._client.call_tool(tool, arguments, _CALL_SECONDS))
        except (ConnectionClosedError, SessionNotFoundError):
            self._client = None
            self._changed.set()
            raise ToolError(
                "The connection to the MCP server was lost, and the call may or may not have taken effect. "
                "The next call connects again."
            ) from None
        except (MCPError, ValueError, RuntimeError) as error:
            raise ToolError(f"The MCP call failed: {self._explain(error)}.") from None

    async def _serve(self, mode: Literal["legacy", "auto"], on_tools: OnTools) -> BaseException:
        try:
            async with self._new_client(mode) as client:
                self._client = client
                try:
                    while self._client:
                        self._changed = anyio.Event()
                        on_tools(await _list_tools(client))
                        await self._changed.wait()
                finally:
                    self._client = None
        except Exception as error:
            return first_cause(error)
        return Failure("the connection was lost")

    def _new_client(self, mode: Literal["legacy", "auto"]) -> Client:
        return Client(
            transport(self._config, self._cwd, self._hidden),
            mode=mode,
            client_info=types.Implementation(name="acp-adapter", version=__version__),
            message_handler=self._on_message,
            validate_tool_results=False,  # a model can use a result that strays from its schema
            cache=None,
        )

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed.set()

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            return f"cannot connect to {error.request.url.netloc.decode()}"
        if isinstance(error, httpx2.HTTPStatusError):
            return f"it answered HTTP {error.response.status_code}"
        config = self._config
        values = (*config.env.values(), *" ".join(config.headers.values()).split(), config.url or "")
        text = redact(str(error) or type(error).__name__, (value for value in values if len(value) >= 8))
        return " ".join(text.split())[:600].rstrip(".")


async def _list_tools(client: Client) -> list[McpToolSpec]:
    specs: dict[str, McpToolSpec] = {}
    cursor = None
    for _ in range(_MOST_PAGES if client.server_capabilities.tools else 0):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            only_reads = bool(tool.annotations and tool.annotations.read_only_hint)
            specs[tool.name] = McpToolSpec(tool.name, tool.description or "", tool.input_schema, only_reads)
        if not (cursor := page.next_cursor):
            break
    return [specs[name] for name in sorted(specs)]  # some servers shuffle them, which would spoil the prompt cache


async def _result(result: types.CallToolResult) -> McpResult:
    parts = [await _part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    images = [part for part in parts if isinstance(part, Image)]
    if not texts and result.structured_content is not None:
        texts.append(dumps(result.structured_content).decode())
    if len(images) > _MOST_IMAGES:
        texts.append(f"[Only the first {_MOST_IMAGES} of {len(images)} images are shown.]")
    return McpResult("\n".join(texts), tuple(images[:_MOST_IMAGES]), result.is_error)


async def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
            return f"{uri}:\n{text}"
        case types.ResourceLink():
            return f"{block.name}: {block.uri}"
        case types.ImageContent(data=data) | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data)):
            with suppress(ValueError):
                if image := await sendable_image(b64decode(data)):
                    return image
    return f"[A part of type {block.type} is left out: it is too large, or not text, PNG, JPEG, GIF or WebP.]"
