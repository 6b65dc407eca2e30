"""A subagent's worktree, from its creation until its work is applied."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

import anyio
from msgspec.structs import replace

from acp_adapter.agent.calls import CallLog
from acp_adapter.errors import Failure
from acp_adapter.subagents.worktree.applying import Applied, Proposal, agrees_to_erase, patch_for, set_aside
from acp_adapter.subagents.worktree.changes import (
    WorktreeDiff,
    committed_versions,
    find_work,
    is_untouched,
    may_have_changed_uncommitted,
)
from acp_adapter.subagents.worktree.checkout import Checkout, Frozen
from acp_adapter.subagents.worktree.erasures import Intent, Split, ToolEdits, split_off_erasures
from acp_adapter.subagents.worktree.heartbeat import Heartbeat
from acp_adapter.subagents.worktree.mounting import mount, shows_users_files
from acp_adapter.subagents.worktree.refresh import conflict_advice, mark_conflict, refresh
from acp_adapter.subagents.worktree.rewrites import substitutions_in
from acp_adapter.subagents.worktree.upgrade import upgrade
from acp_adapter.text import list_names, valid_utf8
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.git.clone import side_work
from acp_adapter.workspace.git.versions import Change, Version, read_version, same
from acp_adapter.workspace.interfaces import Workspace
from acp_adapter.workspace.local import local_workspace

StartOver = Callable[[], Awaitable[None]]

_CLOSING_SECONDS = 1
_BORROWED = (
    " Even so, the user's ignored files are there for your commands, except secrets. Whatever a command writes or "
    "moves into such a folder is discarded when that command ends, so build and run in one command."
)
_OVERWROTE = (
    "Nothing was applied, because a command overwrote lines of the user's that are in no commit. In the worktree "
    "these files have them back, and lack that part of the change until it is made with Edit: {}"
)


class Worktree:
    """One subagent's copy of the repository.

    Where a method takes a `context`, that is for the user's own files, as their editor has them.
    """

    def __init__(
        self, checkout: Checkout, local: Workspace, written: Sequence[str], ignored: list[str] | None = None
    ) -> None:
        self._checkout, self._written, self._ignored = checkout, written, ignored
        self._top, self.original = Path(checkout.place), Path(checkout.original)
        self._tool_edits = ToolEdits(checkout.store.path / "tool-edits")
        self._heartbeat = Heartbeat(checkout.store.path / "checking")
        self._proposal: Proposal | None = None
        self._checked: WorktreeDiff | None = None
        self._put_back: dict[str, Version | None] = {}  # files whose part of the change has to be made again
        self._exists = True
        self.resumed = checkout.in_use
        self.lacks = checkout.lacks  # what the user's tree has and it does not, such as ignored files
        self.left_out = ""  # once the work is kept, what part of it was not applied
        cwd, *extra = map(self._copy_of, local.roots)
        cwd.mkdir(parents=True, exist_ok=True)  # Git keeps no empty folder.
        self.workspace = replace(
            local_workspace(cwd, (), local.hidden_variables, local.machine),
            roots=(self._top, cwd, *extra),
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

    async def prepare(
        self, setup_line: str | None, run_setup: Callable[[StartOver], Awaitable[None]], *, mountable: bool = True
    ) -> str:
        """Make it ready for work, and give what the subagent has to know."""
        if setup_line and not self._checkout.in_use:
            await run_setup(self._start_over)
            # What the setup made is not the subagent's change.
            self._checkout.base, _ = await self._checkout.copy.record()
        checkout, copy = self._checkout, self._checkout.copy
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
            f"path under {self.original}, use the same path under {self._top}, in commands too.{lacks} "
            "Your changes to its files are applied when you finish, but not git-ignored files that commands make. "
            "Changes that were uncommitted when you began are the user's: do not reset, stash or commit them."
        )

    async def _start_over(self) -> None:
        """Make the copy anew, without what half a setup has left in it."""
        await self._checkout.remove()
        self._checkout, self._ignored = await Checkout.create(self.original, self._top, self._checkout.earlier_writes)
        self.workspace.cwd.mkdir(parents=True, exist_ok=True)

    async def refresh(self) -> None:
        """Catch up with the user's files, so that a check here does not fail for want of newer work by others."""
        await self._thaw()
        with suppress(Failure, OSError):  # An older copy still serves, since the apply merges.
            await refresh(self._checkout)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[dict[str, bytes]]:
        """Undo what a check does inside this block. The dictionary then holds the files that it wrote."""
        work, made = await self._work(), dict[str, bytes]()
        self._checked = work
        self._checkout.frozen, self._checkout.ignored_work = Frozen(work.tree, work.repositories), work.ignored
        await self._checkout.save()
        try:
            async with self._heartbeat.beating():
                yield made
        finally:
            made.update(await self._thaw())  # A cancel stops this too, and then the next use finishes it.

    async def is_checked_copy_current(self) -> bool:
        """Whether the user's tree now has just the files that the last check saw here, and at the same path."""
        view, checked = self.workspace.view, self._checked
        if not (view and view.at_original and checked) or checked.ignored:
            return False
        with suppress(Failure, OSError):
            return await shows_users_files(self._checkout, view, checked.tree)
        return False

    async def show_conflicts(self, context: ToolContext) -> str:
        """Mark what conflicts with the user's files, and tell the subagent what to do about it."""
        marked: list[str] = []
        others: list[str] = []
        with suppress(Failure):  # The subagent may yet mend what is wrong. If it does not, the apply reports it.
            changes = (await self._work()).changes
            _, clashing = await patch_for(self.original, changes, context).compare()
            for change in (change for change in changes if change.name in clashing):
                secret = context.permissions.hides(self.original / change.name, context)
                shown = not secret and await mark_conflict(self._checkout, change, clashing[change.name])
                (marked if shown else others).append(change.name)
        if others and (view := self.workspace.view):  # The subagent must be able to read the user's versions.
            self.workspace = replace(self.workspace, view=replace(view, at_original=False))
        return conflict_advice(marked, others, self.original) if marked or others else ""

    async def put_back_overwritten(self, calls: CallLog, *, checked: bool = False) -> str:
        """If leaving out its erasures would split its own change, undo them here, and say what has to be done again."""
        if not await anyio.to_thread.run_sync(may_have_changed_uncommitted, self._checkout):
            return ""
        split = await self._split_off_erasures((await self._work()).changes, calls)
        if split.loses_own_work(edits_only=not checked):  # A check might pass on the rest of the change.
            for change in split.erasures:
                await self._checkout.copy.write(change.name, split.applied(change))
                self._put_back[change.name] = read_version(self._top, change.name)
        lacking = [name for name, version in self._put_back.items() if same(version, read_version(self._top, name))]
        return _OVERWROTE.format(list_names(lacking)) if lacking else ""

    async def approve(self, calls: CallLog, context: ToolContext) -> None:
        """Ask now what `apply` would ask, and write nothing."""
        await (await self._propose(calls, context)).approve(calls, context)

    async def apply(self, calls: CallLog, context: ToolContext) -> Applied:
        """Merge the work into the user's files. After a `Failure` they are as they were."""
        proposal = await self._propose(calls, context)
        return await proposal.apply(calls, context, partial(self._finish, proposal, context.scratch))

    async def close(self) -> None:
        """Remove it if it is certain that it holds no work. After a cancel there is little time to find out."""
        checkout = self._checkout
        if not self._exists:
            return
        empty = not checkout.in_use
        hurry = anyio.current_effective_deadline() < anyio.current_time()
        with anyio.move_on_after(_CLOSING_SECONDS if hurry else None, shield=hurry), suppress(Failure, OSError):
            empty = empty or await anyio.to_thread.run_sync(is_untouched, self._top, checkout.handed_over)
            if not empty:
                work = await self._work()
                empty = not (work.changes or work.ignored or await side_work(self._top))
            if not (empty or checkout.pinned):
                await checkout.store.copy_in(checkout.base)
                checkout.pinned = True
                await checkout.save()
        if empty:
            await self._remove()

    def kept_note(self) -> str:
        return f"{self._top} (holds unapplied work)" if self._exists else ""

    def _copy_of(self, folder: Path) -> Path:
        """A folder outside the repository has no copy, and stands for itself."""
        return self._top / folder.relative_to(self.original) if folder.is_relative_to(self.original) else folder

    def _written_names(self) -> set[str]:
        paths = (Path(os.path.realpath(path)) for path in set(self._written[self._checkout.earlier_writes :]))
        names = (path.relative_to(self._top) for path in paths if path.is_relative_to(self._top))
        return {str(name) for name in names if ".git" not in name.parts}

    async def _work(self) -> WorktreeDiff:
        await self._thaw()
        return await find_work(self._checkout, self._written_names())

    async def _thaw(self) -> dict[str, bytes]:
        checkout = self._checkout
        if not checkout.frozen:
            return {}
        until = self._heartbeat.ended()  # After a kill, the user may have worked here by hand.
        made = await checkout.copy.restore(checkout.frozen.tree, checkout.frozen.repositories, until)
        checkout.frozen, checkout.checked = None, await checkout.store.next_file_time()
        await checkout.save()
        return made

    async def _propose(self, calls: CallLog, context: ToolContext) -> Proposal:
        """While the changes stay the same, so do the user's answers about them."""
        work = await self._work()
        if self._proposal and self._proposal.work.changes == work.changes:
            self._proposal.work = work
        else:
            split = await self._split_off_erasures(work.changes, calls)
            changes, erasures = list(split.safe.values()), split.erasures
            agreed = await agrees_to_erase(self.original, erasures, calls, context) if erasures else False
            if agreed:
                changes, erasures = work.changes, []
            elif agreed is None and (problem := await self.put_back_overwritten(calls)):
                raise Failure(problem)
            self._proposal = Proposal(self.original, work, changes, erasures)
        return self._proposal

    async def _split_off_erasures(self, changes: Sequence[Change], calls: CallLog) -> Split:
        trusted = self._tool_edits.missing(self._top, self._written_names())
        intent = Intent(self._tool_edits.logged(), trusted, substitutions_in(calls.commands()))
        return await split_off_erasures(changes, await committed_versions(self._checkout, changes), intent)

    async def _finish(self, proposal: Proposal, scratch: Path) -> None:
        folder = scratch / "not-applied" / f"{self._top.name}-{os.urandom(2).hex()}"
        try:
            self.left_out = await set_aside(self._top, proposal, folder)
        except (Failure, OSError) as error:
            self.left_out = valid_utf8(f"What was not applied could not be saved ({error}), so its worktree stays.")
        else:
            await self._remove()

    async def _remove(self) -> None:
        self._exists = False
        await self._checkout.remove()
