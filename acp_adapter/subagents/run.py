"""One subagent's work for one call: queue, work, check, escalate, land."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio

from acp_adapter.agent import records
from acp_adapter.agent.calls import CallLog
from acp_adapter.costs.ledger import OverBudget
from acp_adapter.errors import Failure
from acp_adapter.events import Subagent, SubagentEnded, UsageChanged, UserPrompt
from acp_adapter.messages import Text
from acp_adapter.pool.choose import ExternalAgent, ModelSelection
from acp_adapter.providers.binding import Binding
from acp_adapter.subagents import verify
from acp_adapter.subagents.attempt import Attempt
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.limits import LimitedAccount, permit
from acp_adapter.subagents.monitor import SubagentMonitor
from acp_adapter.subagents.specs import SubagentSpec
from acp_adapter.tools.base import ToolContext

if TYPE_CHECKING:
    from acp_adapter.subagents.worktree import Worktree

_NEW_WORKTREE = "This worktree is new: it holds your earlier changes only if they were applied. Redo any others."
_log = logging.getLogger(__name__)


class SubagentRun:
    def __init__(
        self,
        crew: DelegationContext,
        order: SubagentSpec,
        call_id: str,
        changed: Callable[[], None],
        stop_swarm: Callable[[], None] | None,
    ) -> None:
        """Stores the subagent, so that it can be resumed even if it never leaves the queue, and then announces it."""
        self.order = order
        self.account = crew.main.account.subagent()
        self.account.on_charge, self._changed = self._charged, changed
        self.attempts: list[Attempt] = []
        self.ended: SubagentEnded | None = None
        self.worktree: Worktree | None = None
        self.answer = ""
        self.changed_files: list[str] = []
        self._crew, self._call_id, self._permit = crew, call_id, partial(permit, crew, order)
        crew.main.conversation.append(records.SpawnRecord(call_id, order.agent_id))
        self._conversation = crew.main.conversation.of(order.agent_id)
        self._changed_before = len(self._conversation.history.changed)
        self._cost_before = self._conversation.history.cost
        child, task = self._record(order.picks[0], None), self._tell(order.prompt)
        self.scope = crew.running[order.agent_id] = anyio.CancelScope()
        self.watch = SubagentMonitor(crew, child, changed, stop_swarm)
        self.watch.emit(task)
        self._calls = CallLog(self._conversation, self.watch)
        self._context = dataclasses.replace(
            crew.main.context,
            host=self.watch,
            workspace=self.watch.workspace(crew.local),
            seen=self._conversation.history.seen,
        )

    async def run(self) -> None:
        ended = SubagentEnded("cancelled", "it was stopped before it finished")
        try:
            with self.scope:
                async with self._crew.slots, anyio.create_task_group() as timing:
                    if limit := self.order.settings.file.subagent.timeout_ms / 1000:
                        timing.start_soon(self._time_out, limit, timing.cancel_scope)
                    ended = await self._outcome()
                    timing.cancel_scope.cancel()
                if timing.cancel_scope.cancel_called and ended.status == "cancelled":
                    ended = SubagentEnded("timed_out", f"it ran for {limit:g} s, the limit set by subagent.timeout_ms")
        finally:
            self.end(ended)

    async def _time_out(self, limit: float, scope: anyio.CancelScope) -> None:
        def clock() -> float:
            return anyio.current_time() - self.watch.waited - self.account.paused_seconds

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
            _log.exception("Subagent %s failed", self.order.agent_id)
            return SubagentEnded("failed", f"internal error ({type(error).__name__}); the log has the details")

    async def _work(self) -> SubagentEnded:
        self.watch.doing("Starting")
        self._permit(self.order.picks[0].target)
        self._context.permissions.raise_if_denied(
            self.order.access_requests, self._context
        )  # the mode may have changed in the queue
        if not self.order.isolated:
            return await self._work_until_verified()
        from acp_adapter.subagents.worktree import Worktree

        worktree = self.worktree = await Worktree.open(self._crew.local, self._crew.worktrees / self.order.agent_id)
        written = self._conversation.history.changed
        try:
            await self._enter(worktree, written)
            if (ended := await self._work_until_verified()).status == "completed":
                self.changed_files = await worktree.land(self._calls, self._outside(), written)
            return ended
        finally:
            unseen = any(isinstance(attempt.pick.target, ExternalAgent) for attempt in self.attempts)
            await worktree.close(written, only_read=self.watch.only_read and not unseen)

    async def _work_until_verified(self) -> SubagentEnded:
        """Each model gets two tries at the check."""
        order, failure = self.order, ""
        for pick in order.picks:
            for retry in (False, True):
                if retry:
                    self._say(verify.retry_prompt(failure))
                elif failure:
                    self._escalate(pick, failure)
                self.attempts.append(attempt := Attempt(pick, LimitedAccount(self.account, self._permit)))
                ended = await attempt.run(self._crew, order, self._conversation, self._context, self._lifetime_cost)
                self.answer = self._conversation.history.answer
                if ended.status != "completed" or not order.verify:
                    return ended
                with self.watch.off_the_clock():  # a check has a longer limit of its own
                    attempt.check, failure = await verify.check(order.verify, self._calls, self._context)
                if attempt.check != "failed":
                    return ended if attempt.check == "passed" else SubagentEnded("failed", failure)
        return SubagentEnded("failed", failure)

    def _escalate(self, pick: ModelSelection, failure: str) -> None:
        try:
            self._permit(pick.target)
        except Failure as refusal:
            raise Failure(f"{refusal}, so the task was not escalated. {failure}") from None
        self._move(pick, self.watch.subject.cwd)
        self._say(verify.escalation_prompt(self.order.prompt, self._conversation.history.answer, failure))

    async def _enter(self, worktree: Worktree, written: list[str]) -> None:
        self._context = dataclasses.replace(self._context, workspace=worktree.workspace)
        self._move(self.order.picks[0], str(worktree.workspace.cwd))
        setup = self.order.settings.file.subagent.worktree_setup
        self._conversation.append(
            records.NoteRecord(await worktree.prepare(setup, self._calls, self._context), lasting=True)
        )
        self.watch.only_read = True  # what the setup made is no work
        if worktree.resumed and (advice := await worktree.show_conflicts(self._outside(), written)):
            self._conversation.append(records.NoteRecord(advice))
        elif not worktree.resumed and self._conversation.history.messages:  # it landed, was removed, or this is a fork
            self._conversation.append(records.NoteRecord(_NEW_WORKTREE))

    def _outside(self) -> ToolContext:
        """For the user's own files, as their editor has them."""
        return dataclasses.replace(self._context, workspace=self.watch.inner.workspace(self._crew.local))

    def _lifetime_cost(self) -> float | None:
        before, now = self._cost_before, self.account.cost
        return None if before is None or now is None else before + now

    def _say(self, prompt: str) -> None:
        self.watch.emit(self._tell(prompt))

    def _tell(self, prompt: str) -> UserPrompt:
        return UserPrompt(self._conversation.append(records.UserRecord((Text(prompt),))).content)

    def _charged(self) -> None:
        """After a fail-over it is shown under the model that does the work. A resume still goes by its own."""
        attempt, shown = self.attempts[-1], self.watch.subject
        if (used := attempt.account.binding) and (used.name, used.effort) != (shown.model, shown.effort):
            self.watch.emit(self._record(attempt.pick, shown.cwd, used))
        self._changed()

    def _move(self, pick: ModelSelection, cwd: str | None) -> None:
        self.watch.emit(self._record(pick, cwd))

    def _record(self, pick: ModelSelection, cwd: str | None, used: Binding | None = None) -> Subagent:
        order, model = self.order, pick.record()
        name, effort = (used.name, used.effort) if used else (model.target, model.effort)
        child = Subagent(order.agent_id, order.title, name, effort, cwd)
        record = records.SubagentRunRecord(
            self._call_id, child, model, order.profile.name, order.isolated, order.verify
        )
        return self._conversation.append(record).child

    def end(self, ended: SubagentEnded) -> None:
        history = self._conversation.history
        self.ended, self.answer = ended, history.answer or self.answer
        if not self.worktree:
            self.changed_files = list(dict.fromkeys(history.changed[self._changed_before :]))
        del self._crew.running[self.order.agent_id]
        usage = UsageChanged(history.tokens, history.window, self._lifetime_cost())
        last: list[UsageChanged | SubagentEnded] = [usage, ended] if history.window else [ended]
        for event in last:
            with suppress(Failure):  # a full disk: the caller's own next write says so
                self._conversation.append(event)
            self.watch.emit(event)
        self._changed()
        # A swarm holds its members to the end; their histories need not stay with them.
        del self._conversation, self._calls, self._context
