"""The process's standard input and output, as streams that only the protocol can reach."""

import os

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream


class Stdio(ByteReceiveStream, ByteSendStream):
    """Moves stdin and stdout to private descriptors, where a stray `print` or a child cannot reach them."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._set_blocking(False)

    async def receive(self, max_bytes: int = 2**18) -> bytes:
        while True:
            try:
                data = os.read(self._input, max_bytes)
            except BlockingIOError:
                await anyio.wait_readable(self._input)
            else:
                if not data:
                    raise anyio.EndOfStream
                return data

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            try:
                rest = rest[os.write(self._output, rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._output)

    async def aclose(self) -> None:
        self._set_blocking(True)  # a terminal shares this setting with the shell

    def _set_blocking(self, blocking: bool) -> None:
        os.set_blocking(self._input, blocking)
        os.set_blocking(self._output, blocking)
