"""Reads one streamed answer, and passes its text on as it comes."""

import re
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterator

import anyio
import httpx
from httpx_sse import EventSource, ServerSentEvent

from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.jsontext import loads
from acp_adapter.providers.decoder import Decoder
from acp_adapter.providers.errors import ProviderError, StreamedError

DeltaSink = Callable[[list[TextDelta | ThoughtDelta]], Awaitable[None]]

# Up to a hundred neighbouring events that begin alike, and whose data is one line with a JSON object.
_ALIKE_EVENTS = re.compile(rb"\n\n((?:event: [\w.]+delta\n)?data: )(\{.*\}(?:\n\n\1\{.*\}){1,99})(?=\n\n)")
_LAST_EVENT_END = re.compile(rb".*(?:\n\r?\n|\r\r)", re.DOTALL)
_KEEP_ALIVES = ("ping", "keepalive", "heartbeat")
_MAX_BYTES = 256 << 20
# How long to wait for what follows a whole answer: its usage, then the end of the body, which keeps the connection.
_USAGE_WAIT = 5.0
_END_WAIT = 0.1


class Stream:
    """Feeds a response's server-sent events to a decoder.

    Servers send each word as an HTTP chunk of its own. `read` only collects the chunks, and the connection calls
    `relay_arrived` before it goes back to the network. So no text is held back, a burst of chunks costs only one delta,
    and a slow editor slows the server instead of filling our memory.
    """

    def __init__(self, decoder: Decoder, relay: DeltaSink) -> None:
        self._decoder, self._relay = decoder, relay
        self._parser = _EventParser()
        self._unparsed = bytearray()
        self._searched = 0  # No event ends in this many bytes of `_unparsed`.
        self._size = 0
        self._reading = anyio.CancelScope()
        self._head: list[bytes] | None = []  # The body is kept until it proves to be a stream of events.

    async def read(self, response: httpx.Response) -> None:
        try:
            with self._reading:
                async for chunk in response.aiter_bytes():
                    self._unparsed += chunk
                    self._size += len(chunk)
        except (httpx.RequestError, OSError):
            await self.relay_arrived()
            if self._decoder.stop:  # Only what follows the answer was lost.
                return
            raise
        self._unparsed += b"\n\n"  # This ends a last event that the server left open.
        self._parse()
        if self._head:
            self._unstreamed(b"".join(self._head).strip())
        await self._show()

    async def relay_arrived(self) -> None:
        if len(self._unparsed) == self._searched:
            return
        self._parse()
        await self._show()
        if self._decoder.closed:
            self._reading.deadline = min(self._reading.deadline, anyio.current_time() + _END_WAIT)
        elif self._decoder.stop:
            self._reading.deadline = anyio.current_time() + _USAGE_WAIT

    def _parse(self) -> None:
        """Give the decoder the events that are whole."""
        if self._size > _MAX_BYTES:
            raise ProviderError("rejected", f"the answer is over {_MAX_BYTES >> 20} MiB; set max_output_size")
        ended = _LAST_EVENT_END.match(self._unparsed, max(0, self._searched - 2))
        whole = bytes(self._unparsed[: ended.end()]) if ended else b""
        del self._unparsed[: len(whole)]
        self._searched = len(self._unparsed)
        if self._head is not None:
            self._head.append(whole)
        for event in self._parser.parse(whole):
            if event.data and event.event not in _KEEP_ALIVES:
                self._head = None
                self._feed(event.event, event.data)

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


class _EventParser(httpx.Response):
    """Hands pieces of a body to httpx-sse, which reads only responses. A new response for each word would be slow."""

    def __init__(self) -> None:
        super().__init__(200, headers={"content-type": "text/event-stream"}, stream=httpx.ByteStream(b""))
        self._piece = b""

    def parse(self, whole_events: bytes) -> Iterator[ServerSentEvent]:
        piece = whole_events.removeprefix(BOM_UTF8)
        if b"\r" in piece:  # A search for one byte is many times as fast as one for two.
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        piece = _ALIKE_EVENTS.sub(_as_one_event, b"\n\n" + piece)
        # Older llama.cpp servers send an error in a field that no event has, and then [DONE].
        self._piece = piece.replace(b'\nerror: {"', b'\nevent: error\ndata: {"').lstrip(b"\n")
        return EventSource(self).iter_sse()

    def iter_text(self, chunk_size: int | None = None) -> Iterator[str]:
        yield self._piece.decode(errors="replace")


def _as_one_event(events: re.Match[bytes]) -> bytes:
    """One event whose data is the list of theirs. Parsing each on its own would be half the cost of a burst."""
    start = b"\n\n" + events[1]
    return b"%s[%s]" % (start, events[2].replace(start, b","))
