"""Checks each request's token, host and origin, since whoever can write the config can run any command."""

import re
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from acp_adapter.web.json_http import ApiError

RESPONSE_HEADERS = {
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


class AccessCheck:
    """Middleware that answers a request itself unless it comes from the page or a program with the token."""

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
