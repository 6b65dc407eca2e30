"""Opens HTTP connections, directly or through a proxy, and keeps them for the next request to the same server."""

import ssl
from collections import defaultdict
from functools import cache
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx

from acp_adapter.providers.errors import ProviderError
from acp_adapter.system import system_certificates

Client = httpx.AsyncHTTPTransport  # AsyncClient would add cookies, redirects and authentication, which we do not want.

_MAX_IDLE = 64
_LIMITS = httpx.Limits(keepalive_expiry=60)


@cache
def ssl_context(scheme: str = "https") -> ssl.SSLContext:
    """httpx wants one for plain HTTP too, where loading certificates would only delay the first answer."""
    return system_certificates() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Connections:
    """One client for each request in flight, since the work of one shared pool grows with the square of its size."""

    def __init__(self) -> None:
        self._idle: defaultdict[bytes, list[Client]] = defaultdict(list)

    async def send(self, request: httpx.Request) -> tuple[Client, httpx.Response]:
        """Redirects are not followed, so a key goes nowhere else. The caller must `release` what it gets."""
        idle = self._idle[_origin(request.url)]
        reused = bool(idle)
        client = idle.pop() if reused else _client(request.url)
        try:
            response = await client.handle_async_request(request)
        except BaseException as error:
            await _close([client])
            if reused and isinstance(error, httpx.RemoteProtocolError | httpx.ReadError | httpx.WriteError):
                await _close(idle)  # These have been idle for even longer.
                raise ProviderError("stale_connection", "the server had closed the connection") from None
            raise
        response.request = request
        return client, response

    async def release(self, client: Client, response: httpx.Response) -> None:
        with anyio.CancelScope(shield=True):
            await response.aclose()
        idle = self._idle[_origin(response.url)]
        if len(idle) < _MAX_IDLE:
            idle.append(client)
        else:
            await _close([client])

    async def aclose(self) -> None:
        for idle in list(self._idle.values()):
            await _close(idle)


async def _close(clients: list[Client]) -> None:
    with anyio.CancelScope(shield=True):
        while clients:
            await clients.pop().aclose()


def _origin(url: httpx.URL) -> bytes:
    return url.raw_scheme + b"://" + url.netloc


def _client(url: httpx.URL) -> Client:
    try:
        return Client(ssl_context(url.scheme), limits=_LIMITS, proxy=proxy_for(url))
    except (ValueError, httpx.InvalidURL):
        message = "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http, https or socks5 URL"
        raise ProviderError("rejected", message) from None


def proxy_for(address: str | httpx.URL) -> str | None:
    url = httpx.URL(address)
    if _is_loopback(url.host):  # A proxy cannot reach this machine's own servers.
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
