"""One call of Agent or AgentSwarm, from its start to its result. A single subagent is a swarm of one."""

from collections import deque
from collections.abc import Sequence

import anyio

from acp_adapter.errors import Failure
from acp_adapter.events import Card, SubagentEnded, ToolUpdated
from acp_adapter.subagents import cards, results
from acp_adapter.subagents.authorship import Authorship
from acp_adapter.subagents.checks.preflight import Preflight
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.member import Member
from acp_adapter.subagents.run import SpawnCall, SubagentRun
from acp_adapter.subagents.specs import SubagentSpec
from acp_adapter.tasks import start_staggered
from acp_adapter.tools.base import Action, Outcome, ToolError


class Delegation:
    """Starts the subagents of one call, shows their progress on its card, and gathers their results."""

    def __init__(
        self, context: DelegationContext, call_id: str, description: str, specs: Sequence[SubagentSpec], *, swarm: bool
    ) -> None:
        self._context = context
        self._call_id = call_id
        self._description = description
        self._specs = specs
        self._swarm = swarm
        self._members: list[Member] = []
        self._unstarted: deque[SubagentRun] = deque()
        self._updated = anyio.Event()
        self._stopped = False
        self._queue_position = context.merge_queue.position  # now, since the user may be slow to allow the call

    def action(self, *, background: bool) -> Action:
        access_requests = tuple(dict.fromkeys(request for spec in self._specs for request in spec.access_requests))
        card = cards.opening_card(self._description, self._specs)
        return Action(card, self._start_in_background if background else self._run, access_requests)

    async def _run(self) -> Outcome:
        self._announce(background=False)
        try:
            await self._work()
        except anyio.get_cancelled_exc_class():
            self._stopped = True
            self._context.parent.calls.record_result(self._call_id, self._outcome())  # It has the ids to resume.
            raise
        return self._outcome()

    async def _start_in_background(self) -> Outcome:
        self._announce(background=True)
        self._context.parent.calls.in_background.add(self._call_id)
        self._context.tasks.start_soon(self._work_in_background)
        [member] = self._members
        header = f"agent_id: {member.spec.agent_id}\nmodel: {member.model}\nstatus: running"
        advice = "Its report will reach you. Go on with other work, or end your reply to wait for it."
        return Outcome(content=f"{header}\n\n{advice}", card=self._card())

    async def _work_in_background(self) -> None:
        try:
            await self._work()
        finally:
            self._context.parent.calls.finish_background(self._call_id, self._outcome())
            self._context.parent.wake()

    def _announce(self, *, background: bool) -> None:
        context = self._context
        if busy := [spec.agent_id for spec in self._specs if spec.agent_id in context.running]:
            raise ToolError(f"Subagent {busy[0]} is still running. Wait for its report before you resume it.")
        context.slots.total_tokens = self._specs[0].settings.file.subagent.max_parallel
        call = SpawnCall(
            id=self._call_id,
            background=background,
            preflight=Preflight([spec.prompt for spec in self._specs], context.local.cwd),
            authorship=Authorship(context.local.roots[0], context.authors),
            queue_position=self._queue_position,
            on_change=self._changed,
            stop_swarm=self._stop if self._swarm else None,
        )
        try:
            for spec in self._specs:
                self._unstarted.append(run := SubagentRun.announce(context, spec, call))
                self._members.append(run.member)
        except Failure as failure:  # The disk may be full. Those already announced must not look as if they run.
            for run in self._unstarted:
                run.end(SubagentEnded("failed", str(failure)))
            raise

    async def _work(self) -> None:
        async with anyio.create_task_group() as showing:
            showing.start_soon(self._show_progress)
            async with anyio.create_task_group() as working:
                while self._unstarted:  # Only its task holds a run, so its history is freed when it ends.
                    await start_staggered(working, self._unstarted.popleft().run)
            showing.cancel_scope.cancel()

    async def _show_progress(self) -> None:
        """A larger card is sent less often, so that the bytes a second stay bounded."""
        host = self._context.parent.tool_context.host
        while True:
            self._updated = anyio.Event()
            host.emit(ToolUpdated(self._call_id, "in_progress", self._card()))
            await anyio.sleep(0.1 + len(self._members) / 400)
            await host.drain()
            await self._updated.wait()

    def _changed(self) -> None:
        self._updated.set()

    def _stop(self) -> None:
        self._stopped = True
        for member in self._members:
            member.scope.cancel()

    def _card(self) -> Card:
        return (cards.swarm_card if self._swarm else cards.agent_card)(self._description, self._members)

    def _outcome(self) -> Outcome:
        tool_context, members = self._context.parent.tool_context, self._members
        cwd = tool_context.workspace.cwd
        text = results.describe_swarm(members, cwd) if self._swarm else results.describe_member(members[0], cwd)
        completed = [member.status == "completed" for member in members]
        return Outcome(
            content=tool_context.clip(text),
            card=self._card(),
            failed=not (all(completed) if self._stopped else any(completed)),
        )
