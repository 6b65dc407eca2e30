"""Lists a folder's files with a fingerprint of each, so that two listings show what changed between them."""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from acp_adapter.errors import Failure
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.git.scan import scan
from acp_adapter.workspace.git.versions import statuses_of
from acp_adapter.workspace.project import repository_of

_MOST_ENTRIES = 20_000  # A folder that no repository holds may be a whole home.
_MOST_HASHED_BYTES = 32 << 20
_CACHES = ("node_modules", "__pycache__")


async def fingerprints(folder: Path) -> dict[str, str] | None:
    """By absolute path, without ignored files. None if there are too many to list."""
    if top := repository_of(folder):
        with suppress(Failure):  # Git may be missing, or may refuse the repository.
            found = await scan(await Git.open(top))
            dirty, prefix = found.changed | found.unwatched, f"{top}/"
            clean = {prefix + name: entry.object_id for name, entry in found.tracked.items() if name not in dirty}
            return clean | await anyio.to_thread.run_sync(_read, top, dirty)
    names = await anyio.to_thread.run_sync(_walk, folder)
    return None if names is None else await anyio.to_thread.run_sync(_read, folder, names)


def _walk(top: Path) -> list[str] | None:
    names: list[str] = []
    for count, (folder, subfolders, files) in enumerate(os.walk(top)):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name not in _CACHES]
        names += (f"{folder}/{name}"[len(str(top)) :].lstrip("/") for name in files)
        if count + len(names) > _MOST_ENTRIES:
            return None
    return names


def _read(top: Path, names: Iterable[str]) -> dict[str, str]:
    """A file gets the id that git would give it, so that a commit alone is no change.

    Where that would take too long, a file gets its size and time. The smallest files are hashed first.
    """
    found, budget = {}, _MOST_HASHED_BYTES
    for name, status in sorted(statuses_of(top, sorted(names)), key=lambda each: each[1].st_size):
        path, budget = top / name, budget - status.st_size
        found[str(path)] = f"{status.st_size} {status.st_mtime_ns}"
        if budget >= 0 and stat.S_ISREG(status.st_mode):
            with suppress(OSError):
                data = path.read_bytes()
                found[str(path)] = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
    return found
