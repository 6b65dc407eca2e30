"""One subagent's work for one call: it waits for a slot, works, is checked, escalates, and has its change applied."""

import dataclasses
import logging
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Self

import anyio

from acp_adapter.agent import records
from acp_adapter.agent.calls import CallLog
from acp_adapter.agent.conversation import Conversation
from acp_adapter.costs.budget import OverBudget
from acp_adapter.costs.ledger import sum_costs
from acp_adapter.errors import Failure
from acp_adapter.events import Notice, Subagent, SubagentEnded, UsageChanged, UserPrompt
from acp_adapter.gateway.gateway import Caller
from acp_adapter.gateway.retries import ModelFailed
from acp_adapter.messages import Text
from acp_adapter.pool.choose import ExternalAgent, ModelSelection, check_allowed
from acp_adapter.providers.binding import Binding
from acp_adapter.subagents.attempt import Attempt
from acp_adapter.subagents.authorship import Authorship, Changes, FileAuthor
from acp_adapter.subagents.checks.absence import Absence
from acp_adapter.subagents.checks.command import CheckResult
from acp_adapter.subagents.checks.definition import changed_tests, holds_work, scripts_run_by
from acp_adapter.subagents.checks.in_place import InPlaceWork
from acp_adapter.subagents.checks.preflight import SETUP_ADVICE, Preflight
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.member import Member, WorktreeOutcome
from acp_adapter.subagents.monitor import SubagentMonitor
from acp_adapter.subagents.recording import Recording
from acp_adapter.subagents.specs import SubagentSpec, route_now
from acp_adapter.subagents.takeover import FileStates, Takeover
from acp_adapter.subagents.time_limit import cancel_at_limit, counted_time
from acp_adapter.text import list_names
from acp_adapter.workspace.project import repository_of

if TYPE_CHECKING:
    from acp_adapter.subagents.checks.isolated import IsolatedWork

_RETRY = "{failure}\n\nFix the cause, without weakening the check. Then give your whole report again."
_ESCALATION = (
    "You are taking over from a model that failed this task. Its changes are still in place; keep or redo them as you "
    "see fit.\n\n# Task\n{task}\n\n# Its last report\n{report}\n\n# Why it failed\n{failure}"
)
_FAILED_TOGETHER = "Its edits are in place, but with those of the subagents that ran beside it, the check {report}"
_FAILED_WHEN_APPLIED = (
    "The change was tried in {folder}, which may hold newer work by others than the worktree does, "
    "and was taken back. There the check {report}"
)
_NEW_WORKTREE = "This worktree is new: it holds your earlier changes only if they were applied. Redo any others."
_NOT_PUT_BACK = "An unconfirmed change was taken back. Files that were edited meanwhile may still hold part of it"
_STOP_JOBS_SECONDS = 5
_log = logging.getLogger(__name__)


class SpawnCall:
    """What the subagents of one `Agent` or `AgentSwarm` call share."""

    def __init__(
        self, context: DelegationContext, call_id: str, specs: Sequence[SubagentSpec], *, swarm: bool, background: bool
    ) -> None:
        self.context, self.id, self.specs = context, call_id, specs
        self.swarm, self.background = swarm, background
        self.preflight = Preflight([spec.prompt for spec in specs], context.local.cwd)
        self.authorship = Authorship(context.local.roots[0], context.authors)
        self.queue_position = context.merge_queue.position  # now, since the user may be slow to allow the call
        self.members: list[Member] = []
        self.updated = anyio.Event()  # Whoever shows their progress replaces it each time.
        self.stopped = False

    def on_change(self) -> None:
        self.updated.set()

    def stop(self) -> None:
        self.stopped = True
        for member in self.members:
            member.scope.cancel()


class SubagentRun:
    """Takes one subagent from the queue to its end, and keeps its `member` up to date. `announce` makes one."""

    def __init__(self, call: SpawnCall, member: Member, conversation: Conversation) -> None:
        context, self.member = call.context, member
        self._spec, self._monitor = member.spec, member.monitor
        self._context, self._conversation, self._call = context, conversation, call
        self._permit = partial(_permit, context, member.spec)  # The member keeps it, so it must not hold this run.
        self._cost_before = conversation.history.cost
        self._calls = CallLog(conversation, member.monitor)
        self._slot = AsyncExitStack()
        self._recording: Recording | None = None
        self._takeover: Takeover | None = None  # set once a checked task has left its first model
        self._user_context = dataclasses.replace(
            context.parent.tool_context,
            host=member.monitor,
            workspace=member.monitor.workspace(context.local),
            jobs=context.parent.tool_context.jobs.for_subagent(),
            seen=conversation.history.seen,
        )
        top = repository_of(context.local.roots[0]) if context.recorder.session else None  # A trial has its own copy.
        on_wait = partial(member.monitor.set_activity, "Waiting to be checked after other work")
        self._work: InPlaceWork | IsolatedWork = InPlaceWork(
            self._calls, self._user_context, context.local.files, member.monitor.author, top, on_wait
        )
        # The results of foreground calls go back together, so their subagents lose no time by waiting for each other.
        apart = call.background or (self._spec.profile.read_only and not self._spec.verify)
        self._entry = context.merge_queue.join(call.id if apart else "", self._spec.verify, call.queue_position)

    @classmethod
    def announce(cls, call: SpawnCall, spec: SubagentSpec) -> Self:
        """Store the subagent, so that it can be resumed even if it never leaves the queue, and then show it."""
        context, parent = call.context, call.context.parent
        parent.conversation.append(records.SpawnRecord(call.id, spec.agent_id))
        conversation = parent.conversation.of(spec.agent_id)
        subagent = conversation.append(_run_record(call.id, spec, spec.selections[0], None)).child
        task = _store_prompt(conversation, spec.prompt)
        author = FileAuthor(conversation.history.changed)
        monitor = SubagentMonitor(context, subagent, author, call.on_change, call.stop if call.swarm else None)
        member = Member(spec, parent.account.subagent(), monitor)
        member.monitor.emit(task)
        context.running[spec.agent_id] = member.scope
        call.members.append(member)
        run = cls(call, member, conversation)
        member.account.on_charge = run._charged
        return run

    async def run(self) -> None:
        ended = SubagentEnded("cancelled", "it was stopped before it finished")
        try:
            with self.member.scope:
                async with self._slot, anyio.create_task_group() as timing:
                    await self._slot.enter_async_context(self._context.slots)
                    if limit := self._spec.settings.file.subagent.timeout_ms / 1000:
                        timing.start_soon(cancel_at_limit, self.member, limit, timing.cancel_scope)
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
        member.changes = self._changes
        if (work := self._work).isolated:
            worktree, applier = work.worktree, work.applier
            kept = worktree.top if worktree.exists else None
            member.worktree = WorktreeOutcome(
                kept, applier.left_out, worktree.lacks, applier.not_put_back, work.rewritten
            )
        if member.passed_check:
            member.changed_tests = changed_tests(member.changes, self._spec.verify or "", self._context.local.roots[0])
        # After a cancel, no model is there to pass this on.
        if (not_put_back := member.worktree.not_put_back) and ended.status != "completed":
            self._monitor.emit(Notice(f"{_NOT_PUT_BACK}: {list_names(dict.fromkeys(not_put_back))}."))
        if self._recording:
            self._recording.finish(timed_out=ended.status == "timed_out")
        self._context.merge_queue.leave(self._entry)
        self._context.running.pop(self._spec.agent_id)
        usage = UsageChanged(history.tokens, history.window, self._lifetime_cost())
        last: list[UsageChanged | SubagentEnded] = [usage, ended] if history.window else [ended]
        for event in last:
            with suppress(Failure):  # If the disk is full, the parent's next write reports it.
                self._conversation.append(event)
            self._monitor.emit(event)
        self._monitor.on_change()

    async def _outcome(self) -> SubagentEnded:
        """A failure is a value here, so that it spoils no other subagent."""
        try:
            return await self._start()
        except OverBudget as stop:
            return SubagentEnded("over_budget", str(stop))
        except (Failure, OSError) as failure:
            return SubagentEnded("failed", str(failure))
        except Exception as error:
            _log.exception("Subagent %s failed", self._spec.agent_id)
            return SubagentEnded("failed", f"internal error ({type(error).__name__}); the log has the details")

    async def _start(self) -> SubagentEnded:
        spec = self._spec
        self._monitor.set_activity("Starting")
        # The record, the config and the mode may have changed while it was queued.
        first, *later = route_now(self._context, spec)
        recording = self._record(first, escalated=False)
        if first.stored() != spec.selections[0].stored():
            self._move(first, None)
        self._permit(first.target)
        self._user_context.permissions.raise_if_denied(spec.access_requests, self._user_context)
        if spec.verify:
            self._call.preflight.raise_if_failed(spec.verify)
        async with self._in_worktree(first) if spec.isolated else nullcontext():
            if spec.verify:
                with self._monitor.clock_paused():
                    await self._work.preflight(spec.verify, self._call.preflight)
            if spec.edits_in_place:
                await self._call.authorship.watch(self._monitor.author)
            return await self._work_until_verified(recording, later)

    @asynccontextmanager
    async def _in_worktree(self, selection: ModelSelection) -> AsyncIterator[None]:
        from acp_adapter.subagents.checks.isolated import IsolatedWork
        from acp_adapter.subagents.worktree.worktree import Worktree

        context, spec, history = self._context, self._spec, self._conversation.history
        worktree = await Worktree.open(context.local, context.worktrees / spec.agent_id, history.changed)
        setup = spec.settings.file.subagent.worktree_setup
        work = self._work = IsolatedWork(worktree, self._calls, self._user_context, context.local, setup)
        try:
            self._move(selection, str(worktree.workspace.cwd))
            # Another ACP agent runs its commands by itself, so they would not see a mounted copy.
            mountable = not any(isinstance(each.target, ExternalAgent) for each in (selection, *spec.selections))
            self._conversation.append(records.NoteRecord(await work.prepare(mountable=mountable), lasting=True))
            if worktree.resumed and (advice := await work.show_conflicts()):
                self._conversation.append(records.NoteRecord(advice))
            elif not worktree.resumed and history.messages:
                # Its earlier worktree was applied or removed, or this session is a fork.
                self._conversation.append(records.NoteRecord(_NEW_WORKTREE))
            yield
        finally:
            await work.context.jobs.check_daemons.kill()
            await worktree.close()

    async def _work_until_verified(self, recording: Recording, later: list[ModelSelection]) -> SubagentEnded:
        """A task moves on when its check keeps failing or its model is stuck. On a learned route, after any failure."""
        routed = bool(self._spec.routed)
        for selection in later:
            try:
                ended = await self._work_on_one_model(recording)
            except ModelFailed as failure:
                if not routed:
                    raise
                ended = SubagentEnded("failed", str(failure))
                self._monitor.emit(Notice(f"A checked task moves on from {failure.binding.name}. {failure}"))
            last = recording.attempts[-1]
            if ended.status == "completed" or (last.gave_up and not (last.stuck or routed)):
                return ended
            recording = self._record(selection, escalated=recording.finish() == "failed" or recording.escalated)
            self._escalate(selection, ended.cause)
        return await self._work_on_one_model(recording)

    async def _work_on_one_model(self, recording: Recording) -> SubagentEnded:
        """A model gets two tries at the check."""
        failure = ""
        for retry in (False, True):
            if retry:
                self._prompt(_RETRY.format(failure=failure))
            caller = Caller(self.member.account.subagent(), partial(_before_request, self._monitor, self._permit))
            attempt = Attempt(recording.selection, caller)
            recording.attempts.append(attempt)
            if (ended := await self._run_attempt(attempt)).status != "completed":
                attempt.gave_up = True
                return ended
            with self._monitor.clock_paused():  # A check has a longer limit of its own.
                if not (failure := await self._check(attempt, recording)):
                    return ended
        return SubagentEnded("failed", failure)

    def _record(self, selection: ModelSelection, *, escalated: bool) -> Recording:
        self._recording = Recording(self._context.recorder, self._spec, selection, escalated=escalated)
        return self._recording

    async def _run_attempt(self, attempt: Attempt) -> SubagentEnded:
        context, attempts = self._work.context, self.member.attempts
        attempt.lacked_check = bool(attempts) and attempts[-1].lacked_check
        attempts.append(attempt)
        before = await self._file_states() if self._takeover else None
        started = counted_time(self.member) - self._monitor.delays.seconds
        try:
            ended = await attempt.run(self._context, self._spec, self._conversation, context, self._lifetime_cost)
        finally:
            attempt.seconds = counted_time(self.member) - self._monitor.delays.seconds - started
            # A command that ran on would outlive its worktree, and could change files after they were checked.
            with anyio.move_on_after(_STOP_JOBS_SECONDS, shield=True):
                await context.jobs.stop_all()
            if self._spec.edits_in_place:
                await self._call.authorship.update(self._monitor.author)
        self.member.answer = self._conversation.history.answer
        if self._takeover:
            self._takeover.note(before, await self._file_states())
        return ended

    async def _file_states(self) -> FileStates | None:
        with suppress(Failure, OSError):  # The check or the apply reports what is wrong.
            return await self._work.file_states()
        return None

    async def _check(self, attempt: Attempt, recording: Recording) -> str:
        """Check the work alone and then with that of others, which also applies it.

        Gives why it needs another try, or "" if it passed. Raises `Failure` if another try would not help.
        """
        work, line = self._work, self._spec.verify
        yolo = self._user_context.permissions.mode == "yolo"  # Nobody is asked about an erasure then.
        if work.isolated and yolo and (problem := await work.applier.put_back_overwritten(checked=bool(line))):
            attempt.verdict = "failed"
            return problem
        if line and (result := await work.check_alone(line)):
            if result.verdict != "passed":
                return await self._judge(attempt, recording, result, f"The check {result.report}")
            recording.passed_alone()
        attempt.verdict = "not confirmed"
        result = await self._submit()
        if result.verdict == "passed":
            own = self._takeover.share_of(self._changes) if self._takeover else self._changes
            attempt.verdict = "passed"
            attempt.did_work = bool(line and holds_work(own, line, self._context.local.roots[0]))
            return ""
        if not work.isolated:  # Nothing shows whose edits are at fault, so nobody is paid to try again.
            attempt.verdict = result.verdict
            raise Failure(_FAILED_TOGETHER.format(report=result.report))
        await work.catch_up()
        failure = _FAILED_WHEN_APPLIED.format(folder=self._context.local.cwd, report=result.report)
        failure = await self._judge(attempt, recording, result, failure)
        await self._slot.enter_async_context(self._context.slots)
        return failure

    async def _judge(self, attempt: Attempt, recording: Recording, result: CheckResult, failure: str) -> str:
        """Record a check that did not pass, and give `failure` back if the subagent can do something about it."""
        attempt.verdict, attempt.lacked_check = result.verdict, False
        if result.absence:
            await self._judge_absence(attempt, result, result.absence, retried=len(recording.attempts) > 1)
        if attempt.verdict == "could not start":
            attempt.lacked_check = True
            raise Failure(f"{failure}\n{SETUP_ADVICE}")
        return failure

    async def _judge_absence(self, attempt: Attempt, result: CheckResult, absence: Absence, *, retried: bool) -> None:
        """A missing check ends the task, unless a model may have broken it or may be meant to write it."""
        line, preflight, cwd = self._spec.verify or "", self._call.preflight, self._context.local.roots[0]
        states, scripts = await self._file_states() or {}, scripts_run_by(line, cwd)
        touched = [path for path in states if path in scripts or absence.is_named_in([os.path.relpath(path, cwd)])]
        if result.verdict == "could not start":
            mendable = preflight.lacks_requested_script(line, result)
        else:  # A model first sees the check in its retry. A trial has seen its check pass.
            mendable = not retried or preflight.may_be_requested(absence) or not self._context.recorder.session
        attempt.verdict = "failed" if mendable or touched else "could not start"
        deleted = any(states[path] is None for path in touched)
        attempt.lacked_check = bool(self._context.recorder.session) and not deleted

    async def _submit(self) -> CheckResult:
        queue = self._context.merge_queue
        if queue.may_wait(self._entry):
            if self._work.isolated:
                await self._work.applier.approve()  # Otherwise its question would hold up the whole batch.
            await self._slot.aclose()  # Those that it waits for may need the slot.
            self._monitor.set_activity("Waiting to be checked with the others")
        return await queue.submit(self._entry, self._work)

    def _escalate(self, selection: ModelSelection, failure: str) -> None:
        try:
            self._permit(selection.target)
        except Failure as refusal:
            raise Failure(f"{refusal}, so the task was not escalated. {failure}") from None
        self._takeover = Takeover() if self._spec.verify else None
        self._move(selection, self._monitor.subagent.cwd)
        self._prompt(
            _ESCALATION.format(task=self._spec.prompt, report=self._conversation.history.answer, failure=failure)
        )

    @property
    def _changes(self) -> Changes:
        return self._work.applier.kept if self._work.isolated else self._monitor.author.found

    def _lifetime_cost(self) -> float | None:
        return sum_costs([self._cost_before, self.member.account.cost])

    def _prompt(self, text: str) -> None:
        self._monitor.emit(_store_prompt(self._conversation, text))

    def _charged(self) -> None:
        """After a fail-over it is shown under the model that does the work. A resume still uses the selected one."""
        if self._recording:
            self._recording.charged()
        attempt, shown = self.member.attempts[-1], self._monitor.subagent
        if (used := attempt.account.binding) and (used.name, used.effort) != (shown.model, shown.effort):
            self._move(attempt.selection, shown.cwd, used)
        self._monitor.on_change()

    def _move(self, selection: ModelSelection, cwd: str | None, used: Binding | None = None) -> None:
        """Store and show that the subagent now has another model or folder."""
        record = _run_record(self._call.id, self._spec, selection, cwd, used)
        self._monitor.emit(self._conversation.append(record).child)


def _store_prompt(conversation: Conversation, text: str) -> UserPrompt:
    return UserPrompt(conversation.append(records.UserRecord((Text(text),))).content, conversation.ids.latest)


def _run_record(
    call_id: str, spec: SubagentSpec, selection: ModelSelection, cwd: str | None, used: Binding | None = None
) -> records.SubagentRunRecord:
    model = selection.stored()
    name, effort = (used.name, used.effort) if used else (model.target, model.effort)
    subagent = Subagent(spec.agent_id, spec.title, name, effort, cwd)
    return records.SubagentRunRecord(call_id, subagent, model, spec.profile.name, spec.isolated, spec.verify, spec.item)


def _permit(context: DelegationContext, spec: SubagentSpec, target: Binding | ExternalAgent) -> None:
    """Raise if `allowed_models` now leaves `target` out. This rereads the config, so new rules and caps apply too."""
    with suppress(Failure):
        context.settings()
    # A list that leaves out a model of the pool makes the config invalid, but the user still means it.
    check_allowed(context.source.last_parsed or spec.settings, target, spec.caller)


def _before_request(monitor: SubagentMonitor, permit: Callable[[Binding], None], target: Binding) -> None:
    monitor.delays.sending()
    permit(target)
