"""Reads one streamed answer, and passes its text on as it comes."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing

import anyio
import httpx
from httpx_sse import EventSource

from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.jsontext import loads
from acp_adapter.providers.decoder import Decoder
from acp_adapter.providers.diagnosis import StreamedError
from acp_adapter.providers.errors import ProviderError

DeltaSink = Callable[[list[TextDelta | ThoughtDelta]], Awaitable[None]]

_AS_EVENTS = {"content-type": "text/event-stream"}  # Servers often give a wrong type.
# Up to a hundred neighbouring events that begin alike, and whose data is one line with a JSON object.
_ALIKE_EVENTS = re.compile(rb"\n\n((?:event: [\w.]+delta\n)?data: )(\{.*\}(?:\n\n\1\{.*\}){1,99})(?=\n\n)")
_KEEP_ALIVES = ("ping", "keepalive", "heartbeat")
_MAX_BYTES = 256 << 20
_MAX_BACKLOG = 1 << 20  # Past this, a slow editor slows the server instead of filling our memory.
# How long to wait for what follows a whole answer: its usage, then the end of the body, which keeps the connection.
_USAGE_WAIT = 5.0
_END_WAIT = 0.1


class Stream:
    """Feeds a response's server-sent events to a decoder.

    Servers send each word as an HTTP chunk of its own. One task collects the chunks. Whenever it has to wait, another
    decodes and relays all that came. So no text is held back, and a burst of chunks costs only one delta.
    """

    def __init__(self, response: httpx.Response, decoder: Decoder, relay: DeltaSink) -> None:
        self._response, self._decoder, self._relay = response, decoder, relay
        self._chunks: list[bytes] = []
        self._arrived = anyio.Event()
        self._taken = 0  # This many bytes have gone to the decoder.
        self._room: anyio.Event | None = None
        self._collecting = anyio.CancelScope()
        self._ended = False
        self._broken: Exception | None = None  # This is set if the connection broke.
        self._head: list[bytes] | None = []  # The body is kept until it proves to be a stream of events.

    async def run(self) -> None:
        failure = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._collect)
            try:
                await self._decode()
            except Exception as error:  # It is raised below, outside an ExceptionGroup.
                failure = error
                tasks.cancel_scope.cancel()
        if failure := failure or (None if self._decoder.stop else self._broken):
            raise failure

    async def _collect(self) -> None:
        try:
            with self._collecting:
                async for chunk in self._response.aiter_bytes():
                    if not self._chunks:
                        self._arrived.set()
                    self._chunks.append(chunk)
                    if self._response.num_bytes_downloaded - self._taken > _MAX_BACKLOG:
                        self._room = anyio.Event()
                        await self._room.wait()
        except (httpx.RequestError, OSError) as error:
            self._broken = error
        self._ended = True
        self._arrived.set()

    async def _decode(self) -> None:
        body = httpx.Response(200, headers=_AS_EVENTS, content=self._body())
        body.encoding = "utf-8-sig"
        async with aclosing(EventSource(body).aiter_sse()) as events:
            async for event in events:
                if event.data and event.event not in _KEEP_ALIVES:
                    self._head = None
                    self._feed(event.event, event.data)
        if self._head and not self._broken:
            self._unstreamed(b"".join(self._head).strip())
        await self._show()

    async def _body(self) -> AsyncIterator[bytes]:
        while burst := await self._burst():
            if self._head is not None:
                self._head.append(burst)
            burst = _ALIKE_EVENTS.sub(_as_one_event, burst)
            # Older llama.cpp servers send an error in a field that no event has, and then [DONE].
            yield (b"\n" + burst).replace(b'\nerror: {"', b'\nevent: error\ndata: {"')[1:]
            await self._show()  # Being resumed means that the burst has been decoded.
            if self._decoder.closed:
                self._collecting.deadline = min(self._collecting.deadline, anyio.current_time() + _END_WAIT)
            elif self._decoder.stop:
                self._collecting.deadline = anyio.current_time() + _USAGE_WAIT
        if not self._broken:
            yield b"\n\n"  # This ends a last event that the server left open.

    async def _burst(self) -> bytes:
        while not (self._chunks or self._ended):
            self._arrived = anyio.Event()
            await self._arrived.wait()
        if self._response.num_bytes_downloaded > _MAX_BYTES:
            raise ProviderError("rejected", f"the answer is over {_MAX_BYTES >> 20} MiB; set max_output_size")
        chunks, self._chunks, self._taken = self._chunks, [], self._response.num_bytes_downloaded
        if self._room:
            self._room.set()
        return b"".join(chunks)

    async def _show(self) -> None:
        if deltas := self._decoder.take_deltas():
            await self._relay(deltas)

    def _feed(self, name: str, data: str) -> None:
        if self._decoder.closed:
            return
        try:
            payload = loads(data)
        except ValueError:
            self._not_json(name, data)
            return
        if name == "error":
            raise StreamedError(payload)
        try:
            for event in payload if isinstance(payload, list) else (payload or {},):
                if not self._decoder.closed:
                    self._decoder.feed(event)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ProviderError("outage", f"the answer was garbled ({type(error).__name__}: {error})") from None

    def _not_json(self, name: str, data: str) -> None:
        if name == "error":
            raise StreamedError(data)
        if "\n" in data:  # These are events with no blank line between them.
            for line in filter(None, data.split("\n")):
                self._feed(name, line)
        elif data.strip() == "[DONE]":
            self._decoder.close()
        else:
            raise ProviderError("outage", "the answer was garbled (an event is not JSON)")

    def _unstreamed(self, body: bytes) -> None:
        """A server may ignore `stream`, or send its error with a status of 200."""
        if body.startswith(b"<"):
            raise ProviderError("rejected", "the server sent a web page, not an answer; check the provider's base_url")
        if body.startswith((b"{", b"[")):
            self._feed("", body.decode(errors="replace"))
            self._decoder.close()
            self._decoder.lacks_stop_reason = False  # JSON that parses was not cut.


def _as_one_event(events: re.Match[bytes]) -> bytes:
    """One event whose data is the list of theirs. Parsing each on its own would be half the cost of a burst."""
    start = b"\n\n" + events[1]
    return b"%s[%s]" % (start, events[2].replace(start, b","))
