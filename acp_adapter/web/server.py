"""`acp-adapter web`: serves the page on loopback, to whoever has its token, until interrupted."""

import re
import secrets
import socket
import sys
import threading
import webbrowser
from contextlib import suppress
from hmac import compare_digest
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from acp_adapter.errors import Failure
from acp_adapter.settings.source import ConfigSource
from acp_adapter.text import escape_controls
from acp_adapter.web.api import api
from acp_adapter.web.json_http import ApiError

_HOST = "127.0.0.1"
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# Any port is accepted, so that a forwarded one works. Checking the name is enough to stop DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)


def main(source: ConfigSource, port: int, open_browser: bool) -> int:
    token, ticket = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    config = uvicorn.Config(
        _application(source, token, ticket),
        headers=list(_RESPONSE_HEADERS.items()),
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
    return Starlette(routes=routes, middleware=[Middleware(_AccessCheck, token)])


class _AccessCheck:
    """Middleware that answers a request itself unless it comes from the page or a program with the token.

    It checks the host and the origin too, since whoever can write the config can run any command.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], Headers(scope=scope))
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> ApiError | None:
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return ApiError(403, "FORBIDDEN", "The Host header should be 127.0.0.1 or localhost")
        if headers.get("origin") not in (None, f"http://{host}"):
            return ApiError(403, "FORBIDDEN", "Requests from other pages are refused")
        if path.startswith("/api/") and not self._has_token(headers):
            advice = "Open the whole address that acp-adapter web printed: each run has a new token."
            return ApiError(401, "UNAUTHORIZED", f"The token is wrong or missing. {advice}")
        return None

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and compare_digest(token.encode(), self._token)
