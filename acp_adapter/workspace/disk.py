"""Files on the local disk."""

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

from acp_adapter.errors import Failure
from acp_adapter.system import file_key
from acp_adapter.workspace.interfaces import FileContent

MAX_FILE_BYTES = 8 << 20  # what is held in memory whole

_locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()


class TooLarge(Failure):
    pass


class DiskFiles:
    async def read(self, path: Path) -> FileContent | None:
        with explained("read", path), suppress(FileNotFoundError), open_regular(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise TooLarge(f"{path} is over {MAX_FILE_BYTES >> 20} MiB. Change it with a command.")
            return FileContent(file.read())
        return None

    async def write(self, path: Path, data: bytes) -> bytes:
        with explained("write", path):
            await anyio.to_thread.run_sync(_replace, path, data)
        return data


def write_lock(path: Path) -> anyio.Lock:
    """Held from reading a file to writing it back."""
    return _locks.setdefault(file_key(path), anyio.Lock())


def plain(data: bytes) -> bytes:
    """Without a BOM or CRLF: the text as editors and models see it."""
    return data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def digest(data: bytes) -> str:
    """Tells versions of a file apart, whether they came from the editor or the disk."""
    text = plain(data)
    return f"{len(text):x}-{crc32(text):x}"


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


@contextmanager
def explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot {verb} {path}: {error.strerror}.") from None


def open_regular(path: Path) -> BinaryIO:
    """A pipe or a device could block for ever, or never end."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise Failure(f"{path} is a directory. Name a file in it.")
    if not stat.S_ISREG(mode):
        raise Failure(f"{path} is a pipe, socket or device, not a regular file.")
    return path.open("rb")


def make_writable_place(path: Path) -> os.stat_result | None:
    """Make a new file's folders, or check that an existing file may be written and give its status."""
    try:
        status = path.stat()
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return None
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):  # a rename would not notice
        raise Failure(f"{path} is read-only. If it is meant to change, make it writable first.")
    return status


def _replace(path: Path, data: bytes) -> None:
    old = make_writable_place(path)
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            if old:
                _inherit(file.fileno(), old)
                os.fsync(file.fileno())  # or a power cut could leave neither version
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _inherit(descriptor: int, old: os.stat_result) -> None:
    with suppress(PermissionError):
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
