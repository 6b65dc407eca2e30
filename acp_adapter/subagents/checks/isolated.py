"""Sets up and checks the work of a subagent that has a worktree."""

import dataclasses
import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal

from acp_adapter.agent.calls import CallLog
from acp_adapter.errors import Failure
from acp_adapter.subagents.checks.command import CheckResult, missing_paths, run_check
from acp_adapter.subagents.checks.original_tree import command_leaves_copy, names_original, redirected, with_scripts
from acp_adapter.subagents.checks.preflight import Preflight
from acp_adapter.subagents.takeover import FileStates
from acp_adapter.subagents.user_tree import confirming_lock, removing_leftovers
from acp_adapter.subagents.worktree.applying import Applier
from acp_adapter.subagents.worktree.worktree import Worktree
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.interfaces import Workspace
from acp_adapter.workspace.sandbox.view import uses_daemon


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
        self.applier = Applier(worktree, calls, user, local.files)
        self.rewritten: dict[Path, Path] = {}  # the user's files that a check rewrote, and where that text is saved
        self._calls, self._user, self._local, self._setup = calls, user, local, setup
        self._leftovers: dict[Path, bytes] = {}  # what the last check wrote in the copy, by the user's path
        self._copy_can_judge = True  # It cannot once the work has passed there and failed in the user's files.
        self._in_swarm = False
        self._may_stand: dict[str, CheckResult] = {}  # the last check, if it passed and may not need confirming

    async def prepare(self, *, mountable: bool = True) -> str:
        """Make the worktree ready, and give what the subagent has to know about it."""
        if self._setup and not self.worktree.resumed:
            await self._run_setup(self._setup)
        briefing = await self.worktree.prepare(self._setup, mountable=mountable)
        self.context.workspace = redirected(self.worktree.workspace)  # The setup may have made a `.venv` to use.
        return briefing

    async def show_conflicts(self) -> str:
        advice = await self.applier.show_conflicts()
        self.context.workspace = redirected(self.worktree.workspace)  # It may now show the user's tree too.
        return advice

    async def preflight(self, line: str, preflight: Preflight) -> None:
        self._in_swarm = preflight.is_swarm
        if not self.worktree.resumed:  # Otherwise its own earlier work may be why the check cannot start.
            may_run = not command_leaves_copy(line, self.context.workspace)
            await preflight.try_once(line, self.context, self.worktree.frozen(), may_run=may_run)

    async def file_states(self) -> FileStates:
        changes, top = (await self.worktree.diff()).changes, self.worktree.original
        return {os.path.realpath(top / each.name): hash(each.after) if each.after else None for each in changes}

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
        """Undoes what a check inside this block writes to the user's files."""
        return removing_leftovers(self._leftovers, self._user.scratch, self.rewritten)

    def confirming_lock(self) -> AbstractAsyncContextManager[None]:
        """Makes sessions take turns, or one's check could pass or fail on a change that another then takes back."""
        return confirming_lock(self.worktree.original, self._user.host)

    async def catch_up(self) -> None:
        """It failed among the user's files. Its copy gets what is new there, but they may differ in other ways too."""
        self._copy_can_judge = False
        await self.worktree.refresh()

    async def _run_setup(self, line: str) -> None:
        """It is the user's own command, so it runs outside the sandbox. Raises `Failure` if it fails."""
        result = await run_check(line, self._calls, self.context, "Setup", confinable=False)
        if result.verdict != "passed":
            raise Failure(f"The worktree could not be set up (subagent.worktree_setup). {result.report}")

    async def _check_new_copy(self, line: str) -> CheckResult:
        """For a check that needs what only the setup supplies: check a copy of the user's files as they are now."""
        worktree = await Worktree.open(self._local, self.worktree.top.with_name(f"merged-{os.urandom(4).hex()}"), [])
        merged = IsolatedWork(worktree, self._calls, self._user, self._local, self._setup)
        try:
            await merged.prepare()
            async with worktree.frozen():
                return await run_check(line, self._calls, merged.context, "Confirm")
        finally:
            await worktree.close()
