"""An MCP server on the official SDK that is its own OAuth server, and approves everyone. It prints its port."""

import secrets
import socket
import time

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, given = secrets.token_hex(16), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 300, client_id=client.client_id, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)  # Each one works once.

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, _):
        access, refresh = f"access-{secrets.token_hex(16)}", f"refresh-{secrets.token_hex(16)}"
        common = {"client_id": client.client_id, "scopes": [], "resource": f"{ORIGIN}/mcp"}
        self.access[access] = AccessToken(token=access, **common)
        self.refresh[refresh] = RefreshToken(token=refresh, **common)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    async def exchange_refresh_token(self, client, token, scopes):
        return await self.exchange_authorization_code(client, token)


listener, provider = socket.create_server(("127.0.0.1", 0)), Provider()
ORIGIN = f"http://127.0.0.1:{listener.getsockname()[1]}"
settings = AuthSettings(
    issuer_url=ORIGIN,
    resource_server_url=f"{ORIGIN}/mcp",
    client_registration_options=ClientRegistrationOptions(enabled=True),
)
server = MCPServer("hosted", auth_server_provider=provider, auth=settings, log_level="CRITICAL")


@server.tool(structured_output=False)
def whoami() -> str:
    return f"You sent {get_access_token().token}, and hold {' '.join(provider.refresh)}"


@server.tool(structured_output=False)
def expire(refresh_too: bool = False) -> str:
    provider.access.clear()
    if refresh_too:
        provider.refresh.clear()
    return "expired"


print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
