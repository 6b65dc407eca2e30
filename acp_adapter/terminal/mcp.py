"""`acp-adapter mcp login` and `logout`: signs in to a hosted MCP server with OAuth, or forgets its tokens."""

import threading
import webbrowser
from functools import partial

import anyio
from mcp.client.oauth import OAuthError, PreRegistrationRequiredError, UserAuth, authorize_in_browser

from acp_adapter.config.schema import McpServerConfig
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.mcp.http import has_own_token, oauth_for
from acp_adapter.settings.source import ConfigSource
from acp_adapter.terminal.output import print_err, print_out


def login(source: ConfigSource, name: str, *, open_browser: bool) -> int:
    async def show(url: str) -> None:
        print_err(f"To sign in, open this in a browser on this machine:\n{url}")
        if open_browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    server = _find(source, name)
    if has_own_token(server):
        raise Failure("That server has an Authorization header or a password in its URL. Remove it to use OAuth.")
    try:
        anyio.run(oauth_for(server.url or "", partial(authorize_in_browser, open_url=show)).authorize)
    except PreRegistrationRequiredError:
        raise Failure(
            "That server admits only clients that were registered with it. Create a token on its site, and give it "
            'in the config: headers = { Authorization = "Bearer ${TOKEN}" }.'
        ) from None
    except OAuthError as error:
        raise Failure(f"The sign-in failed: {error}") from None
    print_out("Signed in. Open sessions can use this server from their next prompt.")
    return 0


def logout(source: ConfigSource, name: str) -> int:
    try:
        anyio.run(UserAuth.delete_tokens, oauth_for(_find(source, name).url or ""))
    except OAuthError as error:
        raise Failure(f"The sign-out failed: {error}") from None
    print_out("Signed out.")
    return 0


def _find(source: ConfigSource, name: str) -> McpServerConfig:
    if name.startswith(("https://", "http://")):
        return McpServerConfig.model_construct(url=name)
    try:
        settings = source.current()
    except Failure:  # A provider's missing key is no reason to refuse a sign-in.
        if not (source.last_parsed and name in source.last_parsed.file.mcp_servers):
            raise
        settings = source.last_parsed
    servers = settings.file.mcp_servers
    if name not in servers:
        hint = did_you_mean(name, servers) or "."
        raise Failure(
            f'{source.path} has no MCP server "{name}"{hint} For one that your editor supplies, give its URL.'
        )
    if not servers[name].url:
        raise Failure(f'The MCP server "{name}" is a command, which gets its credentials from its env, not from OAuth.')
    return servers[name]
