"""The network layer that we give httpcore: TCP and TLS from anyio, as in httpcore's own, with three additions.

A request's head and body leave in one write. A reader can be told when all that has arrived is used up. And an answer
is still read if the server hangs up in the middle of an upload.
"""

# ruff: noqa: ASYNC109 - httpcore passes each timeout as an argument

import select
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from socket import MSG_DONTWAIT
from typing import Any

import anyio
import httpcore
import httpx
from anyio.abc import ByteStream, SocketAttribute, SocketStream
from anyio.streams.tls import TLSStream

_MAX_HELD_BYTES = 1 << 18  # Joining more than this would cost more than a second write.


class Socket(ByteStream, httpcore.AsyncNetworkBackend):
    """The TCP socket under one HTTP connection. It lies below any TLS, so it alone knows when a read must wait."""

    def __init__(self) -> None:
        self.before_read: Callable[[], Awaitable[None]] | None = None
        self.timeout: float | None = None  # for each read or write
        self._stream: SocketStream | None = None
        self._poll = select.poll()
        self._early = b""  # what arrived during a long upload

    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore.AsyncNetworkStream:
        try:
            with anyio.move_on_after(timeout):
                self._stream = await anyio.connect_tcp(host, port)
        except (OSError, anyio.BrokenResourceError) as error:
            raise httpx.ConnectError(str(error)) from error
        if not self._stream:
            raise httpx.ConnectTimeout("")
        self._poll.register(self._stream.extra(SocketAttribute.raw_socket), select.POLLIN)
        return _NetworkStream(self, self)

    def is_readable(self) -> bool:
        return bool(self._poll.poll(0))

    async def receive(self, max_bytes: int = 1 << 16) -> bytes:
        assert self._stream
        if early := self._early[:max_bytes]:
            self._early = self._early[max_bytes:]
            return early
        if self.before_read:
            await self.before_read()
        with anyio.move_on_after(self.timeout):
            return await self._stream.receive(max_bytes)
        raise httpx.ReadTimeout("")

    async def send(self, item: bytes) -> None:
        assert self._stream
        with anyio.move_on_after(self.timeout):
            # A server may answer and close before it has read the whole request. The next read tells.
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await (self._upload(item) if len(item) > _MAX_HELD_BYTES else self._stream.send(item))
            return
        raise httpx.WriteTimeout("")

    async def _upload(self, item: bytes) -> None:
        """asyncio closes a socket unread when a write fails, so a duplicate is kept to read a refusal such as 413."""
        assert self._stream
        with self._stream.extra(SocketAttribute.raw_socket).dup() as duplicate:
            try:
                await self._stream.send(item)
            finally:
                with suppress(OSError):
                    self._early += duplicate.recv(1 << 16, MSG_DONTWAIT)

    async def send_eof(self) -> None:
        assert self._stream
        await self._stream.send_eof()

    async def aclose(self) -> None:
        if self._stream:
            await self._stream.aclose()


class _NetworkStream(httpcore.AsyncNetworkStream):
    """A socket, or TLS on top of one, as httpcore uses it. Small writes are held until the next read."""

    def __init__(self, stream: ByteStream, socket: Socket) -> None:
        self._stream, self._socket = stream, socket
        self._held = b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._socket.timeout = timeout
        if len(self._held) + len(buffer) > _MAX_HELD_BYTES:
            await self._flush()
        self._held += buffer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        await self._flush()
        self._socket.timeout = timeout
        try:
            return await self._stream.receive(max_bytes)
        except anyio.EndOfStream:
            return b""
        except (anyio.BrokenResourceError, anyio.ClosedResourceError) as error:
            raise httpx.ReadError(str(error)) from error

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        self._socket.timeout = None
        try:
            with anyio.move_on_after(timeout):
                stream = await TLSStream.wrap(
                    self._stream,
                    server_side=False,
                    hostname=server_hostname,
                    ssl_context=ssl_context,
                    standard_compatible=False,
                )
                return _NetworkStream(stream, self._socket)
        except (ssl.SSLError, anyio.BrokenResourceError, anyio.EndOfStream) as error:
            raise httpx.ConnectError(str(error)) from error
        raise httpx.ConnectTimeout("")

    async def aclose(self) -> None:
        await self._stream.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._socket.is_readable() if info == "is_readable" else None

    async def _flush(self) -> None:
        if held := self._held:
            self._held = b""
            await self._stream.send(held)
