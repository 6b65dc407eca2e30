"""A private git directory that holds snapshots of files, byte for byte.

It reads the objects of the user's repository, so a committed file costs no space. What it writes stays in its own
folder, where no command in the user's repository can see it. A snapshot is a git tree, named by its id.
"""

import io
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from acp_adapter.errors import Failure
from acp_adapter.workspace.git.command import Git, make_git_dir
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.scan import SUBMODULE, TreeEntry
from acp_adapter.workspace.git.versions import Change, Version, status_of

_NO_CONVERSION = "* -text -crlf !eol -filter -ident !working-tree-encoding\n"
_SETTINGS = {
    "core.autocrlf": "false",
    "core.fileMode": "true",
    "core.symlinks": "true",
    "core.ignoreCase": "false",
    "core.ignoreStat": "false",
    "core.trustctime": "false",
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.untrackedCache": "false",
    "core.looseCompression": "1",
    "checkout.workers": "0",  # one for each core
}
_INHERITED = ("core.excludesfile", "core.precomposeunicode")


class Difference(NamedTuple):
    """A change whose contents have not been read."""

    name: str
    before: TreeEntry | None
    after: TreeEntry | None

    @property
    def is_submodule(self) -> bool:
        return any(entry and entry.mode == SUBMODULE for entry in (self.before, self.after))


class SnapshotStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.pinned = path / "pinned"  # hard links to the user's objects
        self.remounted = path / "remounted"  # empty, except in a sandbox that mounts the user's objects here

    @property
    def lender(self) -> str:
        """The folder of the user's objects."""
        return os.fsdecode((self.path / "objects/info/alternates").read_bytes()).partition("\n")[0]

    def create(self, repository: Repository | None) -> None:
        """A store for a folder that is in no repository has nothing to borrow."""
        if repository:
            settings = [setting for setting in repository.settings if setting[0] in _INHERITED]
            repository.init_borrower(self.path, settings, [self.pinned])
            (self.pinned / "pack").mkdir(parents=True)
        else:
            make_git_dir(self.path)
        (self.path / "info/attributes").write_text(_NO_CONVERSION)

    @contextmanager
    def without_borrowing(self) -> Iterator[None]:
        """Git sets the time of a borrowed object when it would have written the same one. In here it finds none."""
        alternates = self.path / "objects/info/alternates"
        hidden = alternates.rename(alternates.with_suffix(".off"))
        try:
            yield
        finally:
            hidden.rename(alternates)

    def pin(self, repository: Repository) -> bool:
        """Keep the user's objects readable after their `git gc` drops them. This fails across file systems."""
        objects = repository.common_dir / "objects"
        try:
            for folder in (name for name in os.listdir(objects) if len(name) == 2 or name == "pack"):
                os.makedirs(f"{self.pinned}/{folder}", exist_ok=True)
                for name in os.listdir(f"{objects}/{folder}"):
                    os.link(f"{objects}/{folder}/{name}", f"{self.pinned}/{folder}/{name}")
        except OSError:
            return False
        return True

    async def copy_in(self, tree: str) -> None:
        """Copy all that a snapshot borrows. This is the slow way to do what `pin` does."""
        await self.git().run("pack-objects", "--revs", "--window=0", f"{self.pinned}/pack/pack", stdin=tree.encode())

    def git(self, top: Path | None = None) -> Git:
        """Git with this store as its directory, and the files under `top` as its working tree."""
        top = top or self.path
        return Git(top, {"GIT_DIR": str(self.path), "GIT_WORK_TREE": str(top)}, _SETTINGS)

    def file_time(self) -> int:
        """The present, by the clock that stamps files. It lags behind the system's clock."""
        (clock := self.path / "clock").touch()
        return clock.stat().st_mtime_ns

    async def next_file_time(self) -> int:
        """A file time that is later than that of every file written so far."""
        now = self.file_time()
        while (later := self.file_time()) == now:  # noqa: ASYNC110 - the clock ticks every few milliseconds
            await anyio.sleep(0.001)
        return later

    @contextmanager
    def draft(self, top: Path | None = None) -> Iterator["Index"]:
        """An empty index, which is deleted afterwards."""
        path = self.path / f"index-{os.urandom(4).hex()}"
        try:
            yield Index(self.git(top), path)
        finally:
            path.unlink(missing_ok=True)

    async def compare(self, old: str, new: str) -> list[Difference]:
        options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
        records = await self.git().records("diff-tree", *options, old, new) if old != new else []
        differences = []
        for fields, name in zip(records[::2], records[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = fields[1:].split()
            before, after = TreeEntry(int(old_mode, 8), old_id), TreeEntry(int(new_mode, 8), new_id)
            differences.append(Difference(name, before if before.mode else None, after if after.mode else None))
        return differences

    async def read(self, differences: Sequence[Difference]) -> list[Change]:
        wanted = list({entry.object_id for each in differences for entry in (each.before, each.after) if entry})
        contents = {}
        if wanted:
            output = io.BytesIO((await self.git().run("cat-file", "--batch", stdin="\n".join(wanted).encode())).stdout)
            for object_id in wanted:
                if not (size := output.readline().split()[-1]).isdigit():
                    raise Failure(f"The repository no longer has the object {object_id}, which a snapshot needs.")
                contents[object_id] = output.read(int(size))
                output.readline()

        def version(entry: TreeEntry | None) -> Version | None:
            return Version(contents[entry.object_id], entry.mode) if entry else None

        return [Change(name, version(before), version(after)) for name, before, after in differences]

    async def write(self, version: Version) -> TreeEntry:
        written = await self.git().run("hash-object", "-w", "--stdin", stdin=version.data)
        return TreeEntry(version.mode, written.stdout.decode().strip())

    async def amend(self, tree: str, entries: Mapping[str, TreeEntry | None]) -> str:
        """The snapshot with these files added or replaced, or deleted where the entry is None."""
        deleted = TreeEntry(0, "0" * len(tree))
        with self.draft() as index:
            await index.read_tree(tree)
            await index.set({name: entry or deleted for name, entry in entries.items()})
            return await index.write_tree()


class Index:
    """An index file in a store."""

    def __init__(self, git: Git, path: Path) -> None:
        self._git = git.with_env(GIT_INDEX_FILE=str(path))
        self.path = path

    @property
    def git(self) -> Git:
        """Git reads every file again that is as new as the index, which is most of a fresh checkout.

        Dating the index ahead stops that. Callers find recent changes by the files' own, finer times.
        """
        with suppress(FileNotFoundError):
            os.utime(self.path, (0, time.time() + 3600))
        return self._git

    async def read_tree(self, tree: str, absent: Iterable[str] = ()) -> None:
        """`absent` are the files that a sparse checkout leaves off the disk."""
        await self.git.run("read-tree", tree)
        await self.git.update_index(absent, "--skip-worktree")

    async def set(self, entries: Mapping[str, TreeEntry]) -> None:
        records = (f"{entry.mode:o} {entry.object_id}\t{name}" for name, entry in entries.items())
        await self.git.feed(records, "update-index", "-z", "--index-info")

    async def add(self, names: Iterable[str]) -> None:
        """Store these files as they are on disk. Names that are no file there are passed over."""
        top = self._git.cwd
        present = (name for name in names if status_of(top, name) or os.path.exists(top / name / ".git"))
        await self.git.update_index(present, "--add", "--remove", "--replace")

    async def write_tree(self) -> str:
        return await self.git.line("write-tree", "--missing-ok")  # A partial clone lacks what it leaves out.
