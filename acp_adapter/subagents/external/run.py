"""One prompt to another agent, from its launch to its end."""

import shlex
from collections.abc import Awaitable, Callable

import anyio

from acp_adapter.agent import records
from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.history import History
from acp_adapter.agent.loop import Ending
from acp_adapter.agent.prompt import paragraphs
from acp_adapter.costs.ledger import Account
from acp_adapter.errors import Failure
from acp_adapter.messages import AssistantMessage, UserMessage, text_of
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.pool.choose import ExternalAgent
from acp_adapter.subagents.external.meter import Meter
from acp_adapter.subagents.external.opening import open_session
from acp_adapter.subagents.external.peer import Peer, with_peer
from acp_adapter.subagents.external.updates import UpdateForwarder
from acp_adapter.tools.base import ToolContext
from protocol_schemas import from_agents as acp

_ENDINGS: dict[str, Ending] = {
    "end_turn": "end_turn",
    "max_tokens": "max_tokens",
    "max_turn_requests": "max_steps",
    "refusal": "refusal",
}
_ROLE = (
    "Another coding agent has handed you one task. Nobody can answer questions. "
    "Your last message is all that it sees, so make that a short, complete report."
)
_TICK_SECONDS = 0.1
_CANCEL_SECONDS = 0.4
_RECAP_CHARACTERS = 20_000


async def run_external(
    agent: ExternalAgent, instructions: str, conversation: Conversation, context: ToolContext, account: Account
) -> Ending:
    return await _Run(agent, instructions, conversation, context, account).run()


class _Run:
    def __init__(
        self,
        agent: ExternalAgent,
        instructions: str,
        conversation: Conversation,
        context: ToolContext,
        account: Account,
    ) -> None:
        self._agent, self._instructions, self._conversation = agent, instructions, conversation
        self._context, self._account = context, account
        self._launch = [AccessRequest("Bash", "command", shlex.join(agent.command))]
        self._meter = Meter(agent.name, account)
        self._relay = UpdateForwarder(agent, conversation, context, self._meter)
        self._answer: acp.Prompted | Failure | None = None
        self._answered = anyio.Event()

    async def run(self) -> Ending:
        await self._account.check()
        self._context.permissions.raise_if_denied(self._launch, self._context)
        handlers = {"session/update": self._relay.on_update, "session/request_permission": self._relay.on_question}
        return await with_peer(self._agent, self._context, handlers, self._work)

    async def _work(self, peer: Peer) -> Ending:
        history, name = self._conversation.history, self._agent.name
        linked = history.linked if history.linked and history.linked.agent == name else None
        earlier = linked.session_id if linked else None
        session_id, continued = await open_session(peer, self._context.workspace.cwd, earlier, self._agent.model)
        self._context.permissions.raise_if_denied(self._launch, self._context)
        # Never the task first: one that starts with a slash would be taken for a command.
        lead = "Next:" if continued else paragraphs(_ROLE, self._instructions, _recap(history), "# Task")
        text = paragraphs(lead, *(text_of(message.content) for message in history.waiting))
        self._meter.total = linked.cost if linked and continued else 0.0
        self._conversation.append(records.ExternalSessionRecord(name, session_id, self._meter.total))
        try:
            answer = await self._prompt(peer, session_id, text)
        finally:
            self._settle(session_id)
        if answer.stop_reason not in _ENDINGS:
            raise peer.failure(f"stopped before it was done ({answer.stop_reason[:100]}).")
        return _ENDINGS[answer.stop_reason]

    async def _prompt(self, peer: Peer, session_id: str, text: str) -> acp.Prompted:
        self._relay.session_id = session_id
        asking = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._request, peer, session_id, text, asking)
            try:
                objection = await self._supervise()
            finally:
                await self._call_off(peer, session_id)
                asking.cancel()
        outcome = objection or self._relay.failure or self._answer
        if isinstance(outcome, Failure):
            raise outcome
        assert outcome
        return outcome

    async def _request(self, peer: Peer, session_id: str, text: str, scope: anyio.CancelScope) -> None:
        params = {"sessionId": session_id, "prompt": [{"type": "text", "text": text}]}
        with scope:
            try:
                self._answer = await peer.ask("session/prompt", params, acp.Prompted)
            except Failure as failure:
                self._answer = failure
            self._answered.set()

    async def _supervise(self) -> Failure | None:
        """Until it answers, or there is a reason to stop it."""
        objections: list[Failure] = []

        async def every_tick(check: Callable[[], Awaitable[None]]) -> None:
            try:
                while True:
                    await anyio.sleep(_TICK_SECONDS)
                    await check()
            except Failure as failure:
                objections.append(failure)
                tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(every_tick, self._check_conduct)
            tasks.start_soon(every_tick, self._check_budget)  # apart, since it may wait for the user
            await self._answered.wait()
            tasks.cancel_scope.cancel()
        return next(iter(objections), None)

    async def _check_conduct(self) -> None:
        self._relay.start_calls()
        if self._context.permissions.mode == "plan":
            raise Failure(f'Plan mode began, and "{self._agent.name}" cannot be held to it, so it was stopped.')
        if self._relay.failure:
            raise self._relay.failure

    async def _check_budget(self) -> None:
        if self._meter.unchecked:
            self._meter.unchecked = False
            await self._account.check()

    async def _call_off(self, peer: Peer, session_id: str) -> None:
        if not self._answered.is_set():
            peer.notify("session/cancel", {"sessionId": session_id})
            self._relay.stop_asking()
            with anyio.move_on_after(_CANCEL_SECONDS, shield=True):
                await self._answered.wait()

    def _settle(self, session_id: str) -> None:
        answer = self._answer if isinstance(self._answer, acp.Prompted) else None
        self._relay.finish(answered=answer is not None and answer.stop_reason != "cancelled")
        self._meter.finish(answer.usage if answer else None)
        if self._meter.total:
            self._conversation.append(records.ExternalSessionRecord(self._agent.name, session_id, self._meter.total))


def _recap(history: History) -> str:
    """For a session that starts afresh in the middle of the work."""
    lines = [
        f"Asked: {text_of(message.content)}" if isinstance(message, UserMessage) else f"Answered: {message.text}"
        for message in history.messages
        if isinstance(message, UserMessage) or (isinstance(message, AssistantMessage) and message.text)
    ]
    first, rest = paragraphs(*lines[:1]), paragraphs(*lines[1:])
    cut = f"[...]{rest[-_RECAP_CHARACTERS:]}" if len(rest) > _RECAP_CHARACTERS else rest
    return first and paragraphs("# What has happened so far", first, cut)
