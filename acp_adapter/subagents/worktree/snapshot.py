"""A working tree as it is now, as a commit that no branch holds."""

import os
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from acp_adapter.config.home import home
from acp_adapter.errors import Failure
from acp_adapter.subagents.worktree.scan import as_input, line, names, scan
from acp_adapter.subagents.worktree.versions import status_of
from acp_adapter.workspace.disk import MAX_FILE_BYTES
from acp_adapter.workspace.git.command import Git, GitFailed

_SETTINGS = {
    "core.safecrlf": "false",
    "core.splitIndex": "false",  # would write beside the user's index
    "core.ignoreStat": "false",
    "checkout.workers": "0",  # one for each core
}
_IDENTITY = {f"GIT_{who}_{what}": "acp-adapter" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
_MESSAGE = "Uncommitted changes that a subagent started from"
_TRIES = 3


async def open_git(top: Path) -> Git:
    git = await Git.open(top)
    return replace(git, env=_IDENTITY, settings={**git.settings, **_SETTINGS})


@asynccontextmanager
async def copy_of_index(git: Git) -> AsyncIterator[Git]:
    index = git.cwd / await line(git, "rev-parse", "--git-path", "index")
    with TemporaryDirectory() as folder:
        with suppress(FileNotFoundError):
            # Git distrusts entries no older than the index, so a copy must not get the time of a later rewrite.
            written = index.stat().st_mtime_ns
            os.utime(shutil.copyfile(index, f"{folder}/index"), ns=(written, written))
        yield git.with_env(GIT_INDEX_FILE=f"{folder}/index")


async def snapshot(git: Git) -> tuple[str, list[str]]:
    """The commit, and the names of what it leaves out."""
    tree, left_out = await _write_tree(git)
    head = await line(git, "rev-parse", "--quiet", "--verify", "HEAD", check=False)
    if head and tree == await line(git, "rev-parse", f"{head}^{{tree}}"):
        return head, left_out
    return await line(git, "commit-tree", tree, "-m", _MESSAGE, *(["-p", head] if head else [])), left_out


async def ignored(git: Git) -> list[str]:
    """Outermost first."""
    found = await names(git, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return sorted((name for name in found if "__pycache__" not in name), key=lambda name: name.rstrip("/").count("/"))


async def _write_tree(git: Git) -> tuple[str, list[str]]:
    """Git fails on a file that shrinks while it is read, as one does that is being saved in place."""
    for _ in range(_TRIES):
        try:
            async with copy_of_index(git) as staging:
                left_out = await _stage(staging)
                return await line(staging, "write-tree"), left_out
        except GitFailed as error:
            cause = error
    advice = "If a program keeps rewriting a file there, have git ignore that file. Or call again without isolation."
    raise Failure(f"Cannot copy the files of {git.cwd} ({cause}). {advice}")


async def _stage(git: Git) -> list[str]:
    top, found = git.cwd, await scan(git)
    filtered = {name for name in await _filtered(git) if status_of(top, name)}
    large = {name for name in filtered - found.changed if (top / name).lstat().st_size > MAX_FILE_BYTES}
    # For these the index does not tell what the disk holds, so they are read afresh.
    afresh = found.unwatched | (filtered - large)
    ours = os.path.relpath(home().resolve(), top)  # a repository of dotfiles may hold it, keys and worktrees included
    wanted = {name for name in found.changed | afresh if not name.startswith(f"{ours}/")}
    present = {name for name in wanted if status_of(top, name) or os.path.exists(top / name / ".git")}
    await _update(git, (wanted - present) | afresh, "--force-remove")
    await _update(git, present, "--add", "--remove", "--replace")
    return [*(f"{name}/" for name in found.repositories), *(f"the content of {name}" for name in large)]


async def _filtered(git: Git) -> list[str]:
    """Files that git stores in another form, such as an LFS pointer. We run no filter, so we take them as they are."""
    if not any(key.startswith("filter.") for key in git.settings):
        return []
    return await names(git, "ls-files", "-z", "--", ":(exclude,attr:!filter)")


async def _update(git: Git, paths: Iterable[str], *options: str) -> None:
    if listed := as_input(sorted(paths)):
        await git.run("update-index", *options, "-z", "--stdin", stdin=listed)
