"""Opens HTTP connections, directly or through a proxy, and keeps them for the next request to the same server."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import anyio
import httpcore
import httpx

from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.sockets import Socket
from acp_adapter.system import ssl_context

_MAX_IDLE = 64
_IDLE_SECONDS = 60


class Connections(httpx.AsyncBaseTransport):
    """An httpx transport that gives each request a connection of its own, until its response is closed.

    It takes the place of httpcore's pool, whose work grows with the square of its size. There is no httpx client above
    it, so no cookie is kept and no redirect is followed, and a key goes nowhere else. A request's `before_read`
    extension is awaited each time that its response needs more bytes from the network.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[tuple[str, bytes], list[_Connection]] = defaultdict(list)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        idle = self._idle[request.url.scheme, request.url.netloc]
        while idle and idle[-1].http.has_expired():
            await _close([idle.pop()])
        reused = bool(idle)
        connection = idle.pop() if reused else _Connection(request.url, idle)
        try:
            return await connection.send(request)
        except BaseException as error:
            await _close([connection])
            if reused and isinstance(error, httpx.RemoteProtocolError | httpx.ReadError):
                await _close(idle)  # These have been idle for even longer.
                raise ProviderError("stale_connection", "the server had closed the connection") from None
            raise

    async def aclose(self) -> None:
        for idle in list(self._idle.values()):
            await _close(idle)


class _Connection:
    """One of httpcore's connections, which speaks HTTP and deals with any proxy."""

    def __init__(self, url: httpx.URL, idle: list[_Connection]) -> None:
        self.socket, self._idle = Socket(), idle
        context = ssl_context() if url.scheme == "https" else None
        factory = httpcore.AsyncConnectionPool(
            context, _proxy(url), keepalive_expiry=_IDLE_SECONDS, network_backend=self.socket
        )
        self.http = factory.create_connection(_core_url(url).origin)

    async def send(self, request: httpx.Request) -> httpx.Response:
        url, headers, extensions = _core_url(request.url), request.headers.raw, request.extensions
        with _httpx_errors():
            response = await self.http.handle_async_request(
                httpcore.Request(request.method, url, headers=headers, content=request.stream, extensions=extensions)
            )
        self.socket.before_read = extensions.get("before_read")
        return httpx.Response(response.status, headers=response.headers, stream=_Body(response, self), request=request)

    async def release(self) -> None:
        self.socket.before_read = None
        if self.http.is_idle() and len(self._idle) < _MAX_IDLE:
            self._idle.append(self)
        else:
            await self.socket.aclose()


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpcore.Response, connection: _Connection) -> None:
        self._response, self._connection = response, connection

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self._response.stream, AsyncIterable)
        with _httpx_errors():
            async for chunk in self._response.stream:
                yield chunk

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._response.aclose()
            await self._connection.release()


async def _close(connections: list[_Connection]) -> None:
    with anyio.CancelScope(shield=True):
        while connections:
            await connections.pop().socket.aclose()


@contextmanager
def _httpx_errors() -> Iterator[None]:
    try:
        yield
    except httpcore.ProxyError as error:
        raise httpx.ProxyError(str(error)) from error
    except httpcore.RemoteProtocolError as error:
        raise httpx.RemoteProtocolError(str(error)) from error
    except httpcore.LocalProtocolError as error:
        raise httpx.LocalProtocolError(str(error)) from error


def _core_url(url: httpx.URL) -> httpcore.URL:
    return httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)


def _proxy(url: httpx.URL) -> httpcore.Proxy | None:
    if not (address := proxy_for(url)):
        return None
    try:
        proxy = httpx.Proxy(address)
    except (ValueError, httpx.InvalidURL):
        message = "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http, https or socks5 URL"
        raise ProviderError("rejected", message) from None
    return httpcore.Proxy(_core_url(proxy.url), proxy.raw_auth)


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
