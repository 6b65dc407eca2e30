"""Takes a snapshot of the user's working tree, and reads only the files that their index does not vouch for."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.tasks import together
from acp_adapter.workspace.disk import MAX_FILE_BYTES
from acp_adapter.workspace.git.command import Git, GitFailed
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.scan import SUBMODULE, TreeEntry, scan
from acp_adapter.workspace.git.store import SnapshotStore
from acp_adapter.workspace.git.versions import statuses_of

_TRIES = 3
_USUAL = (0o100644, 0o100755)
_FILTERS = ("filter", "working-tree-encoding")
_CONVERSIONS = (*_FILTERS, "text", "crlf", "eol", "ident")


class Snapshot(Struct, frozen=True):
    """A working tree at one time, without its ignored files."""

    tree: str
    permissions: dict[str, int]  # of the files whose permissions a tree cannot express
    uncommitted: set[str]  # files that may differ from HEAD
    unwatched: set[str]  # files that the user told git not to look at
    absent: set[str]  # in the tree, but left off the disk by a sparse checkout
    placeholders: dict[str, str]  # large filtered files, with the id of what stands for each, such as an LFS pointer
    submodules: set[str]
    repositories: list[str]  # describes the submodules and nested repositories, whose contents are left out


async def take_snapshot(
    repository: Repository, store: SnapshotStore, exclude: Path, select: Callable[[set[str]], set[str]] = set
) -> Snapshot:
    """`exclude` is a folder whose untracked files are left out, should the repository hold it.

    `select` is given the files that have to be copied. Those that it does not give back are left out too.
    """
    for _ in range(_TRIES):
        try:
            return await _take(repository, store, f"{os.path.relpath(exclude, repository.top)}/", select)
        except GitFailed as error:  # Git fails on a file that shrinks while it is read, as during a save.
            cause = error
    advice = "If a program keeps rewriting a file there, have git ignore that file."
    raise Failure(f"Cannot copy the files of {repository.top} ({cause}). {advice}")


async def _take(
    repository: Repository, store: SnapshotStore, excluded: str, select: Callable[[set[str]], set[str]]
) -> Snapshot:
    git, top = repository.git_writing_to(store.path / "objects"), repository.top
    found, (staged, convertible) = await together(
        scan(git), together(_staged(git, repository.head), _convertible(git, repository.autocrlf))
    )
    dirty = {name for name in found.changed | found.unwatched if not name.startswith(excluded)}
    submodules = {name: entry for name, entry in found.tracked.items() if entry.mode == SUBMODULE}
    modes, sizes = await anyio.to_thread.run_sync(_modes_and_sizes, top, [*found.tracked, *dirty])
    clean = modes.keys() - dirty - submodules.keys()

    filtered = clean & await _with_attributes(git, _FILTERS) if convertible else set()
    large = {name for name in filtered if sizes[name] > MAX_FILE_BYTES} if _has_filters(git) else set()
    resized = await _resized(git, {name: found.tracked[name] for name in convertible & clean - filtered}, sizes)
    to_read = dirty | (filtered - large) | resized
    entries = {
        # With core.fileMode or core.symlinks off, only the disk knows the mode.
        name: TreeEntry(modes[name], entry.object_id) if name in clean and modes[name] != entry.mode else entry
        for name, entry in found.tracked.items()
        if name not in to_read
    }
    with store.draft(top) as index:
        await index.set(entries)
        await index.add(await anyio.to_thread.run_sync(select, to_read))
        tree = await index.write_tree()
    return Snapshot(
        tree,
        permissions=unusual_permissions(modes),
        uncommitted=dirty | (staged if repository.head else set(found.tracked)),
        unwatched=found.unwatched,
        absent=found.absent,
        placeholders={name: found.tracked[name].object_id for name in large},
        submodules=set(submodules),
        repositories=[*(f"the submodule {name}" for name in submodules), *(f"{name}/" for name in found.repositories)],
    )


async def _staged(git: Git, head: str) -> set[str]:
    return set(await git.records("diff-index", "-z", "--cached", "--name-only", head, "--")) if head else set()


def _has_filters(git: Git) -> bool:
    return any(key.startswith("filter.") for key in git.settings)


async def _convertible(git: Git, autocrlf: bool) -> set[str]:
    """The files that git may store in another form than they have on disk."""
    return set(await git.records("ls-files", "-z")) if autocrlf else await _with_attributes(git, _CONVERSIONS)


async def _with_attributes(git: Git, attributes: Iterable[str]) -> set[str]:
    unspecified = " ".join(f"!{name}" for name in attributes)
    return set(await git.records("ls-files", "-z", "--", f":(exclude,attr:{unspecified})"))


async def _resized(git: Git, entries: Mapping[str, TreeEntry], on_disk: Mapping[str, int]) -> set[str]:
    """The files whose size differs from their object's. Every conversion of line endings changes the size."""
    return {name for name, size in (await object_sizes(git, entries)).items() if size != on_disk[name]}


async def object_sizes(git: Git, entries: Mapping[str, TreeEntry]) -> dict[str, int | None]:
    """The size of each entry's object, or None if it is missing."""
    if not entries:
        return {}
    ids = "\n".join(entry.object_id for entry in entries.values()).encode()
    sizes = (await git.run("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=ids)).stdout.splitlines()
    return {name: int(size) if size.isdigit() else None for name, size in zip(entries, sizes, strict=True)}


def unusual_permissions(modes: Mapping[str, int]) -> dict[str, int]:
    """The permissions of the files whose mode a tree cannot express."""
    return {name: mode & 0o777 for name, mode in modes.items() if mode not in _USUAL and stat.S_ISREG(mode)}


def _modes_and_sizes(top: Path, names: Iterable[str]) -> tuple[dict[str, int], dict[str, int]]:
    modes, sizes = {}, {}
    for name, status in statuses_of(top, names):
        modes[name], sizes[name] = status.st_mode, status.st_size
    return modes, sizes
