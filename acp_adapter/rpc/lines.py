"""Splits a byte stream into lines of bounded size."""

import re
from collections.abc import Iterator

from msgspec import Struct

MAX_LINE = 64 * 2**20
_EDGE = 512

_SIMPLE_MEMBER = rb'\s*"\w+"\s*:\s*"[^"\\]*"\s*'
_ID = rb'\s*"id"\s*:\s*(0|-?[1-9]\d{0,17}|"[\w .:/-]*")\s*'
_ID_FIRST = rb"\s*\{(?:%s,)*%s," % (_SIMPLE_MEMBER, _ID)
_ID_LAST = rb",%s(?:,%s)*\}\s*\Z" % (_ID, _SIMPLE_MEMBER)
_RESPONSE = rb'\s*\{(?:%s,|%s,)*\s*"(?:result|error)"' % (_SIMPLE_MEMBER, _ID)


class Unreadable(Struct, frozen=True):
    """The start and end of a line that is too big to parse. One of them usually holds the message's id."""

    head: bytes
    tail: bytes
    reason: str

    @classmethod
    def of(cls, line: bytes | bytearray, reason: str) -> "Unreadable":
        return cls(bytes(line[:_EDGE]), bytes(line[-_EDGE:]), reason)

    @property
    def id(self) -> bytes:
        found = re.match(_ID_FIRST, self.head) or re.search(_ID_LAST, self.tail)
        return found[1] if found else b"null"

    @property
    def is_response(self) -> bool:
        return re.match(_RESPONSE, self.head) is not None


class LineSplitter:
    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit = limit
        self._line = bytearray()
        self._too_long = False

    def feed(self, chunk: bytes) -> Iterator[bytes | Unreadable]:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._extend(end)
            line, too_long = bytes(self._line), self._too_long
            self._line, self._too_long = bytearray(), False
            if too_long:
                yield Unreadable.of(line, f"the message is over the limit of {self._limit // 2**20} MiB; send less")
            elif line and not line.isspace():
                yield line
        self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        self._line += piece
        if self._too_long or len(self._line) > self._limit:
            self._too_long = True
            del self._line[_EDGE:-_EDGE]
