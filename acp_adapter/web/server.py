"""`acp-adapter web`: serve the page on loopback until interrupted."""

import secrets
import socket
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from acp_adapter.errors import Failure
from acp_adapter.settings.source import ConfigSource
from acp_adapter.text import escape_controls
from acp_adapter.web.access import RESPONSE_HEADERS, AccessCheck
from acp_adapter.web.api import api

_HOST = "127.0.0.1"


def main(source: ConfigSource, port: int, open_browser: bool) -> int:
    token, ticket = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    config = uvicorn.Config(
        _application(source, token, ticket),
        headers=list(RESPONSE_HEADERS.items()),
        log_level="warning",  # An access log would hold the token.
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=1,
    )
    with _listen(port) as listener, suppress(KeyboardInterrupt):
        origin = f"http://{_HOST}:{listener.getsockname()[1]}"
        print(f"{origin}/?token={token}", flush=True)
        print(f"Editing {escape_controls(str(source.path))}. Press Ctrl+C to stop.", file=sys.stderr)
        if open_browser:
            threading.Thread(target=webbrowser.open, args=[f"{origin}/open/{ticket}"], daemon=True).start()
        uvicorn.Server(config).run([listener])
    return 0


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise Failure(f"Cannot listen on port {port} ({error}); pass --port 0 to pick a free one") from None


def _application(source: ConfigSource, token: str, ticket: str) -> Starlette:
    unused = [f"/?token={token}"]

    async def redeem(_: Request) -> Response:
        """Other users can read a browser's command line, so the address that goes there works only once."""
        return RedirectResponse(unused.pop() if unused else "/")

    page = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
    routes = [Mount("/api/v1", api(source)), Route(f"/open/{ticket}", redeem), Mount("/", page)]
    return Starlette(routes=routes, middleware=[Middleware(AccessCheck, token)])
