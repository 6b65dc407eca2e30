"""Writes a file so that a reader, or a crash, finds either the old content or the new."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from acp_adapter.system import copy_attributes


def write_atomically(
    path: Path, data: bytes, *, mode: int | None = None, before_rename: Callable[[], None] = lambda: None
) -> None:
    """An existing file keeps its owner, mode and ACL, unless `mode` is given. `before_rename` may raise to abort."""
    exists = path.exists()
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    first_mode = 0o600 if exists or mode is not None else 0o666
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, first_mode), "wb") as file:
            file.write(data)
            file.flush()
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            elif exists:
                _copy_access(path, file.fileno())
            if exists or mode is not None:
                os.fsync(file.fileno())  # Otherwise a power cut could leave neither version.
        before_rename()
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(source: Path, descriptor: int) -> None:
    old = source.stat()
    with suppress(PermissionError):
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    group_matters = (old.st_mode >> 3) & 0o7 != old.st_mode & 0o7
    if group_matters and os.fstat(descriptor).st_gid != old.st_gid:
        raise OSError(errno.EPERM, "its group cannot be kept, which would change who may use it")
    copy_attributes(source, descriptor)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
