"""The user's repository, as the subagents that start from it share it."""

import time
from functools import cache
from pathlib import Path

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.subagents.worktree.scan import line, together
from acp_adapter.subagents.worktree.snapshot import ignored, open_git, snapshot
from acp_adapter.workspace.git.command import Git, GitFailed

_WAY_ON = "Call again without isolation, or ask the user to run `git init` there."


class Start(Struct, frozen=True):
    taken: float
    git: Git
    commit: str
    left_out: list[str]


_latest: dict[Path, Start] = {}


@cache
def turns() -> anyio.Lock:
    """Held to take a snapshot, to land, or to change git's list of worktrees, so that none sees another half done."""
    return anyio.Lock()


async def start_from(cwd: Path) -> Start:
    """A snapshot that was begun after this call is as good as a new one, so those who wait together share it."""
    asked = time.monotonic()
    async with turns():
        if cwd not in _latest or _latest[cwd].taken < asked:
            taken, git = time.monotonic(), await open_git(await _top_of(cwd))
            (commit, left_out), unseen = await together(snapshot(git), ignored(git))
            _latest[cwd] = Start(taken, git, commit, [*await _submodules(git), *left_out, *unseen])
        return _latest[cwd]


async def _top_of(cwd: Path) -> Path:
    git = Git(cwd)
    try:
        way_up = (await line(git, "rev-parse", "--show-toplevel", "--show-cdup")).rpartition("\n")[2]
    except GitFailed as error:
        raise Failure(f"Isolation needs a git repository, and {cwd} is in none ({error}). {_WAY_ON}") from None
    top = (cwd / way_up).resolve()  # spelled as `cwd` is, where names fold case
    if not cwd.is_relative_to(top) or (cwd != top and await line(git, "check-ignore", ".", check=False)):
        raise Failure(f"The repository at {top} ignores {cwd}, so a worktree would not hold it. {_WAY_ON}")
    return top


async def _submodules(git: Git) -> list[str]:
    if not (git.cwd / ".gitmodules").is_file():
        return []
    listed = await line(git, "config", "-z", "--file=.gitmodules", "--get-regexp", r"\.path$", check=False)
    return ["the submodule " + entry.partition("\n")[2] for entry in listed.split("\0")[:-1]]
