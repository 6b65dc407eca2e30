"""One subagent's work for one call: it waits for a slot, works, is checked, escalates, and has its change applied."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Self

import anyio

from acp_adapter.agent import records
from acp_adapter.agent.calls import CallLog
from acp_adapter.agent.conversation import Conversation
from acp_adapter.costs.budget import OverBudget
from acp_adapter.errors import Failure
from acp_adapter.events import Subagent, SubagentEnded, UsageChanged, UserPrompt
from acp_adapter.gateway.caller import Caller
from acp_adapter.messages import Text
from acp_adapter.pool.choose import ModelSelection
from acp_adapter.providers.binding import Binding
from acp_adapter.subagents import verify
from acp_adapter.subagents.attempt import Attempt
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.limits import permit
from acp_adapter.subagents.member import Member
from acp_adapter.subagents.monitor import SubagentMonitor
from acp_adapter.subagents.specs import SubagentSpec
from acp_adapter.tools.base import ToolContext

if TYPE_CHECKING:
    from acp_adapter.subagents.worktree import Worktree

_NEW_WORKTREE = "This worktree is new: it holds your earlier changes only if they were applied. Redo any others."
_log = logging.getLogger(__name__)


class SubagentRun:
    """Does the work, and keeps `member` up to date. `announce` makes one."""

    def __init__(self, context: DelegationContext, member: Member, conversation: Conversation, call_id: str) -> None:
        self.member = member
        self._spec, self._monitor = member.spec, member.monitor
        self._context, self._conversation, self._call_id = context, conversation, call_id
        self._permit = partial(permit, context, member.spec)
        self._changed_before = len(conversation.history.changed)
        self._cost_before = conversation.history.cost
        self._calls = CallLog(conversation, member.monitor)
        self._tool_context = dataclasses.replace(
            context.parent.tool_context,
            host=member.monitor,
            workspace=member.monitor.workspace(context.local),
            seen=conversation.history.seen,
        )

    @classmethod
    def announce(
        cls,
        context: DelegationContext,
        spec: SubagentSpec,
        call_id: str,
        on_change: Callable[[], None],
        stop_swarm: Callable[[], None] | None,
    ) -> Self:
        """Store the subagent, so that it can be resumed even if it never leaves the queue, and then show it."""
        parent = context.parent
        parent.conversation.append(records.SpawnRecord(call_id, spec.agent_id))
        conversation = parent.conversation.of(spec.agent_id)
        subagent = conversation.append(_run_record(call_id, spec, spec.selections[0], None)).child
        task = _store_prompt(conversation, spec.prompt)
        member = Member(spec, parent.account.subagent(), SubagentMonitor(context, subagent, on_change, stop_swarm))
        member.monitor.emit(task)
        context.running[spec.agent_id] = member.scope
        run = cls(context, member, conversation, call_id)
        member.account.on_charge = run._charged
        return run

    async def run(self) -> None:
        ended = SubagentEnded("cancelled", "it was stopped before it finished")
        try:
            with self.member.scope:
                async with self._context.slots, anyio.create_task_group() as timing:
                    if limit := self._spec.settings.file.subagent.timeout_ms / 1000:
                        timing.start_soon(self._time_out, limit, timing.cancel_scope)
                    ended = await self._outcome()
                    timing.cancel_scope.cancel()
                if timing.cancel_scope.cancel_called and ended.status == "cancelled":
                    ended = SubagentEnded("timed_out", f"it ran for {limit:g} s, the limit set by subagent.timeout_ms")
        finally:
            self.end(ended)

    def end(self, ended: SubagentEnded) -> None:
        member, history = self.member, self._conversation.history
        member.ended, member.answer = ended, history.answer or member.answer
        member.account.on_charge = None  # It would keep this run, and so the history, in memory.
        if not self._spec.isolated:
            member.changed_files = list(dict.fromkeys(history.changed[self._changed_before :]))
        self._context.running.pop(self._spec.agent_id)
        usage = UsageChanged(history.tokens, history.window, self._lifetime_cost())
        last: list[UsageChanged | SubagentEnded] = [usage, ended] if history.window else [ended]
        for event in last:
            with suppress(Failure):  # If the disk is full, the parent's next write reports it.
                self._conversation.append(event)
            self._monitor.emit(event)
        self._monitor.on_change()

    async def _time_out(self, limit: float, scope: anyio.CancelScope) -> None:
        def clock() -> float:
            return anyio.current_time() - self._monitor.waited - self.member.account.budget.paused_seconds

        deadline = clock() + limit
        while (left := deadline - clock()) > 0:  # noqa: ASYNC110 - the deadline moves while the user is asked
            await anyio.sleep(max(left, 0.05))
        scope.cancel()

    async def _outcome(self) -> SubagentEnded:
        """A failure is a value here, so that it spoils no other subagent."""
        try:
            return await self._work()
        except OverBudget as stop:
            return SubagentEnded("over_budget", str(stop))
        except (Failure, OSError) as failure:
            return SubagentEnded("failed", str(failure))
        except Exception as error:
            _log.exception("Subagent %s failed", self._spec.agent_id)
            return SubagentEnded("failed", f"internal error ({type(error).__name__}); the log has the details")

    async def _work(self) -> SubagentEnded:
        member, spec = self.member, self._spec
        self._monitor.set_activity("Starting")
        # The config and the mode may have changed while it was queued.
        self._permit(spec.selections[0].target)
        self._tool_context.permissions.raise_if_denied(spec.access_requests, self._tool_context)
        if not spec.isolated:
            return await self._work_until_verified()
        from acp_adapter.subagents.worktree import Worktree

        place = self._context.worktrees / spec.agent_id
        worktree = await Worktree.open(self._context.local, place, self._conversation.history.changed)
        try:
            await self._enter(worktree)
            if (ended := await self._work_until_verified()).status == "completed":
                applied = await worktree.apply(self._calls, self._user_context())
                await applied.keep()
                member.changed_files, member.left_out = applied.paths, worktree.left_out
            return ended
        finally:
            try:
                await worktree.close()
            finally:
                member.kept_worktree = worktree.kept_note()

    async def _work_until_verified(self) -> SubagentEnded:
        """Each model gets two tries at the check."""
        member, spec, failure = self.member, self._spec, ""
        for selection in spec.selections:
            for retry in (False, True):
                if retry:
                    self._prompt(verify.retry_prompt(failure))
                elif failure:
                    self._escalate(selection, failure)
                member.attempts.append(attempt := Attempt(selection, Caller(member.account.subagent(), self._permit)))
                ended = await attempt.run(
                    self._context, spec, self._conversation, self._tool_context, self._lifetime_cost
                )
                member.answer = self._conversation.history.answer
                if ended.status != "completed" or not spec.verify:
                    return ended
                with self._monitor.clock_paused():  # A check has a longer limit of its own.
                    attempt.verdict, failure = await verify.check(spec.verify, self._calls, self._tool_context)
                if attempt.verdict != "failed":
                    return ended if attempt.verdict == "passed" else SubagentEnded("failed", failure)
        return SubagentEnded("failed", failure)

    def _escalate(self, selection: ModelSelection, failure: str) -> None:
        try:
            self._permit(selection.target)
        except Failure as refusal:
            raise Failure(f"{refusal}, so the task was not escalated. {failure}") from None
        self._move(selection, self._monitor.subagent.cwd)
        self._prompt(verify.escalation_prompt(self._spec.prompt, self._conversation.history.answer, failure))

    async def _enter(self, worktree: Worktree) -> None:
        self._tool_context = dataclasses.replace(self._tool_context, workspace=worktree.workspace)
        self._move(self._spec.selections[0], str(worktree.workspace.cwd))
        setup = self._spec.settings.file.subagent.worktree_setup

        async def run_setup() -> None:
            verdict, account = await verify.check(setup or "", self._calls, self._tool_context, name="Setup")
            if verdict != "passed":
                raise Failure(f"The worktree could not be set up (subagent.worktree_setup). {account}")

        briefing = await worktree.prepare(setup, run_setup)
        self._conversation.append(records.NoteRecord(briefing, lasting=True))
        if worktree.resumed and (advice := await worktree.show_conflicts(self._user_context())):
            self._conversation.append(records.NoteRecord(advice))
        elif not worktree.resumed and self._conversation.history.messages:
            # Its earlier worktree was applied or removed, or this session is a fork.
            self._conversation.append(records.NoteRecord(_NEW_WORKTREE))

    def _user_context(self) -> ToolContext:
        """The context for the user's own files, as their editor has them."""
        return dataclasses.replace(self._tool_context, workspace=self._monitor.workspace(self._context.local))

    def _lifetime_cost(self) -> float | None:
        before, now = self._cost_before, self.member.account.cost
        return None if before is None or now is None else before + now

    def _prompt(self, text: str) -> None:
        self._monitor.emit(_store_prompt(self._conversation, text))

    def _charged(self) -> None:
        """After a fail-over it is shown under the model that does the work. A resume still uses the selected one."""
        attempt, shown = self.member.attempts[-1], self._monitor.subagent
        if (used := attempt.account.binding) and (used.name, used.effort) != (shown.model, shown.effort):
            self._move(attempt.selection, shown.cwd, used)
        self._monitor.on_change()

    def _move(self, selection: ModelSelection, cwd: str | None, used: Binding | None = None) -> None:
        """Store and show that the subagent now has another model or folder."""
        record = _run_record(self._call_id, self._spec, selection, cwd, used)
        self._monitor.emit(self._conversation.append(record).child)


def _store_prompt(conversation: Conversation, text: str) -> UserPrompt:
    return UserPrompt(conversation.append(records.UserRecord((Text(text),))).content, conversation.ids.latest)


def _run_record(
    call_id: str, spec: SubagentSpec, selection: ModelSelection, cwd: str | None, used: Binding | None = None
) -> records.SubagentRunRecord:
    model = selection.record()
    name, effort = (used.name, used.effort) if used else (model.target, model.effort)
    subagent = Subagent(spec.agent_id, spec.title, name, effort, cwd)
    return records.SubagentRunRecord(call_id, subagent, model, spec.profile.name, spec.isolated, spec.verify)
