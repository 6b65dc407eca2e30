"""One call of Agent or AgentSwarm, from its orders to its result. A single subagent is a swarm of one."""

from collections.abc import Sequence

import anyio

from acp_adapter.errors import Failure
from acp_adapter.events import Card, SubagentEnded, ToolUpdated
from acp_adapter.subagents import cards, results
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.run import SubagentRun
from acp_adapter.subagents.specs import SubagentSpec
from acp_adapter.tools.base import Action, Outcome, ToolError
from acp_adapter.tools.output import clip


class Delegation:
    def __init__(
        self, crew: DelegationContext, call_id: str, description: str, orders: Sequence[SubagentSpec], *, swarm: bool
    ) -> None:
        self._crew = crew
        self._call_id = call_id
        self._description = description
        self._orders = orders
        self._swarm = swarm
        self._members: list[SubagentRun] = []
        self._news = anyio.Event()
        self._stopped = False

    def action(self, *, background: bool) -> Action:
        access_requests = tuple(dict.fromkeys(request for order in self._orders for request in order.access_requests))
        card = cards.opening_card(self._description, self._orders)
        return Action(card, self._start_in_background if background else self._run, access_requests)

    async def _run(self) -> Outcome:
        self._assign()
        try:
            await self._work()
        except anyio.get_cancelled_exc_class():
            self._stopped = True
            self._crew.main.calls.conclude(self._call_id, self._outcome())  # keeps the ids, for a resume
            raise
        return self._outcome()

    async def _start_in_background(self) -> Outcome:
        self._assign()
        self._crew.main.calls.in_background.add(self._call_id)
        self._crew.tasks.start_soon(self._work_in_background)
        [member] = self._members
        header = f"agent_id: {member.order.agent_id}\nmodel: {results.model_of(member)}\nstatus: running"
        advice = "Its report will reach you. Go on with other work, or end your reply to wait for it."
        return Outcome(content=f"{header}\n\n{advice}", card=self._card())

    async def _work_in_background(self) -> None:
        try:
            await self._work()
        finally:
            self._crew.main.calls.report(self._call_id, self._outcome())
            self._crew.main.news.set()

    def _assign(self) -> None:
        crew, stop = self._crew, self._stop if self._swarm else None
        if busy := [order.agent_id for order in self._orders if order.agent_id in crew.running]:
            raise ToolError(f"Subagent {busy[0]} is still running. Wait for its report before you resume it.")
        crew.slots.total_tokens = self._orders[0].settings.file.subagent.max_parallel
        try:
            for order in self._orders:
                self._members.append(SubagentRun(crew, order, self._call_id, self._changed, stop))
        except Failure as failure:  # a full disk; those already announced must not be left running
            for member in self._members:
                member.end(SubagentEnded("failed", str(failure)))
            raise

    async def _work(self) -> None:
        async with anyio.create_task_group() as showing:
            showing.start_soon(self._show_progress)
            async with anyio.create_task_group() as working:
                for member in self._members:
                    working.start_soon(member.run)
            showing.cancel_scope.cancel()

    async def _show_progress(self) -> None:
        """A larger card is sent less often, so that the bytes a second stay bounded."""
        host = self._crew.main.context.host
        while True:
            self._news = anyio.Event()
            host.emit(ToolUpdated(self._call_id, "in_progress", self._card()))
            await anyio.sleep(0.1 + len(self._members) / 400)
            await host.drain()
            await self._news.wait()

    def _changed(self) -> None:
        self._news.set()

    def _stop(self) -> None:
        self._stopped = True
        for member in self._members:
            member.scope.cancel()

    def _card(self) -> Card:
        return (cards.swarm_card if self._swarm else cards.agent_card)(self._description, self._members)

    def _outcome(self) -> Outcome:
        main, members = self._crew.main, self._members
        cwd, limit = main.context.workspace.cwd, main.context.output_limit
        text = results.describe_swarm(members, cwd) if self._swarm else results.describe_member(members[0], cwd)
        completed = [results.status_of(member) == "completed" for member in members]
        return Outcome(
            content=clip(text, limit, main.context.scratch),
            card=self._card(),
            failed=not (all(completed) if self._stopped else any(completed)),
        )
