"""A folder that was checked out from a store, and whose later states the store can record.

This never uses the folder's own `.git`, so no git command that is run there can change what counts as changed.
"""

import math
import os
import shutil
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from acp_adapter.errors import Failure
from acp_adapter.workspace.disk import MAX_FILE_BYTES
from acp_adapter.workspace.git.apply import put
from acp_adapter.workspace.git.scan import SUBMODULE, Scan, scan
from acp_adapter.workspace.git.snapshot import Snapshot
from acp_adapter.workspace.git.store import Index, SnapshotStore
from acp_adapter.workspace.git.versions import Version, changed_at, status_of, statuses_of


class WorkingCopy:
    def __init__(self, store: SnapshotStore, top: Path) -> None:
        self.store = store
        self.top = top
        self.index = store.path / "index"  # the last state that was recorded; its time is when that began

    async def check_out(self, snapshot: Snapshot) -> None:
        with self.store.draft(self.top) as index:
            await index.read_tree(snapshot.tree, snapshot.absent)
            await index.git.run("checkout-index", "--all", "--index")
            await anyio.to_thread.run_sync(self._set_permissions, snapshot.permissions)
            self._save(index, self.store.file_time())

    async def adopt(self, tree: str, absent: Iterable[str]) -> None:
        """Start from files that are already there, and that grew from this snapshot."""
        with self.store.draft(self.top) as index:
            await index.read_tree(tree, absent)
            self._save(index, 0)

    async def record(self, also: Iterable[str] = (), most_bytes: int | None = None) -> tuple[str, set[str]]:
        """Give a snapshot, which holds the files `also` even if they are ignored, and the nested repositories."""
        began = self.store.file_time()
        with self._draft() as index:
            found, suspects = await self._suspects(index)
            suspects.update(name for name in also if name not in found.tracked)
            sizes = (status.st_size for name in suspects if (status := status_of(self.top, name)))
            if most_bytes and sum(sizes) > most_bytes:
                raise Failure(f"The change is over {most_bytes >> 20} MiB, so nothing was applied. Copy what you need.")
            await index.git.update_index(suspects & found.tracked.keys(), "--force-remove")
            await index.add(suspects - self._old_spellings(found))
            tree = await index.write_tree()
            self._save(index, began)
        return tree, found.repositories | {name for name, entry in found.tracked.items() if entry.mode == SUBMODULE}

    async def restore(self, tree: str, repositories: Set[str], until: float = math.inf) -> dict[str, bytes]:
        """Go back to what `record` last gave, and give the small files that were written since.

        Ignored files stay, and so does whatever was changed after the time `until`.
        """
        with self._draft() as index:
            found = await scan(index.git)
        written = {}
        later = {name for name in found.changed | found.repositories if changed_at(self.top / name) > until * 1e9}
        for name in found.repositories - repositories - later:
            shutil.rmtree(self.top / name, ignore_errors=True)
        for name in found.changed - found.tracked.keys() - later:  # New files may be huge, so none is stored first.
            if (status := status_of(self.top, name)) and status.st_size <= MAX_FILE_BYTES:
                with suppress(OSError):
                    written[name] = (self.top / name).read_bytes()
            await put(self.top, name, None)
        now, _ = await self.record()
        files = [each for each in await self.store.compare(now, tree) if not (each.is_submodule or each.name in later)]
        for change in await self.store.read(files):
            if change.before:
                written[change.name] = change.before.data
            await self.write(change.name, change.after)
        return written

    async def write(self, name: str, version: Version | None) -> None:
        """Write a version from a snapshot, and keep the permissions that a snapshot cannot express."""
        await put(self.top, name, version and self.with_permissions(name, version))

    def with_permissions(self, name: str, version: Version) -> Version:
        """The version with the permissions that its file has here, if that is a file of the same kind."""
        status = status_of(self.top, name)
        here = Version(version.data, status.st_mode) if status else version
        return here if (here.is_link, here.is_executable) == (version.is_link, version.is_executable) else version

    async def _suspects(self, index: Index) -> tuple[Scan, set[str]]:
        """The names that may differ from the index. Git alone misses a change that keeps a file's size and time."""
        found = await scan(index.git)
        files = (name for name, entry in found.tracked.items() if entry.mode != SUBMODULE)
        touched = await anyio.to_thread.run_sync(self._touched, files, self.index.stat().st_mtime_ns)
        return found, found.changed | found.unwatched | touched

    def _touched(self, names: Iterable[str], since: int) -> set[str]:
        return {name for name, status in statuses_of(self.top, names) if status.st_ctime_ns >= since}

    def _old_spellings(self, found: Scan) -> set[str]:
        """Where names fold case, a file that was renamed from `a` to `A` still answers to its old name."""
        new = {name.casefold(): name for name in found.changed - found.tracked.keys()}
        old = [name for name in found.tracked if name.casefold() in new] if new else []
        statuses = ((name, status_of(self.top, name), status_of(self.top, new[name.casefold()])) for name in old)
        return {name for name, one, other in statuses if one and other and one.st_nlink == 1 and one == other}

    def _set_permissions(self, permissions: dict[str, int]) -> None:
        for name, mode in permissions.items():
            if not os.path.islink(path := f"{self.top}/{name}"):
                with suppress(FileNotFoundError):
                    os.chmod(path, mode)

    @contextmanager
    def _draft(self) -> Iterator[Index]:
        with self.store.draft(self.top) as index:
            shutil.copyfile(self.index, index.path)
            yield index

    def _save(self, index: Index, began: int) -> None:
        os.utime(index.path, ns=(began, began))
        index.path.replace(self.index)
