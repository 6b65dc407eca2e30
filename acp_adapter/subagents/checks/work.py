"""A subagent's work and how it is checked: in the user's files, or in a worktree first."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import anyio
from msgspec import Struct

from acp_adapter.agent.calls import CallLog
from acp_adapter.errors import Failure
from acp_adapter.subagents.authorship import Changes, FileAuthor
from acp_adapter.subagents.checks.command import CheckResult, missing_paths, run_check
from acp_adapter.subagents.checks.original_tree import command_leaves_copy, names_original, redirected, with_scripts
from acp_adapter.subagents.checks.preflight import Preflight
from acp_adapter.subagents.checks.setup import run_setup
from acp_adapter.subagents.checks.user_tree import confirming_lock, removing_leftovers, save_buffers
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.interfaces import Workspace
from acp_adapter.workspace.project import repository_of
from acp_adapter.workspace.sandbox.view import uses_daemon

if TYPE_CHECKING:
    from acp_adapter.subagents.worktree import Applied, Worktree


class InPlaceWork:
    """The work of a subagent without isolation, which is in the user's files from the start."""

    isolated: Literal[False] = False

    def __init__(
        self,
        calls: CallLog,
        context: ToolContext,
        local: Workspace,
        author: FileAuthor,
        set_activity: Callable[[str], None],
        *,
        shared: bool,
    ) -> None:
        """`shared` is whether other sessions may work in these files. A trial has a copy of its own."""
        self._top = repository_of(local.roots[0]) if shared else None
        self.context = context
        self._calls, self._local, self._author = calls, local, author
        self._show_waiting = partial(set_activity, "Waiting to be checked after other work")

    @property
    def changes(self) -> Changes:
        return self._author.found

    async def preflight(self, line: str, preflight: Preflight) -> None:
        """A run that is cut short among the user's files is a risk worth taking only to save a swarm's cost."""
        await preflight.try_once(line, self.context, nullcontext(), may_run=preflight.is_swarm)

    async def check_alone(self, line: str) -> CheckResult | None:
        await save_buffers(self._author.written, self.context.workspace.files, self._local.files)
        return await self.check_user_tree(line)

    async def check_user_tree(self, line: str) -> CheckResult:
        top, host = self._top, self.context.host
        async with confirming_lock(top, host, shared=True, on_wait=self._show_waiting) if top else nullcontext():
            return await run_check(line, self._calls, self.context)


class WorktreeOutcome(Struct, frozen=True):
    """What a subagent's result says about its worktree. It is all empty for one that had none."""

    kept: str = ""  # says where the work is, if it was not applied
    left_out: str = ""  # says what part of the work was not applied with the rest
    lacks: str = ""  # what the user's tree has and the worktree did not
    not_put_back: list[str] = []  # files that somebody changed while the work was being tried in them
    rewritten: dict[Path, Path] = {}  # the user's files that a check rewrote, and where that text is saved


class IsolatedWork:
    """The work of a subagent in a worktree.

    A check in the worktree keeps most bad work away from the user's files. Only a check in those files can pass it,
    or one that a sandbox ran on the very same files, at the same path.
    """

    isolated: Literal[True] = True

    def __init__(
        self, worktree: Worktree, calls: CallLog, user: ToolContext, local: Workspace, setup: str | None
    ) -> None:
        self.worktree = worktree
        self.context = dataclasses.replace(user, workspace=worktree.workspace)
        self.changes = Changes()
        self._calls, self._user, self._local, self._setup = calls, user, local, setup
        self._applied: Applied | None = None
        self._saved: list[str] = []  # the editor's buffers that were saved for a check
        self._leftovers: dict[Path, bytes] = {}  # what the last check wrote in the copy, by the user's path
        self._rewritten: dict[Path, Path] = {}
        self._not_put_back: list[str] = []
        self._copy_can_judge = True  # It cannot once the work has passed there and failed in the user's files.
        self._in_swarm = False
        self._may_stand: dict[str, CheckResult] = {}  # the last check, if it passed and may not need confirming

    @property
    def outcome(self) -> WorktreeOutcome:
        worktree = self.worktree
        return WorktreeOutcome(
            worktree.kept_note(), worktree.left_out, worktree.lacks, self._not_put_back, self._rewritten
        )

    async def prepare(self, *, mountable: bool = True) -> str:
        """Make the worktree ready, and give what the subagent has to know about it."""
        set_up = partial(run_setup, self._setup or "", self._calls, self.context)
        briefing = await self.worktree.prepare(self._setup, set_up, mountable=mountable)
        self.context.workspace = redirected(self.worktree.workspace)  # The setup may have made a `.venv` to use.
        return briefing

    async def show_conflicts(self) -> str:
        advice = await self.worktree.show_conflicts(self._user)
        self.context.workspace = redirected(self.worktree.workspace)  # It may now show the user's tree too.
        return advice

    async def preflight(self, line: str, preflight: Preflight) -> None:
        self._in_swarm = preflight.is_swarm
        if not self.worktree.resumed:  # Otherwise its own earlier work may be why the check cannot start.
            may_run = not command_leaves_copy(line, self.context.workspace)
            await preflight.try_once(line, self.context, self.worktree.frozen(), may_run=may_run)

    async def put_back_overwritten(self, *, checked: bool) -> str:
        """In `yolo` nobody is asked about an erasure, so this gives what the subagent has to do again without one."""
        if self._user.permissions.mode != "yolo":
            return ""
        return await self.worktree.put_back_overwritten(self._calls, checked=checked)

    async def check_alone(self, line: str) -> CheckResult | None:
        """The verdict in the worktree, or None where that would say nothing about the change."""
        copy, self._may_stand = self.context.workspace, {}
        if not self._copy_can_judge or command_leaves_copy(line, copy):
            return None
        async with self.worktree.frozen() as made:
            result = await run_check(line, self._calls, self.context)
        self._leftovers = {self.worktree.original / name: content for name, content in made.items()}
        if result.verdict == "passed" and not (self._in_swarm or uses_daemon(with_scripts(line, copy))):
            self._may_stand = {line: result}
        return None if result.verdict == "failed" and names_original(result.report, copy) else result

    async def check_user_tree(self, line: str) -> CheckResult:
        if line in self._may_stand and await self.worktree.is_checked_copy_current():
            return self._may_stand[line]
        result = await run_check(line, self._calls, self._user, "Confirm")
        lacks = missing_paths(line, here=self._local.cwd, there=self.context.workspace.cwd)
        if result.verdict != "passed" and self._setup and (lacks or result.verdict == "could not start"):
            return await self._check_new_copy(line)
        return result

    def tidying(self) -> AbstractAsyncContextManager[None]:
        return removing_leftovers(self._leftovers, self._user.scratch, self._rewritten)

    def confirming_lock(self) -> AbstractAsyncContextManager[None]:
        return confirming_lock(self.worktree.original, self._user.host)

    async def catch_up(self) -> None:
        """It failed among the user's files. Its copy gets what is new there, but they may differ in other ways too."""
        self._copy_can_judge = False
        await self.worktree.refresh()

    async def approve(self) -> None:
        await self.worktree.approve(self._calls, self._user)

    async def apply(self) -> None:
        self._applied = await self.worktree.apply(self._calls, self._user)

    async def save(self) -> None:
        if self._applied:
            self._saved = await save_buffers(self._applied.paths, self._user.workspace.files, self._local.files)

    async def keep(self) -> None:
        if applied := self._applied:
            self._applied = None
            self.changes = Changes(applied.paths, existing=applied.existing)
            await applied.keep()

    async def take_back(self) -> None:
        if applied := self._applied:
            self._applied = None
            self._not_put_back += await applied.take_back()
            saved, self._saved = self._saved, []
            with anyio.CancelScope(shield=True), suppress(Failure):  # An editor that did not save then will not now.
                await save_buffers(filter(os.path.exists, saved), self._user.workspace.files, self._local.files)

    async def _check_new_copy(self, line: str) -> CheckResult:
        """For a check that needs what only the setup supplies: check a copy of the user's files as they are now."""
        from acp_adapter.subagents.worktree import Worktree

        place = self.context.workspace.roots[0].with_name(f"merged-{os.urandom(4).hex()}")
        merged = IsolatedWork(
            await Worktree.open(self._local, place, []), self._calls, self._user, self._local, self._setup
        )
        try:
            await merged.prepare()
            async with merged.worktree.frozen():
                return await run_check(line, self._calls, merged.context, "Confirm")
        finally:
            await merged.worktree.close()
