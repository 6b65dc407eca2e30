"""A scripted model server on loopback. It speaks all four wire formats, and is as strict as the real ones.

    async with FakeProvider() as provider:
        provider.script = lambda request: say("Done.") if request.results else call(("Read", {"path": "a"}))

`provider.url` serves as the `base_url` of any provider type.
"""

import inspect
import re
import socket
import struct
import traceback
from contextlib import AsyncExitStack, suppress
from functools import cached_property

import anyio
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.tls import TLSListener

from acp_adapter.jsontext import dumps, loads
from acp_adapter.messages import Usage
from tests.harness.replies import HANG, RESET, Answer, Raw, call, events, fail, frame, hang, raw, reset, say
from tests.harness.wires import chat, gemini, messages, responses
from tests.harness.wires.checks import Violation

__all__ = ["HANG", "RESET", "TYPES", "FakeProvider", "Request", "call", "events", "fail", "hang", "raw", "reset", "say"]

TYPES = {"chat": "openai", "responses": "openai_responses", "messages": "anthropic", "gemini": "google-genai"}
_FORMATS = {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini}
_GONE = (anyio.IncompleteRead, anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Request:
    """One model call, seen alike in every format."""

    def __init__(self, number, path, headers, raw):
        self.number, self.path, self.headers, self.raw = number, path, headers, raw
        self.wire = next((wire for wire, module in _FORMATS.items() if re.search(module.PATH, path)), None)
        self.abandoned = anyio.Event()  # set if the client leaves a reply that hangs

    @cached_property
    def body(self):
        return loads(self.raw)

    @cached_property
    def turns(self):
        """(kind, value) in order. The kinds are system, user, image, assistant, thinking, call (a name) and result."""
        return list(_FORMATS[self.wire].turns(self.body))

    @property
    def model(self):
        return self.body.get("model") or re.search(gemini.PATH, self.path)[1]

    @property
    def tools(self):
        """Name to {"description", "parameters"}."""
        listed = _FORMATS[self.wire].tools(self.body)
        return {name: {"description": description, "parameters": schema} for name, description, schema in listed}

    @property
    def system(self):
        return "".join(self.all("system"))

    @property
    def user_texts(self):
        return self.all("user")

    @property
    def results(self):
        return self.all("result")

    @property
    def images(self):
        """In base64."""
        return self.all("image")

    @property
    def wants_summary(self):
        """Whether this is a compaction: the conversation as it stands, or a piece of its transcript."""
        return not self.tools or self.asked("Write the summary that will replace")

    def all(self, kind):
        return [value for found, value in self.turns if found == kind]

    def asked(self, marker):
        return any(marker in text for text in self.user_texts)

    def __repr__(self):
        return f"<Request {self.number} to {self.model}: {str(self.turns[-1:])[:200]}>"


class FakeProvider:
    """A request that a real server would refuse gets a 400 and a line in `violations`, as does a script that raises."""

    def __init__(self, script=None, *, strict=True, dialect=None, tls=None):
        self.script = script or (lambda request: say("OK"))
        self.strict = strict
        self.dialect = dialect  # a name in chat.DIALECTS; by default any vendor's additions to the format pass
        self.tokens_per_minute = self.affordable_tokens = None  # the limits of an account at Groq or OpenRouter
        self.models = ["fake-large", "fake-small"]
        self.requests = []
        self.listings = []  # the headers of each request for the list of models
        self.violations = []
        self.connections = 0
        self.in_flight = self.most_in_flight = 0
        self._tls = tls
        self._issued = {}  # what the formats handed out and expect back
        self._changed = anyio.Event()

    async def __aenter__(self):
        self._stack = AsyncExitStack()
        listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
        await self._stack.enter_async_context(listener)
        self.port = listener.extra(SocketAttribute.local_port)
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/v1"
        if self._tls:
            listener = TLSListener(listener, self._tls, standard_compatible=False)
        self._tasks = await self._stack.enter_async_context(anyio.create_task_group())
        self._tasks.start_soon(listener.serve, self._serve)
        return self

    async def __aexit__(self, *_):
        self._tasks.cancel_scope.cancel()
        await self._stack.aclose()  # without the test's own exception, which would come out as a group

    def play(self, *replies):
        """Answer with these in turn, and with the last from then on."""
        queue = list(replies)
        self.script = lambda request: queue.pop(0) if len(queue) > 1 else queue[0]

    async def wait_for(self, predicate=lambda request: True):
        """The first request, past or to come, that satisfies the predicate."""
        with anyio.fail_after(30):
            while not (found := next(filter(predicate, self.requests), None)):
                await self._changed.wait()
        return found

    async def _serve(self, stream):
        self.connections += 1
        reader = BufferedByteReceiveStream(stream)
        async with stream:
            with suppress(*_GONE):
                while True:
                    start, *lines = (await reader.receive_until(b"\r\n\r\n", 1 << 16)).decode().split("\r\n")
                    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                    body = await reader.receive_exactly(int(headers.get("content-length", 0)))
                    await self._answer(stream, Request(len(self.requests), start.split()[1], headers, body))

    async def _answer(self, stream, request):
        if not request.raw or not request.wire:
            return await _send(stream, self._listing(request), request)
        self.requests.append(request)
        self._changed.set()
        self._changed = anyio.Event()
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await _send(stream, await self._reply(request), request)
        finally:
            self.in_flight -= 1

    def _listing(self, request):
        if not request.path.partition("?")[0].endswith("/models"):
            return fail(404, f"no such path: {request.path}")
        self.listings.append(request.headers)
        if "pageSize" in request.path:
            return raw(dumps({"models": [{"name": f"models/{name}"} for name in self.models]}))
        return raw(dumps({"data": [{"id": name} for name in self.models]}))

    async def _reply(self, request):
        module = _FORMATS[request.wire]
        try:
            if self.strict:
                module.check(request, self._issued, self.dialect)
            if any(limits := (self.tokens_per_minute, self.affordable_tokens)) and (
                refusal := chat.account_refusal(request, *limits)
            ):
                return refusal
            reply = self.script(request)
            reply = await reply if inspect.isawaitable(reply) else reply
            return _streamed(module, reply, request, self._issued) if isinstance(reply, Answer) else reply
        except Exception as error:
            self.violations.append(str(error) if isinstance(error, Violation) else traceback.format_exc())
            return fail(400, self.violations[-1], type="invalid_request_error")


def _streamed(module, answer, request, issued):
    images = sum(map(len, request.images)) if b"image/" in request.raw else 0
    usage = answer.usage or Usage(input=(len(request.raw) - images) // 4, output=10)
    body, ending = module.stream(answer, usage, request, issued)
    return Raw(tuple(map(frame, (*body, *(ending if answer.broken is None else answer.broken)))))


async def _send(stream, reply, request):
    """Each piece is an HTTP chunk of its own, as from a real server; pieces with no pause between share a write."""
    headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked", **reply.headers}
    head = f"HTTP/1.1 {reply.status} Fake\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    ready = [head.encode() + b"\r\n"] if reply.status else []
    for piece in reply.body:
        if isinstance(piece, bytes):
            ready.append(b"%x\r\n%b\r\n" % (len(piece), piece) if piece else b"")
            continue
        await stream.send(b"".join(ready))
        ready = []
        if piece is RESET:
            connection = stream.extra(SocketAttribute.raw_socket)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise anyio.BrokenResourceError
        if piece is HANG:
            with suppress(*_GONE):
                await stream.receive()
            request.abandoned.set()
            raise anyio.EndOfStream
        await piece.wait()
    await stream.send(b"".join(ready) + b"0\r\n\r\n")
