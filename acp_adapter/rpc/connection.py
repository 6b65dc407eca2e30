"""A JSON-RPC connection on which both sides send requests, one message to a line."""

from __future__ import annotations

import itertools
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, TaskGroup
from msgspec import Struct

from acp_adapter.jsontext import Json, TooDeep, dumps, loads
from acp_adapter.rpc.dispatch import Dispatcher, Handler, IncomingCall
from acp_adapter.rpc.errors import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, Disconnected, RpcError
from acp_adapter.rpc.lines import LineSplitter, Unreadable

_LAST_WRITE_SECONDS = 0.5
_HIGH_WATER = 2**20  # `drain` waits while more bytes than this are unsent
_CLOSED = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Conventions(Struct, frozen=True, kw_only=True):
    """The choices that JSON-RPC leaves to the protocol above it."""

    cancel_method: str = "$/cancel_request"
    never_cancelled: tuple[str, ...] = ()  # The other side is not told when we give up on these requests.
    answers_bad_lines: bool = True
    accepts_batches: bool = False  # Requests in a batch are answered one by one.


class _PendingRequest:
    def __init__(self) -> None:
        self.done = anyio.Event()
        self.result: Any = None
        self.error: RpcError | None = None


class Connection:
    """Sends requests and notifications, and answers the other side's while `serve` runs."""

    def __init__(
        self,
        incoming: ByteReceiveStream,
        outgoing: ByteSendStream,
        on_bad_line: Callable[[str], None] = lambda _: None,
        conventions: Conventions | None = None,
    ) -> None:
        self._conventions = conventions or Conventions()
        self._on_bad_line = on_bad_line  # called for each line that is not JSON-RPC
        self._incoming = incoming
        self._outbox = _Outbox(outgoing)
        self._ids = itertools.count(1)
        self._pending: dict[int, _PendingRequest] = {}
        self._calls: set[IncomingCall] = set()
        self._reading = anyio.CancelScope()
        self._closed = False
        self.drain = self._outbox.drain

    async def serve(self, handlers: Mapping[str, Handler], on_close: Callable[[], None] = lambda: None) -> None:
        """Serve until the input ends or `close` is called, and then cancel the handlers that still run."""
        dispatcher = Dispatcher({**handlers, self._conventions.cancel_method: self._cancel_call})
        async with anyio.create_task_group() as writing:
            writing.start_soon(self._write)
            async with anyio.create_task_group() as calls:
                try:
                    with self._reading, suppress(*_CLOSED):
                        await self._read(dispatcher, calls)
                finally:
                    on_close()
                    self._cancel_all()
            with anyio.move_on_after(_LAST_WRITE_SECONDS):
                await self._outbox.drain(down_to=0)
            writing.cancel_scope.cancel()

    def close(self) -> None:
        self._reading.cancel()

    def notify(self, method: str, params: Mapping[str, Any]) -> None:
        self._outbox.post({"jsonrpc": "2.0", "method": method, "params": params})

    async def request(self, method: str, params: Mapping[str, Any]) -> Any:
        if self._closed:
            raise Disconnected
        number = next(self._ids)
        pending = self._pending[number] = _PendingRequest()
        self._outbox.post({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        try:
            await pending.done.wait()
        finally:
            if self._pending.pop(number, None) and method not in self._conventions.never_cancelled:
                self.notify(self._conventions.cancel_method, {"requestId": number})
        if pending.error:
            raise pending.error
        return pending.result

    async def _write(self) -> None:
        with suppress(*_CLOSED):
            await self._outbox.write_forever()
        self.close()

    async def _read(self, dispatcher: Dispatcher, calls: TaskGroup) -> None:
        splitter, ended = LineSplitter(), False
        while not ended:
            try:
                chunk = await self._incoming.receive()
            except anyio.EndOfStream:
                chunk, ended = b"\n", True
            for message in (each for line in splitter.feed(chunk) for each in self._messages_in(line)):
                if call := self._accept(message):
                    self._calls.add(call)
                    calls.start_soon(self._answer, dispatcher, call)
                    await call.begun.wait()  # so that a later cancel or response cannot overtake it
            await anyio.lowlevel.checkpoint()  # endless input must not starve the writer or signal handlers

    def _messages_in(self, line: bytes | Unreadable) -> list[Any]:
        """A line that cannot be parsed is dealt with here, and gives none."""
        if isinstance(line, Unreadable):
            self._handle_unreadable(line)
            return []
        try:
            message = loads(line.removeprefix(BOM_UTF8))
        except TooDeep as error:
            self._handle_unreadable(Unreadable.of(line, str(error)))
        except ValueError as error:
            self._send_error(None, PARSE_ERROR, f"Parse error: {error}")
        else:
            return message if isinstance(message, list) and self._conventions.accepts_batches else [message]
        return []

    def _accept(self, message: Any) -> IncomingCall | None:
        """Return the message as a call. A response or an invalid message is handled here, and gives None."""
        if not isinstance(message, dict):
            self._send_error(None, INVALID_REQUEST, "Invalid request: send one JSON object a line")
        elif "method" not in message and ("result" in message or "error" in message):
            self._resolve(message.get("id"), message.get("result"), _error_in(message))
        elif reason := _why_invalid(message):
            self._send_error(message.get("id"), INVALID_REQUEST, f"Invalid request: {reason}")
        else:
            return IncomingCall(message)
        return None

    async def _answer(self, dispatcher: Dispatcher, call: IncomingCall) -> None:
        response = await dispatcher.answer(call)
        self._calls.discard(call)
        if response:
            self._outbox.post(response)

    async def _cancel_call(self, params: Json) -> None:
        for call in self._calls:
            if "id" in call.message and call.message["id"] == params.get("requestId"):
                call.scope.cancel()

    def _resolve(self, number: Any, result: Any, error: RpcError | None) -> None:
        if isinstance(number, int) and (pending := self._pending.pop(number, None)):
            pending.result, pending.error = result, error
            pending.done.set()

    def _handle_unreadable(self, line: Unreadable) -> None:
        if line.is_response:
            self._resolve(loads(line.id), None, RpcError(INVALID_REQUEST, line.reason))
        else:
            self._send_error(loads(line.id), INVALID_REQUEST, f"Invalid request: {line.reason}")

    def _send_error(self, number: Any, code: int, message: str) -> None:
        self._on_bad_line(message)
        if self._conventions.answers_bad_lines:
            error = {"code": code, "message": message}
            self._outbox.post({"jsonrpc": "2.0", "id": number if _is_id(number) else None, "error": error})

    def _cancel_all(self) -> None:
        self._closed = True
        for call in self._calls:
            call.scope.cancel()
        for number in list(self._pending):
            self._resolve(number, None, Disconnected())


class _Outbox:
    """Queues outgoing messages, and writes them in order."""

    def __init__(self, stream: ByteSendStream) -> None:
        self._stream = stream
        self._lines: list[bytes] = []
        self._unsent = 0
        self._posted = anyio.Event()
        self._progress: anyio.Event | None = None

    def post(self, message: Json) -> None:
        line = dumps(message) + b"\n"
        self._lines.append(line)
        self._unsent += len(line)
        self._posted.set()

    async def drain(self, down_to: int = _HIGH_WATER) -> None:
        while self._unsent > down_to:
            self._progress = self._progress or anyio.Event()
            await self._progress.wait()

    async def write_forever(self) -> None:
        """All that was posted since the last write goes out in a single write."""
        while True:
            await self._posted.wait()
            self._posted = anyio.Event()
            batch, self._lines = b"".join(self._lines), []
            await self._stream.send(batch)
            self._unsent -= len(batch)
            if self._progress:
                self._progress.set()
                self._progress = None


def _is_id(value: Any) -> bool:
    return value is None or type(value) in (int, str)


def _why_invalid(message: Json) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return '"jsonrpc" must be "2.0"'
    if not isinstance(message.get("method"), str):
        return '"method" must be a string'
    if not _is_id(message.get("id")):
        return '"id" must be a string or an integer'
    if not isinstance(message.get("params"), dict | list | None):
        return '"params" must be an object'
    return None


def _error_in(response: Json) -> RpcError | None:
    match response.get("error"):
        case None:
            return None
        case {"code": int(code), "message": str(message)} as error:
            return RpcError(code, message, error.get("data"))
        case _:
            return RpcError(INTERNAL_ERROR, "the other side sent a malformed error")
