"""Signs in to hosted MCP servers. The official client runs OAuth, and keeps and refreshes the tokens in our home."""

import shlex
from functools import partial

import httpx2
from mcp.client.oauth import AuthorizationHandler, FileOAuthStore, OAuthApp, UserAuth

from acp_adapter.config.home import ensure_home
from acp_adapter.config.schema import McpServerConfig
from acp_adapter.mcp.channel import CLIENT_NAME
from acp_adapter.providers.connections import proxy_for
from acp_adapter.system import ssl_context


def oauth_for(url: str, sign_in: AuthorizationHandler | None = None) -> UserAuth:
    """Tokens belong to a URL, so they never follow a name to another server. Without `sign_in`, no browser opens."""
    app = OAuthApp(
        CLIENT_NAME,
        store=FileOAuthStore(ensure_home(), encryption_key=None),
        authorization_handler=sign_in,
        http_client_factory=partial(http_client, url),
    )
    return app.auth(url, user_id="local")


def http_client(url: str) -> httpx2.AsyncClient:
    """A client with the certificates and the proxy that a provider at this URL would get."""
    return httpx2.AsyncClient(timeout=30, transport=httpx2.AsyncHTTPTransport(ssl_context(), proxy=proxy_for(url)))


def has_own_token(config: McpServerConfig) -> bool:
    """Whether the user gave credentials, which OAuth would replace."""
    return "authorization" in map(str.lower, config.headers) or bool(httpx2.URL(config.url or "").userinfo)


def login_command(name: str) -> str:
    return f"`acp-adapter mcp login {shlex.quote(name)}`"
