"""Prepares the user's own files for a check, by locking and saving them, and tidies up after it."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from acp_adapter.config.home import journal_folder
from acp_adapter.errors import Failure
from acp_adapter.events import Notice
from acp_adapter.host import Host
from acp_adapter.workspace.disk import MAX_FILE_BYTES, plain, styled_like
from acp_adapter.workspace.interfaces import Files

_EDITOR_SECONDS = 10


@asynccontextmanager
async def confirming_lock(
    top: Path, host: Host, *, shared: bool = False, on_wait: Callable[[], None] | None = None
) -> AsyncIterator[None]:
    """Keeps a check from seeing a change that another is only trying, and may take back.

    It is held alone to try changes in the repository at `top`, and shared by checks that try none.
    """
    from acp_adapter.workspace.git.journal import Journal
    from acp_adapter.workspace.git.recovery import recover

    journal = Journal(journal_folder())
    async with journal.confirming_lock(top, shared=shared, on_wait=on_wait):
        async with journal.recovery_lock(top):
            for message in await recover(journal):  # The last holder may have been killed.
                host.emit(Notice(message))
        yield


async def save_buffers(paths: Iterable[str], editor: Files, disk: Files) -> list[str]:
    """Some editors leave our writes unsaved, and a check reads the disk, so it would test the old text.

    Gives the paths that had to be saved.
    """
    unsaved = []
    for path in map(Path, paths if editor is not disk else ()):
        with anyio.move_on_after(_EDITOR_SECONDS) as waiting:
            if path.is_symlink() or (path.exists() and path.stat().st_size > MAX_FILE_BYTES):
                continue
            shown, saved = await editor.read(path), await disk.read(path)
            if shown and shown.conflict:
                raise Failure(f"{path}: {shown.conflict}")
            if shown and not (saved and plain(saved.data) == plain(shown.data)):
                await disk.write(path, styled_like(saved.data, shown.data) if saved else shown.data)
                unsaved.append(str(path))
        if waiting.cancelled_caught:
            raise Failure(f"The editor did not say what {path} holds.")
    return unsaved


@asynccontextmanager
async def removing_leftovers(
    leftovers: Mapping[Path, bytes], scratch: Path, rewritten: dict[Path, Path]
) -> AsyncIterator[None]:
    """Undo what a check does to the files that it also wrote in a worktree, where it left `leftovers`.

    Any other change could be the user's own, and stays. The text of an existing file is saved before it is put back,
    since that too may hold an edit of theirs. `rewritten` gets each such file, and the place of its saved text.
    """
    before = {path: _content(path) for path in leftovers}
    new_folders = {folder for path in leftovers for folder in path.parents if not os.path.lexists(folder)}
    new_files = {path for path in leftovers if not os.path.lexists(path)}
    try:
        yield
    finally:
        for path, old in before.items():
            with suppress(OSError, Failure), anyio.CancelScope(shield=True):
                if path in new_files:
                    path.unlink()
                elif old is not None and (new := _content(path)) is not None and new != old:
                    restored = await _undone(old, leftovers[path], new)
                    if restored != new == _content(path):
                        saved = scratch / "rewritten" / f"{os.urandom(2).hex()}-{path.name}"
                        saved.parent.mkdir(parents=True, exist_ok=True)
                        saved.write_bytes(new)
                        rewritten[path] = saved
                        path.write_bytes(restored)
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()


async def _undone(old: bytes, by_check: bytes, new: bytes) -> bytes:
    """`old`, but with any lines of `new` that are apart from those that the check changes, and so are the user's."""
    from acp_adapter.workspace.git.merge import Conflict, merge
    from acp_adapter.workspace.git.versions import Version

    with suppress(Conflict):
        if merged := await merge(Version(by_check, 0), Version(new, 0), Version(old, 0)):
            return merged.data
    return old


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path.is_file() and not path.is_symlink() else None
    return None
