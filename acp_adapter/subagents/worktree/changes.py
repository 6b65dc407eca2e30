"""What a subagent changed in its worktree. Git names the files that may differ, and their bytes decide."""

import os
import time
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.subagents.worktree.scan import Scan, as_input, line, names, scan, some, together
from acp_adapter.subagents.worktree.snapshot import copy_of_index, open_git
from acp_adapter.subagents.worktree.versions import Version, read_version, same, status_of
from acp_adapter.workspace.git.command import Git

_SUBMODULE = "160000"
_MOST_BYTES = 256 << 20  # a change is held in memory, so that it can be undone


class Change(Struct, frozen=True):
    name: str  # from the top of the tree
    before: Version | None
    after: Version | None


async def find_changes(git: Git, base: str, since: int, written: Iterable[str]) -> list[Change]:
    """Committed or not. Work began at the file time `since`; `written` names files that count even if ignored."""
    top = git.cwd
    entries = {entry.partition("\t")[2]: entry for entry in await names(git, "ls-tree", "-r", "-z", base)}
    found, touched = await together(_scan_by_status(git), anyio.to_thread.run_sync(_touched, top, entries, since))
    staged = await names(git, "diff-index", "-z", "--cached", "--name-only", "--ignore-submodules=none", base, "--")
    suspects = {*found.changed, *found.unwatched, *staged, *written}
    submodules = {name for name, entry in entries.items() if entry.startswith(_SUBMODULE)}
    nested = found.repositories | {name for name in suspects if os.path.exists(top / name / ".git")}
    await _refuse_nested_work(top, submodules | nested, submodules & suspects)
    suspects |= touched - submodules
    if sum(status.st_size for name in suspects if (status := status_of(top, name))) > _MOST_BYTES:
        raise Failure(f"Its change is over {_MOST_BYTES >> 20} MiB, so nothing was applied. Copy what you need.")
    return await _compare(git, sorted(suspects), entries)


async def _scan_by_status(git: Git) -> Scan:
    """Git tells time in seconds, so it would read again most of a fresh checkout. `_touched` does that job faster."""
    async with copy_of_index(git) as staging:
        os.utime(staging.env["GIT_INDEX_FILE"], (0, time.time() + 60))
        return await scan(staging)


def _touched(top: Path, files: Iterable[str], since: int) -> set[str]:
    touched, folder = set(), os.open(top, os.O_RDONLY)
    for name in files:
        try:
            if os.lstat(name, dir_fd=folder).st_ctime_ns >= since:
                touched.add(name)
        except OSError:  # git notices what is missing
            continue
    os.close(folder)
    return touched


async def _compare(git: Git, suspects: list[str], entries: Mapping[str, str]) -> list[Change]:
    """The old files are checked out, so that they get the same line endings as the worktree's did."""
    with TemporaryDirectory() as folder:
        old = Path(folder).resolve() / "old"
        if listed := as_input(entries[name] for name in suspects if name in entries):
            staging = git.with_env(GIT_INDEX_FILE=f"{folder}/index")
            await staging.run("update-index", "-z", "--index-info", stdin=listed)
            await staging.run("checkout-index", "--all", f"--prefix={old}/")
        pairs = (Change(name, read_version(old, name), read_version(git.cwd, name)) for name in suspects)
        return await anyio.to_thread.run_sync(lambda: [pair for pair in pairs if not same(pair.before, pair.after)])


async def _refuse_nested_work(top: Path, folders: Set[str], moved: Set[str]) -> None:
    if held := [name for name in sorted(folders) if name in moved or await _holds_work(top / name)]:
        raise Failure(
            f"It made changes in a submodule or a nested repository ({some(held)}), which cannot be applied, "
            "so nothing was. Copy what you need, or run such a task without isolation."
        )


async def _holds_work(folder: Path) -> bool:
    """Whether there is anything here that a fresh clone would not bring back."""
    if not os.path.exists(folder / ".git"):
        return folder.is_dir() and any(folder.iterdir())
    git = await open_git(folder)
    found = await scan(git)
    staged = await git.run("diff-index", "--quiet", "--cached", "HEAD", "--", check=False)
    if found.changed or found.repositories or staged.code:
        return True
    return bool(await line(git, "rev-list", "-1", "--all", "--not", "--remotes", "--tags"))
