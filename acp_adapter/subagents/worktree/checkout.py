"""A worktree on the disk, with the record beside it that says what it is."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio
import msgspec
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.jsontext import dumps
from acp_adapter.subagents.worktree.origin import start_from, turns
from acp_adapter.subagents.worktree.scan import line, some
from acp_adapter.subagents.worktree.snapshot import open_git
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.command import Git

BASE = "refs/worktree/base"  # the commit that changes are measured from
_TRASH = ".trash"
_DELETING_SECONDS = 0.02
_FAR_FUTURE = "4000000000 +0000"


class Checkout(Struct):
    place: str
    original: str  # the top of the user's tree
    start: str  # the commit that it is made from
    lacks: str
    git_dir: str = ""
    in_use: bool = False  # until then it holds nobody's work

    @classmethod
    def find(cls, place: Path) -> Self | None:
        if not place.exists():
            return None
        try:
            return msgspec.json.decode(place.with_suffix(".json").read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            raise Failure(f"The record of the worktree {place} is lost. Copy what you need, and delete it.") from None

    @classmethod
    async def create(cls, cwd: Path, place: Path) -> Self:
        start = await start_from(cwd)
        self = cls(str(place), str(start.git.cwd), start.commit, some(start.left_out))
        try:
            async with turns():
                with anyio.CancelScope(shield=True):  # quick, and then there is a record to clean up by
                    await self._register(start.git)
            await (await self.git()).run("read-tree", "--reset", "-u", "HEAD")
        except BaseException:
            await self.remove()
            raise
        return self

    @property
    def handed_over(self) -> int:
        """When, by the clock that stamps its files."""
        return Path(self.place).with_suffix(".json").stat().st_mtime_ns

    async def git(self) -> Git:
        git = await open_git(Path(self.place))
        if await line(git, "rev-parse", "--absolute-git-dir", check=False) != self.git_dir:
            raise Failure(f"{self.place} is no longer a worktree of {self.original}. Copy what you need from it.")
        return git

    async def hand_over(self, git: Git, base: str) -> None:
        await set_base(git, base)
        self.in_use = True
        await self._save()

    async def remove(self) -> None:
        """It is gone at once. A large one's files are deleted in the background, or next time if we exit first."""
        place = Path(self.place)
        trash = place.parents[1] / _TRASH
        trash.mkdir(parents=True, exist_ok=True)
        with anyio.CancelScope(shield=True):
            async with turns():
                with suppress(FileNotFoundError):
                    place.rename(trash / os.urandom(8).hex())
                self._unregister()
            with anyio.move_on_after(_DELETING_SECONDS):
                await anyio.to_thread.run_sync(_empty, trash, abandon_on_cancel=True)

    async def _register(self, git: Git) -> None:
        await self._save()
        await git.run("worktree", "add", "--force", "--detach", "--no-checkout", self.place, self.start)
        self.git_dir = await line(Git(Path(self.place)), "rev-parse", "--absolute-git-dir")
        await self._save()

    def _unregister(self) -> None:
        """Not `git worktree prune`, which would also forget the user's own worktrees on a disk that is unplugged."""
        place, git_dir = Path(self.place), Path(self.git_dir)
        if git_dir.parent.name == "worktrees":
            shutil.rmtree(git_dir, ignore_errors=True)
        place.with_suffix(".json").unlink(missing_ok=True)
        with suppress(OSError):
            place.parent.rmdir()

    async def _save(self) -> None:
        await DiskFiles().write(Path(self.place).with_suffix(".json"), dumps(self))


async def set_base(git: Git, commit: str) -> None:
    # `git gc` overlooks a worktree's own refs but not their logs, where an entry from the future never expires.
    await git.with_env(GIT_COMMITTER_DATE=_FAR_FUTURE).run("update-ref", "--create-reflog", BASE, commit)


def _empty(trash: Path) -> None:
    for each in trash.iterdir():
        shutil.rmtree(each, ignore_errors=True)
