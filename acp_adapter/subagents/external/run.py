"""Runs one task on another ACP agent: launches it, sends the prompt, and stops it if it must."""

import shlex

import anyio

from acp_adapter.agent import records
from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.history import History
from acp_adapter.agent.loop import Ending
from acp_adapter.agent.prompt import paragraphs
from acp_adapter.costs.account import Account
from acp_adapter.costs.budget import OverBudget
from acp_adapter.errors import Failure
from acp_adapter.messages import AssistantMessage, UserMessage, text_of
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.pool.choose import ExternalAgent
from acp_adapter.subagents.external.meter import Meter
from acp_adapter.subagents.external.peer import Peer, launch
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
_PAUSE_SECONDS = 10  # A pause keeps the session, so it is worth a longer wait than a cancellation.
_GO_ON = "You were paused to check the budget. Go on with the task."
_RECAP_CHARACTERS = 20_000


class ExternalRun:
    """One launch of the agent, for one attempt."""

    def __init__(
        self,
        agent: ExternalAgent,
        instructions: str,
        conversation: Conversation,
        context: ToolContext,
        account: Account,
    ) -> None:
        self._agent, self._instructions, self._conversation = agent, instructions, conversation
        self._context = context
        self._launch_access = [AccessRequest("Bash", "command", shlex.join(agent.command))]
        self._meter = Meter(agent.name, account)
        self._updates = UpdateForwarder(agent, conversation, context, self._meter)
        self._answer: acp.Prompted | Failure | None = None
        self._answered = anyio.Event()
        self._paused = False  # We cancelled its prompt to wait for the budget, as ACP has no other way to pause.

    async def run(self) -> Ending:
        await self._meter.wait_for_budget()
        self._context.permissions.raise_if_denied(self._launch_access, self._context)
        handlers = {"session/update": self._updates.on_update, "session/request_permission": self._updates.on_question}
        async with self._context.recording(), launch(self._agent, self._context, handlers) as peer:
            return await self._work(peer)

    async def _work(self, peer: Peer) -> Ending:
        history, name = self._conversation.history, self._agent.name
        stored = history.external_session
        earlier = stored.session_id if stored and stored.agent == name else None
        continued = await peer.open_session(self._context.workspace.cwd, earlier)
        # The task never comes first, because one that starts with a slash would be taken for a command.
        lead = "Next:" if continued else paragraphs(_ROLE, self._instructions, _recap(history), "# Task")
        text = paragraphs(lead, *(text_of(message.content) for message in history.waiting))
        self._meter.total = stored.cost if stored and continued else 0.0
        self._conversation.append(records.ExternalSessionRecord(name, peer.session_id, self._meter.total))
        while True:
            async with self._meter.reserving():
                self._context.permissions.raise_if_denied(self._launch_access, self._context)
                try:
                    answer = await self._prompt(peer, text)
                finally:
                    self._record_end(peer.session_id)
            if not (self._paused and answer.stop_reason == "cancelled"):
                break
            text = _GO_ON
        if answer.stop_reason not in _ENDINGS:
            raise peer.failure(f"stopped before it was done ({answer.stop_reason[:100]}).")
        return _ENDINGS[answer.stop_reason]

    async def _prompt(self, peer: Peer, text: str) -> acp.Prompted:
        self._answer, self._answered, self._paused = None, anyio.Event(), False
        self._updates.begin(peer.session_id)
        asking = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._request, peer, text, asking)
            try:
                interruption = await self._supervise(peer)
            finally:
                await self._cancel_prompt(peer)
                asking.cancel()
        outcome = interruption or self._updates.failure or self._answer
        if isinstance(outcome, Failure):
            raise outcome
        assert outcome
        return outcome

    async def _request(self, peer: Peer, text: str, scope: anyio.CancelScope) -> None:
        with scope:
            try:
                self._answer = await peer.prompt(text)
            except Failure as failure:
                self._answer = failure
            self._answered.set()

    async def _supervise(self, peer: Peer) -> Failure | None:
        """Wait until it answers, or there is a reason to stop it."""
        while not await self._answers_within(_TICK_SECONDS):
            self._updates.start_calls()
            if self._context.permissions.mode == "plan":
                return Failure(f'Plan mode began, and "{self._agent.name}" cannot be held to it, so it was stopped.')
            if self._updates.failure:
                return self._updates.failure
            if self._meter.must_pause:
                self._paused = True
                self._cancel(peer)
                if not await self._answers_within(_PAUSE_SECONDS):
                    return OverBudget(f'"{self._agent.name}" did not pause at the budget, so it was stopped.')
        return None

    async def _cancel_prompt(self, peer: Peer) -> None:
        if not self._answered.is_set():
            self._cancel(peer)
            with anyio.CancelScope(shield=True):
                await self._answers_within(_CANCEL_SECONDS)

    def _cancel(self, peer: Peer) -> None:
        peer.cancel()
        self._updates.stop_asking()

    async def _answers_within(self, seconds: float) -> bool:
        with anyio.move_on_after(seconds):
            await self._answered.wait()
        return self._answered.is_set()

    def _record_end(self, session_id: str) -> None:
        answer = self._answer if isinstance(self._answer, acp.Prompted) else None
        self._updates.finish(answered=answer is not None and answer.stop_reason != "cancelled")
        self._meter.finish(answer.usage if answer else None)
        if self._meter.total:
            self._conversation.append(records.ExternalSessionRecord(self._agent.name, session_id, self._meter.total))


def _recap(history: History) -> str:
    """The conversation so far, for an agent that has to start a new session in the middle of the work."""
    lines = [
        f"Asked: {text_of(message.content)}" if isinstance(message, UserMessage) else f"Answered: {message.text}"
        for message in history.messages
        if isinstance(message, UserMessage) or (isinstance(message, AssistantMessage) and message.text)
    ]
    first, rest = paragraphs(*lines[:1]), paragraphs(*lines[1:])
    cut = f"[...]{rest[-_RECAP_CHARACTERS:]}" if len(rest) > _RECAP_CHARACTERS else rest
    return first and paragraphs("# What has happened so far", first, cut)
