"""A subagent's worktree, from its creation until it is removed."""

import math
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

import anyio
from msgspec.structs import replace

from acp_adapter.errors import Failure
from acp_adapter.subagents.worktree.changes import WorktreeDiff, committed_versions, find_work, is_untouched
from acp_adapter.subagents.worktree.checkout import Checkout, Frozen
from acp_adapter.subagents.worktree.erasures import Split, ToolEdits, split_off_erasures
from acp_adapter.subagents.worktree.mounting import mount, shows_users_files
from acp_adapter.subagents.worktree.refresh import refresh
from acp_adapter.subagents.worktree.upgrade import upgrade
from acp_adapter.tasks import task_group
from acp_adapter.workspace.git.clone import side_work
from acp_adapter.workspace.git.versions import Change
from acp_adapter.workspace.interfaces import Workspace
from acp_adapter.workspace.local import local_workspace

_HEARTBEAT_SECONDS = 0.25
_SLACK_SECONDS = 1  # A command outlives a killed process by a moment.
_CLOSING_SECONDS = 1
_BORROWED = (
    " Even so, the user's ignored files are there for your commands, except secrets. Whatever a command writes or "
    "moves into such a folder is discarded when that command ends, so build and run in one command."
)


class Worktree:
    """One subagent's copy of the repository."""

    def __init__(
        self, checkout: Checkout, local: Workspace, written: Sequence[str], ignored: list[str] | None = None
    ) -> None:
        self.checkout, self._written, self._ignored = checkout, written, ignored
        self.top, self.original = Path(checkout.place), Path(checkout.original)
        self._tool_edits = ToolEdits(checkout.store.path / "tool-edits", self._before_write)
        self._heartbeat = checkout.store.path / "checking"
        self._checked: WorktreeDiff | None = None  # what the last check of this process saw
        self.exists = True
        self.resumed = checkout.in_use
        self.lacks = checkout.lacks  # what the user's tree has and it does not, such as ignored files
        cwd, *extra = map(self._copy_of, local.roots)
        cwd.mkdir(parents=True, exist_ok=True)  # Git keeps no empty folder.
        self.workspace = replace(
            local_workspace(cwd, (), local.hidden_variables, local.machine),
            roots=(self.top, cwd, *extra),
            files=self._tool_edits,
            original=self.original,
        )

    @classmethod
    async def open(cls, local: Workspace, place: Path, written: Sequence[str]) -> Self:
        """Open the worktree at `place`, or make one. `written` is the growing list of paths that file tools wrote."""
        place, cwd = place.resolve(), local.roots[0]
        kept = Checkout.find(place)
        if not (kept and kept.in_use and place.exists()):
            if kept:
                await kept.remove()
            checkout, ignored = await Checkout.create(cwd, place, len(written))
            return cls(checkout, local, written, ignored)
        if not cwd.is_relative_to(kept.original):
            raise Failure(f"Its worktree {place} was made from {kept.original}. Resume it in a session there.")
        if kept.git_dir:
            await upgrade(kept)
        self = cls(kept, local, written)
        await self.refresh()
        return self

    async def prepare(self, setup_line: str | None, *, mountable: bool) -> str:
        """Make it ready for work once any setup has run, and give what the subagent has to know."""
        if setup_line and not self.checkout.in_use:
            # What the setup made is not the subagent's change.
            self.checkout.base, _ = await self.checkout.copy.record()
        checkout, copy = self.checkout, self.checkout.copy
        if self.workspace.has_sandbox:
            # What a setup makes may link to the user's tree, which must then stay where it is.
            view = await mount(checkout, self.workspace.cwd, self._ignored, at_original=mountable and not setup_line)
            self.workspace = replace(self.workspace, view=view)
            self.lacks = "" if view.at_original else self.lacks
        if not checkout.in_use:
            checkout.in_use = True
            checkout.handed_over = checkout.checked = await copy.store.next_file_time()
            await checkout.save()
        supplied = f" `{setup_line}` was run to supply what is needed." if setup_line else ""
        supplied += _BORROWED if self.workspace.view and self.workspace.view.at_original else ""
        lacks = f" It was made without: {checkout.lacks}.{supplied}" if checkout.lacks else ""
        return (
            f"Your working directory is {self.workspace.cwd}. You are in a git worktree: wherever your task names a "
            f"path under {self.original}, use the same path under {self.top}, in commands too.{lacks} "
            "Your changes to its files are applied when you finish, but not git-ignored files that commands make. "
            "Changes that were uncommitted when you began are the user's: do not reset, stash or commit them."
        )

    async def refresh(self) -> None:
        """Catch up with the user's files, so that a check here does not fail for want of newer work by others."""
        await self._thaw()
        with suppress(Failure, OSError):  # An older copy still serves, since the apply merges.
            await refresh(self.checkout)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[dict[str, bytes]]:
        """Undo what a check does inside this block. The dictionary then holds the files that it wrote."""
        work, made = await self.diff(), dict[str, bytes]()
        self.checkout.frozen, self.checkout.ignored_work = Frozen(work.tree, work.repositories), work.ignored
        await self.checkout.save()
        self._checked = work
        common = self.checkout.unchanged_common_files()  # These are ignored, so the snapshot lacks them.
        try:
            async with task_group() as tasks:
                tasks.start_soon(self._beat)
                yield made
                tasks.cancel_scope.cancel()
        finally:
            made.update(await self._thaw())  # A cancel stops this too, and then the next use finishes it.
            self.checkout.restore_common_files(common)

    async def is_checked_copy_current(self) -> bool:
        """Whether the user's tree now has just the files that the last check saw here, and at the same path."""
        view, checked = self.workspace.view, self._checked
        if not (view and view.at_original and checked) or checked.ignored:
            return False
        with suppress(Failure, OSError):
            return await shows_users_files(self.checkout, view, checked.tree)
        return False

    async def diff(self) -> WorktreeDiff:
        await self._thaw()
        return await find_work(self.checkout, self._written_names())

    async def split_off_erasures(self, changes: Sequence[Change], commands: Iterable[str]) -> Split:
        intent = self._tool_edits.intent(self.top, self._written_names(), commands)
        return await split_off_erasures(changes, await committed_versions(self.checkout, changes), intent)

    async def close(self) -> None:
        """Remove it if it is certain that it holds no work. After a cancel there is little time to find out."""
        checkout = self.checkout
        if not self.exists:
            return
        empty = not checkout.in_use
        hurry = anyio.current_effective_deadline() < anyio.current_time()
        with anyio.move_on_after(_CLOSING_SECONDS if hurry else None, shield=hurry), suppress(Failure, OSError):
            empty = empty or await anyio.to_thread.run_sync(is_untouched, self.top, checkout.handed_over)
            if not empty:
                work = await self.diff()
                empty = not (work.changes or work.ignored or await side_work(self.top))
            if not (empty or checkout.pinned):
                await checkout.store.copy_in(checkout.base)
                checkout.pinned = True
                await checkout.save()
        if empty:
            await self.remove()

    async def remove(self) -> None:
        self.exists = False
        await self.checkout.remove()

    def _copy_of(self, folder: Path) -> Path:
        """A folder outside the repository has no copy, and stands for itself."""
        return self.top / folder.relative_to(self.original) if folder.is_relative_to(self.original) else folder

    def _written_names(self) -> set[str]:
        return self._names_of(set(self._written[self.checkout.earlier_writes :]))

    def _before_write(self, path: Path) -> None:
        for name in self._names_of([path]):
            self.checkout.save_if_common(name)

    def _names_of(self, paths: Iterable[str | Path]) -> set[str]:
        """The names of those that are among the worktree's files."""
        real = (Path(os.path.realpath(path)) for path in paths)
        names = (path.relative_to(self.top) for path in real if path.is_relative_to(self.top))
        return {str(name) for name in names if ".git" not in name.parts}

    async def _beat(self) -> None:
        """Keep a file's time current while a check runs, so that a later process can tell when a killed check ended."""
        while True:
            with suppress(OSError):
                self._heartbeat.touch()
            await anyio.sleep(_HEARTBEAT_SECONDS)

    async def _thaw(self) -> dict[str, bytes]:
        checkout = self.checkout
        if not checkout.frozen:
            return {}
        until = math.inf
        if not self._checked and self._heartbeat.exists():  # After a kill, the user may have worked here by hand.
            until = self._heartbeat.stat().st_mtime + _SLACK_SECONDS
        made = await checkout.copy.restore(checkout.frozen.tree, checkout.frozen.repositories, until)
        checkout.frozen, checkout.checked = None, await checkout.store.next_file_time()
        await checkout.save()
        return made
