"""Speaks MCP over streamable HTTP or SSE, through the official client. This module is slow to import.

That client also runs OAuth, and keeps and refreshes the tokens in our home.
"""

import shlex
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from urllib.parse import urlsplit

import httpx2
from mcp import Client, MCPError, types
from mcp.client import Transport
from mcp.client.oauth import (
    AuthorizationHandler,
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    UserAuth,
)
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic_core import ValidationError

from acp_adapter import __version__
from acp_adapter.config.home import ensure_home
from acp_adapter.config.schema import McpServerConfig
from acp_adapter.errors import Failure, first_cause
from acp_adapter.jsontext import Json
from acp_adapter.mcp.channel import CLIENT_NAME, CLOSE_SECONDS, Channel, ConnectionLost, ServerSetup
from acp_adapter.providers.connections import proxy_for
from acp_adapter.rpc.errors import RpcError
from acp_adapter.rpc.lines import MAX_LINE
from acp_adapter.system import ssl_context


@asynccontextmanager
async def open_channel(setup: ServerSetup, on_change: Callable[[], None], *, handshake: bool) -> AsyncIterator[Channel]:
    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            on_change()

    server = _Server(setup.name)
    with _translating_errors(server):
        async with AsyncExitStack() as stack:
            client = Client(
                await _transport(setup, server, stack),
                mode="legacy" if handshake else "auto",
                client_info=types.Implementation(name=CLIENT_NAME, version=__version__),
                message_handler=on_message,
                validate_tool_results=False,  # A model can use a result that strays from its schema.
                cache=None,
            )
            yield _HttpChannel(server, await stack.enter_async_context(client), on_change)


class _Server:
    """What an error's message needs to know of a server. The official client's errors leave out the HTTP status."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.refusal = ""  # The status of the latest message, if that was refused.

    async def note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.refusal = f" (HTTP {response.status_code})" if response.is_error else ""


class _HttpChannel:
    def __init__(self, server: _Server, client: Client, on_change: Callable[[], None]) -> None:
        self.has_tools = client.server_capabilities.tools is not None
        self.instructions = client.instructions or ""
        self._server = server
        self._client = client
        self._on_change = on_change

    async def subscribe(self) -> None:
        tools = self._client.server_capabilities.tools
        if tools and tools.list_changed and self._client.session.discover_result:
            with _translating_errors(self._server):
                async with self._client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._on_change()

    async def list_tools(self, cursor: str | None) -> Json:
        with _translating_errors(self._server):
            return (await self._client.list_tools(cursor=cursor)).model_dump(mode="json", by_alias=True)

    async def call_tool(self, name: str, arguments: Json) -> Json:
        with _translating_errors(self._server):
            return (await self._client.call_tool(name, arguments)).model_dump(mode="json", by_alias=True)


async def _transport(setup: ServerSetup, server: _Server, stack: AsyncExitStack) -> Transport:
    config, url = setup.config, setup.config.url or ""
    client = _http_client(url)
    client.headers.update(config.headers)
    client.timeout = httpx2.Timeout(30, read=None)
    client.event_hooks["request"].append(_limit_close_time)
    client.event_hooks["response"].append(server.note_status)
    if has_own_token(config):
        client.event_hooks["response"].append(_require_access)
    else:
        client.auth = oauth_for(url)
    if config.transport == "sse" or (not config.transport and urlsplit(url).path.rstrip("/").endswith("/sse")):
        return sse_client(url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_LINE)
    return streamable_http_client(url, http_client=await stack.enter_async_context(client), max_sse_event_size=MAX_LINE)


def oauth_for(url: str, sign_in: AuthorizationHandler | None = None) -> UserAuth:
    """Tokens belong to a URL, so they never follow a name to another server. Without `sign_in`, no browser opens."""
    app = OAuthApp(
        CLIENT_NAME,
        store=FileOAuthStore(ensure_home(), encryption_key=None),
        authorization_handler=sign_in,
        http_client_factory=partial(_http_client, url),
    )
    return app.auth(url, user_id="local")


def _http_client(url: str) -> httpx2.AsyncClient:
    """A client with the certificates and the proxy that a provider at this URL would get."""
    return httpx2.AsyncClient(timeout=30, transport=httpx2.AsyncHTTPTransport(ssl_context(), proxy=proxy_for(url)))


def has_own_token(config: McpServerConfig) -> bool:
    """Whether the user gave credentials, which OAuth would replace."""
    return "authorization" in map(str.lower, config.headers) or bool(httpx2.URL(config.url or "").userinfo)


def _login_command(name: str) -> str:
    return f"`acp-adapter mcp login {shlex.quote(name)}`"


async def _limit_close_time(request: httpx2.Request) -> None:
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(CLOSE_SECONDS).as_dict()


class _TokenRefused(Exception):
    """The server answered 401 to the user's own token. The official client would report that with no cause."""


async def _require_access(response: httpx2.Response) -> None:
    if response.status_code == 401:
        raise _TokenRefused


@contextmanager
def _translating_errors(server: _Server) -> Iterator[None]:
    """Raise the errors that `Channel` promises, in place of the official client's."""
    try:
        yield
    except Exception as caught:
        match error := first_cause(caught):
            case AuthorizationRequiredError():
                status = error.response.status_code if error.response else 401
                raise Failure(f"it wants you to sign in (HTTP {status}). Run {_login_command(server.name)}") from None
            case _TokenRefused():
                advice = f"Give it a valid token, or remove that header and run {_login_command(server.name)}"
                raise Failure(f"it refused its Authorization header (HTTP 401). {advice}") from None
            case ConnectionClosedError() | SessionNotFoundError():
                raise ConnectionLost(str(error)) from None
            case MCPError():
                raise RpcError(error.code, error.message + server.refusal) from None
            case httpx2.ConnectError() | httpx2.ConnectTimeout():
                cause = str(error) or "timed out"
                raise Failure(f"cannot connect to {error.request.url.netloc.decode()}: {cause}") from None
            case httpx2.ReadError() | httpx2.WriteError():  # These often have no message.
                raise Failure("the connection broke") from None
            case httpx2.HTTPStatusError():
                raise Failure(f"it answered HTTP {error.response.status_code}") from None
            case ValidationError():
                first = error.errors(include_input=False)[0]
                where = ".".join(map(str, first["loc"]))
                raise Failure(f"it answered, but not as the protocol requires ({where}: {first['msg']})") from None
            case OAuthError() | ValueError() | RuntimeError():
                raise Failure(str(error)) from None
        raise error from None
