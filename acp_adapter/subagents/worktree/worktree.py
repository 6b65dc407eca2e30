"""A subagent's worktree, from its making to the landing of its work."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio
from msgspec.structs import replace

from acp_adapter.agent.calls import CallLog
from acp_adapter.errors import Failure
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.subagents import verify
from acp_adapter.subagents.worktree import conflicts
from acp_adapter.subagents.worktree.card import landing_card
from acp_adapter.subagents.worktree.changes import Change, find_changes
from acp_adapter.subagents.worktree.checkout import BASE, Checkout
from acp_adapter.subagents.worktree.landing import Landing
from acp_adapter.subagents.worktree.origin import turns
from acp_adapter.subagents.worktree.scan import printable
from acp_adapter.subagents.worktree.snapshot import snapshot
from acp_adapter.tools.base import Action, Outcome, ToolContext
from acp_adapter.workspace.interfaces import Workspace
from acp_adapter.workspace.local import local_workspace

_CLOSING_SECONDS = 1


class Worktree:
    def __init__(self, checkout: Checkout, local: Workspace) -> None:
        self._checkout = checkout
        self._top, self._original = Path(checkout.place), Path(checkout.original)
        self._kept = True
        self.resumed = checkout.in_use
        cwd, *extra = map(self._copy_of, local.roots)
        cwd.mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
        inside = local_workspace(cwd, (), local.commands.hidden)
        self.workspace = replace(inside, roots=(self._top, cwd, *extra), isolated=True, original=self._original)

    def _copy_of(self, folder: Path) -> Path:
        """One outside the repository has no copy, and stands for itself."""
        return self._top / folder.relative_to(self._original) if folder.is_relative_to(self._original) else folder

    @classmethod
    async def open(cls, local: Workspace, place: Path) -> Self:
        """The one that is kept at `place`, else a new one of the workspace as it is now."""
        place, cwd = place.resolve(), local.roots[0]
        kept = Checkout.find(place)
        if kept and kept.in_use:
            if not cwd.is_relative_to(kept.original):
                raise Failure(f"Its worktree {place} was made from {kept.original}. Resume it in a session there.")
            return cls(kept, local)
        if kept:
            await kept.remove()
        return cls(await Checkout.create(cwd, place), local)

    async def prepare(self, setup: str | None, calls: CallLog, context: ToolContext) -> str:
        """Make it ready for work, and give what the subagent has to know."""
        checkout = self._checkout
        if not checkout.in_use:
            git, base = await checkout.git(), checkout.start
            if setup:
                verdict, account = await verify.check(setup, calls, context, name="Setup")
                if verdict != "passed":
                    raise Failure(f"The worktree could not be set up (subagent.worktree_setup). {account}")
                git = await checkout.git()
                base, _ = await snapshot(git)  # what the setup made is not the subagent's change
            await checkout.hand_over(git, base)
        supplied = f" `{setup}` was run to supply what is needed." if setup else ""
        lacks = f" It was made without: {checkout.lacks}.{supplied}" if checkout.lacks else ""
        return (
            f"Your working directory is {self.workspace.cwd}. You are in a git worktree: wherever your task names a "
            f"path under {self._original}, use the same path under {self._top}, in commands too.{lacks} "
            "Your changes are applied when you finish, but not git-ignored files that commands make. "
            "Do not use git stash, branches or git config: they are shared with the user."
        )

    async def show_conflicts(self, context: ToolContext, written: Iterable[str]) -> str:
        """Mark what conflicts with `context`'s workspace, and tell the subagent what to do about it."""
        marked: list[str] = []
        others: list[str] = []
        with suppress(Failure):  # the subagent may yet mend what is wrong, and else the landing says it
            landing = Landing(self._original, context.workspace, await self._changes(written))
            async with turns():
                _, clashing = await landing.compare()
            git = await self._checkout.git()
            for change in (change for change in landing.changes if change.name in clashing):
                secret = context.permissions.hides(self._original / change.name, context)
                shown = not secret and await conflicts.mark(git, change, clashing[change.name])
                (marked if shown else others).append(change.name)
        return conflicts.advice(marked, others, self._original) if marked or others else ""

    async def land(self, calls: CallLog, context: ToolContext, written: Iterable[str]) -> list[str]:
        """Apply the work to `context`'s workspace, and give the changed paths. On a `Failure` the work is kept."""
        landing = Landing(self._original, context.workspace, await self._changes(written))
        async with turns():
            steps = await landing.plan()

        async def run() -> Outcome:
            nonlocal steps
            async with turns():
                context.permissions.raise_if_denied(access_requests, context)  # the mode may have changed in the queue
                steps = await landing.apply()
            return Outcome(content="Applied.", card=landing_card(self._original, steps), changed=self._paths(steps))

        if steps:
            access_requests = tuple(AccessRequest("Edit", "edit", path) for path in self._paths(landing.changes))
            outcome = await calls.perform(
                "Apply", Action(landing_card(self._original, steps), run, access_requests), context
            )
            if outcome.failed:
                raise Failure(str(outcome.content))
        await self._remove()
        return list(self._paths(steps))

    async def close(self, written: Iterable[str], *, only_read: bool) -> None:
        """Remove it if it is certain that it holds no work. After a cancel there is little time to find out."""
        unused = not self._checkout.in_use or (only_read and not self.resumed)
        if self._kept and not unused:
            hurry = anyio.current_effective_deadline() < anyio.current_time()
            with anyio.move_on_after(_CLOSING_SECONDS if hurry else None, shield=hurry), suppress(Failure, OSError):
                unused = not await self._changes(written)
        if self._kept and unused:
            await self._remove()

    def kept_note(self) -> str:
        return f"{self._top} (holds unapplied work; compare with {BASE} there)" if self._kept else ""

    async def _changes(self, written: Iterable[str]) -> list[Change]:
        real = (Path(os.path.realpath(path)) for path in written)
        names = [path.relative_to(self._top) for path in real if path.is_relative_to(self._top)]
        own = [str(name) for name in names if ".git" not in name.parts]
        return await find_changes(await self._checkout.git(), BASE, self._checkout.handed_over, own)

    async def _remove(self) -> None:
        await self._checkout.remove()
        self._kept = False

    def _paths(self, changes: Sequence[Change]) -> tuple[str, ...]:
        return tuple(sorted(printable(self._original / change.name) for change in changes))
