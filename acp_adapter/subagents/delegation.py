"""One call of Agent or AgentSwarm, from its start to its result. A single subagent is a swarm of one."""

from collections import deque

import anyio

from acp_adapter.errors import Failure
from acp_adapter.events import Card, SubagentEnded, ToolUpdated
from acp_adapter.subagents import cards, results
from acp_adapter.subagents.run import SpawnCall, SubagentRun
from acp_adapter.tasks import start_staggered
from acp_adapter.tools.base import Action, Outcome, ToolError


class Delegation:
    """Starts the subagents of one call, shows their progress on its card, and gathers their results."""

    def __init__(self, call: SpawnCall, description: str) -> None:
        self._call, self._context = call, call.context
        self._description = description
        self._unstarted: deque[SubagentRun] = deque()

    def action(self) -> Action:
        call = self._call
        access_requests = tuple(dict.fromkeys(request for spec in call.specs for request in spec.access_requests))
        card = cards.opening_card(self._description, call.specs)
        return Action(card, self._start_in_background if call.background else self._run, access_requests)

    async def _run(self) -> Outcome:
        self._announce()
        try:
            await self._work()
        except anyio.get_cancelled_exc_class():
            self._call.stopped = True
            self._context.parent.calls.record_result(self._call.id, self._outcome())  # It has the ids to resume.
            raise
        return self._outcome()

    async def _start_in_background(self) -> Outcome:
        self._announce()
        self._context.parent.calls.in_background.add(self._call.id)
        self._context.tasks.start_soon(self._work_in_background)
        [member] = self._call.members
        header = f"agent_id: {member.spec.agent_id}\nmodel: {member.model}\nstatus: running"
        advice = "Its report will reach you. Go on with other work, or end your reply to wait for it."
        return Outcome(content=f"{header}\n\n{advice}", card=self._card())

    async def _work_in_background(self) -> None:
        try:
            await self._work()
        finally:
            self._context.parent.calls.finish_background(self._call.id, self._outcome())
            self._context.parent.wake()

    def _announce(self) -> None:
        context = self._context
        if busy := [spec.agent_id for spec in self._call.specs if spec.agent_id in context.running]:
            raise ToolError(f"Subagent {busy[0]} is still running. Wait for its report before you resume it.")
        context.slots.total_tokens = self._call.specs[0].settings.file.subagent.max_parallel
        try:
            for spec in self._call.specs:
                self._unstarted.append(SubagentRun.announce(self._call, spec))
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
            self._call.updated = anyio.Event()
            host.emit(ToolUpdated(self._call.id, "in_progress", self._card()))
            await anyio.sleep(0.1 + len(self._call.members) / 400)
            await host.drain()
            await self._call.updated.wait()

    def _card(self) -> Card:
        return (cards.swarm_card if self._call.swarm else cards.agent_card)(self._description, self._call.members)

    def _outcome(self) -> Outcome:
        tool_context, members = self._context.parent.tool_context, self._call.members
        cwd = tool_context.workspace.cwd
        text = results.describe_swarm(members, cwd) if self._call.swarm else results.describe_member(members[0], cwd)
        completed = [member.status == "completed" for member in members]
        return Outcome(
            content=tool_context.clip(text),
            card=self._card(),
            failed=not (all(completed) if self._call.stopped else any(completed)),
        )
