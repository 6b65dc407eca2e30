"""What the sandbox needs of the user's index: a copy that overlooks hidden files, and which files git put in place."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

import anyio

from acp_adapter.errors import Failure
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.sandbox.policy import SandboxPolicy

_CHECKOUT_SECONDS, _POLL_SECONDS = 2, 0.02


async def keep_git_from_reading(policy: SandboxPolicy, top: Path, hidden: Set[str], cache: Path) -> None:
    """Show git an index that tells it not to look at the hidden files that are tracked, such as a committed `.npmrc`.

    It would report each as changed, and `git diff` would fail. The copy is made again only when either has changed.
    """
    names = sorted(path.removeprefix(f"{top}/") for path in hidden if path.startswith(f"{top}/"))
    if not names:
        return
    with suppress(OSError, Failure):  # Without an index, or without git, there is nothing to mend.
        index = _index_of(top)
        folder, status = cache / _digest(top), index.stat()
        copy = folder / _digest(names, status.st_ino, status.st_mtime_ns)
        if not copy.exists():
            await _write_copy(top, index, names, copy)
        if copy.stat().st_size:
            policy.protect(os.path.realpath(index), stand_in=str(copy))


async def checked_out(top: Path, paths: Iterable[str]) -> set[str]:
    """Those files and folders that hold just what the index has for them, as after a switch of branches."""
    found = set()
    with suppress(OSError, Failure):
        lock = anyio.Path(_index_of(top)).with_suffix(".lock")
        with anyio.move_on_after(_CHECKOUT_SECONDS):  # A checkout writes the index last.
            while await lock.exists():  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
        git = (await Git.open(top)).with_env(GIT_LITERAL_PATHSPECS="1")
        for path in paths:
            listing = await git.records("ls-files", "-z", "-v", "-c", "-m", "-o", "--", path, check=False)
            if {line[0] for line in listing} == {"H"}:  # All are tracked, and none is changed or assumed unchanged.
                found.add(path)
    return found


async def _write_copy(top: Path, index: Path, names: list[str], copy: Path) -> None:
    """The copy is left empty if none of the files is tracked."""
    draft = copy.with_name(f"{os.urandom(6).hex()}.draft")
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(index, draft)  # Git judges by the index's own time which entries it can trust.
    git = (await Git.open(top)).with_env(GIT_INDEX_FILE=str(draft), GIT_LITERAL_PATHSPECS="1")
    if tracked := await git.records("ls-files", "-z", "--", *names):
        await git.update_index(tracked, "--no-split-index", "--assume-unchanged")
    else:
        draft.write_bytes(b"")
    for old in copy.parent.iterdir():
        if old != copy and not old.suffix:
            old.unlink()
    draft.rename(copy)


def _index_of(top: Path) -> Path:
    """In a linked worktree or a submodule, `.git` is a file that names the folder."""
    git_dir = top / ".git"
    if git_dir.is_file():
        git_dir = top / os.fsdecode(git_dir.read_bytes()).removeprefix("gitdir:").strip()
    return git_dir / "index"


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:20]
