"""Works out what a subagent changed in its worktree, whether it committed or not."""

import filecmp
import os
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.subagents.worktree.checkout import Checkout
from acp_adapter.tasks import together
from acp_adapter.text import list_names
from acp_adapter.workspace.git.clone import holds_work, list_clone
from acp_adapter.workspace.git.scan import ignored
from acp_adapter.workspace.git.store import Difference
from acp_adapter.workspace.git.versions import Change, Version, changed_at, read_version, status_of

_MOST_BYTES = 256 << 20  # A change is held in memory.
_CACHES = ("__pycache__", "node_modules", ".git")
_CACHE_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")


class WorktreeDiff(Struct, frozen=True):
    """What a worktree holds beyond its base."""

    tree: str
    changes: list[Change]
    ignored: set[str]  # files that commands made in ignored places, which are not among the changes
    repositories: set[str]


async def find_work(checkout: Checkout, written: Set[str]) -> WorktreeDiff:
    """`written` names the files that file tools wrote, which count even if they are ignored."""
    copy = checkout.copy
    (tree, repositories), made = await together(copy.record(written, _MOST_BYTES), _made_in_ignored_places(checkout))
    changes = await _read_changes(checkout, tree, repositories)
    made -= {change.name for change in changes} | written
    if made and (wanted := await _wanted(copy.top, made, changes)):
        tree, _ = await copy.record(wanted, _MOST_BYTES)
        changes, made = await _read_changes(checkout, tree, repositories), made - wanted
    return WorktreeDiff(tree, changes, made, repositories)


async def committed_versions(checkout: Checkout, changes: Sequence[Change]) -> dict[str, Version | None]:
    """HEAD's version of each changed file that held uncommitted work."""
    names = {change.name for change in changes} & checkout.uncommitted
    if not (names and checkout.start):
        return dict.fromkeys(names)
    store = checkout.store
    try:
        differences = await store.compare(checkout.start, checkout.base)
        wanted = [each._replace(after=None) for each in differences if each.name in names and not each.is_submodule]
        return {change.name: change.before for change in await store.read(wanted)}
    except Failure:  # The user has since rewritten that commit away, so nothing of it counts as committed.
        return dict.fromkeys(names)


def is_untouched(top: Path, since: int) -> bool:
    """Whether no file was written, added or removed. This needs no git, so it is quick even on a busy machine."""
    folders = [str(top)]
    while folders:
        if os.lstat(folder := folders.pop()).st_ctime_ns >= since:
            return False
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif entry.stat(follow_symlinks=False).st_ctime_ns >= since:
                return False
    return True


def may_have_changed_uncommitted(checkout: Checkout) -> bool:
    """A quick test that reads only those files' times. A folder above one counts too, as it may have been replaced."""
    names = {each for name in map(Path, checkout.uncommitted) for each in (name, *name.parents[:-1])}
    return any(changed_at(checkout.place / name) >= checkout.handed_over for name in names)


async def _read_changes(checkout: Checkout, tree: str, repositories: Set[str]) -> list[Change]:
    copy = checkout.copy
    differences = await _differences(checkout, tree)
    if (copy.top / ".git/info/sparse-checkout").exists():  # Narrowing a sparse checkout deletes nothing.
        skipped = {record[2:] for record in await list_clone(copy.top, "-t") if record[0] == "S"}
        differences = [each for each in differences if each.after or each.name not in skipped]
    await _refuse_nested_work(copy.top, repositories, differences)
    if placeholders := [each.name for each in differences if _misuses_placeholder(checkout, each)]:
        raise Failure(
            f"It edited, copied, moved or deleted a large file, as in Git LFS, of which its worktree has only a "
            f"placeholder ({list_names(placeholders)}), so nothing was applied. Run such a task without isolation."
        )
    return [
        Change(change.name, change.before, change.after and copy.with_permissions(change.name, change.after))
        for change in await copy.store.read(differences)
    ]


async def _differences(checkout: Checkout, tree: str) -> list[Difference]:
    """An ignored file of the user's joins the base once it is part of the work, or it would count as a new file."""
    store = checkout.store
    differences = await store.compare(checkout.base, tree)
    common = ((each.name, read_version(checkout.common_versions, each.name)) for each in differences if not each.before)
    if entries := {name: await store.write(version) for name, version in common if version}:
        await checkout.move_base(entries)
        return await store.compare(checkout.base, tree)
    return differences


def _misuses_placeholder(checkout: Checkout, difference: Difference) -> bool:
    """Putting the user's own content in its place, as `git lfs checkout` does, is harmless."""
    name, entries = difference.name, (difference.before, difference.after)
    if not any(entry and entry.object_id in checkout.placeholders for entry in entries):
        return False
    with suppress(OSError):
        return not filecmp.cmp(Path(checkout.place, name), Path(checkout.original, name), shallow=False)
    return True


async def _refuse_nested_work(top: Path, repositories: Set[str], differences: Sequence[Difference]) -> None:
    held = {each.name for each in differences if each.is_submodule}
    held |= {name for name in repositories - held if await holds_work(top / name)}
    if held:
        raise Failure(
            f"It made changes in a submodule or a nested repository ({list_names(sorted(held))}), which cannot be "
            "applied, so nothing was. Copy what you need, or run such a task without isolation."
        )


async def _made_in_ignored_places(checkout: Checkout) -> set[str]:
    """The ignored files that the subagent wrote, leaving out caches and what the setup or a check wrote."""
    top = checkout.copy.top
    places = await ignored(checkout.store.git(top))

    def find() -> set[str]:
        recent = {name for place in places for name in _files_since(top, place, checkout.checked)}
        return recent | {name for name in checkout.ignored_work if status_of(top, name)}

    return await anyio.to_thread.run_sync(find)


def _files_since(top: Path, place: str, since: int) -> Iterator[str]:
    path = top / place
    with suppress(OSError):
        if not place.endswith("/"):
            if path.lstat().st_ctime_ns >= since:
                yield place
        elif path.name not in _CACHES and not any((path / marker).exists() for marker in _CACHE_MARKERS):
            for entry in list(os.scandir(path)):
                yield from _files_since(top, place + entry.name + "/" * entry.is_dir(follow_symlinks=False), since)


async def _wanted(top: Path, made: Set[str], changes: Sequence[Change]) -> set[str]:
    """The ignored files that are part of the work: those added with `git add -f`, and those that were moved there."""
    wanted = set(await list_clone(top, "--cached", "--ignored", "--exclude-standard")) & made
    deleted = {change.name: change.before.data for change in changes if change.before and not change.after}
    contents = set(deleted.values()) - {b""}
    file_names, sizes = {Path(name).name for name in deleted}, set(map(len, contents))
    for name in made if deleted else ():
        status = status_of(top, name)
        version = read_version(top, name) if status and status.st_size in sizes else None
        if Path(name).name in file_names or (version and version.data in contents):
            wanted.add(name)
    return wanted
