"""Reads and writes files on the local disk."""

import os
import stat
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary
from zlib import crc32

import anyio

from acp_adapter.atomic import write_atomically
from acp_adapter.errors import Failure
from acp_adapter.system import file_key
from acp_adapter.workspace.interfaces import FileContent

MAX_FILE_BYTES = 8 << 20  # A larger file is never held in memory whole.

# The event loop owns the locks, because all the sessions that it runs must share them.
_WRITE_LOCKS = anyio.lowlevel.RunVar[WeakValueDictionary[str, anyio.Lock]]("write_locks")


class TooLarge(Failure):
    """The file is over `MAX_FILE_BYTES`."""


class DiskFiles:
    async def read(self, path: Path) -> FileContent | None:
        with explained("read", path), suppress(FileNotFoundError), open_regular(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise TooLarge(f"{path} is over {MAX_FILE_BYTES >> 20} MiB. Change it with a command.")
            return FileContent(file.read())
        return None

    async def write(self, path: Path, data: bytes) -> bytes:
        with explained("write", path):
            make_writable_place(path)
            await anyio.to_thread.run_sync(write_atomically, path, data)
        return data


def write_lock(path: Path) -> anyio.Lock:
    """The lock to hold from reading a file until it is written back."""
    _WRITE_LOCKS.set(locks := _WRITE_LOCKS.get(WeakValueDictionary()))
    return locks.setdefault(file_key(path), anyio.Lock())


def plain(data: bytes) -> bytes:
    """Removes a BOM and turns CRLF into LF, which is how editors and models see text."""
    return data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def styled_like(before: bytes, content: bytes) -> bytes:
    """Undoes `plain`: gives `content` the BOM and the usual line ending of `before`."""
    after = BOM_UTF8 + content.removeprefix(BOM_UTF8) if before.startswith(BOM_UTF8) else content
    if b"\r" not in content and before.count(b"\r\n") * 2 > before.count(b"\n"):
        after = after.replace(b"\n", b"\r\n")
    return after


def digest(data: bytes) -> str:
    """Identifies a version of a file. It is the same for the editor's text and the disk's bytes."""
    text = plain(data)
    return f"{len(text):x}-{crc32(text):x}"


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


@contextmanager
def explained(verb: str, path: Path) -> Iterator[None]:
    """Turns an `OSError` into a `Failure` that names the file."""
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot {verb} {path}: {error.strerror}.") from None


def open_regular(path: Path) -> BinaryIO:
    """Opens only a regular file, because a pipe or a device could block for ever or never end."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise Failure(f"{path} is a directory. Name a file in it.")
    if not stat.S_ISREG(mode):
        raise Failure(f"{path} is a pipe, socket or device, not a regular file.")
    return path.open("rb")


def make_writable_place(path: Path) -> None:
    """Makes a new file's folders, or checks that an existing file may be written."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return
    if not (mode & 0o222 and os.access(path, os.W_OK)):  # A rename would replace a read-only file too.
        raise Failure(f"{path} is read-only. If it is meant to change, make it writable first.")
