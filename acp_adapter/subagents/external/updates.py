"""Passes another agent's updates and permission requests to the user, and stores them in the subagent's log."""

from contextlib import suppress

import anyio
from pydantic import ValidationError

from acp_adapter.agent import records
from acp_adapter.agent.calls import CallLog
from acp_adapter.agent.conversation import Conversation
from acp_adapter.errors import Failure
from acp_adapter.events import (
    Notice,
    PlanChanged,
    PlanEntry,
    TextDelta,
    ThoughtDelta,
    ToolStarted,
    ToolStatus,
    ToolUpdated,
    UsageChanged,
)
from acp_adapter.jsontext import Json
from acp_adapter.messages import AssistantMessage, Author, Text, Thinking
from acp_adapter.permissions.authorization import Refused
from acp_adapter.pool.choose import ExternalAgent
from acp_adapter.rpc.errors import INVALID_PARAMS, RpcError
from acp_adapter.subagents.external.meter import Meter
from acp_adapter.subagents.external.tool_calls import ExternalToolCall
from acp_adapter.text import as_title
from acp_adapter.tools.base import Outcome, ToolContext
from protocol_schemas import from_agents as acp


class UpdateForwarder:
    """Handles what one running agent sends us, and keeps its open tool calls and the reply that it is writing."""

    def __init__(self, agent: ExternalAgent, conversation: Conversation, context: ToolContext, meter: Meter) -> None:
        self.session_id: str | None = None  # set when the task is sent: until then it may be replaying its history
        self.failure: Failure | None = None
        self._agent, self._conversation, self._context, self._meter = agent, conversation, context, meter
        self._log = CallLog(conversation, context.host)
        self._open: dict[str, ExternalToolCall] = {}
        self._ended: set[str] = set()
        self._unstarted: list[ExternalToolCall] = []
        self._questions: set[anyio.CancelScope] = set()
        self._stopping = False
        self._text: list[str] = []
        self._thoughts: list[str] = []
        self._window = 0

    async def on_update(self, params: Json) -> None:
        with suppress(ValidationError):  # a kind of update that we have no use for
            message = acp.SessionUpdate.model_validate(params)
            try:
                if message.session_id == self.session_id:
                    self._pass_on(message)
            except Failure as failure:  # a notification gets no response, so the run reports it
                self.failure = failure

    async def on_question(self, params: Json) -> Json:
        try:
            request = acp.PermissionRequest.model_validate(params)
        except ValidationError:
            raise RpcError(INVALID_PARAMS, "This is not a permission request") from None
        kind = None
        with anyio.CancelScope() as scope:
            if self.session_id and not self._stopping:
                self._questions.add(scope)
                # Never "always": it would stop asking, and our mode and rules would no longer bind it.
                kind = "allow_once" if await self._allows(self._call(request.tool_call)) else "reject_once"
        self._questions.discard(scope)
        chosen = next((option.option_id for option in request.options if option.kind == kind), None)
        return {"outcome": {"outcome": "cancelled"} if chosen is None else {"outcome": "selected", "optionId": chosen}}

    def begin(self, session_id: str) -> None:
        self.session_id, self._stopping = session_id, False

    def start_calls(self) -> None:
        """Mark pending calls as running. Some agents never do, and a pending call pauses the subagent's timeout."""
        unstarted, self._unstarted = self._unstarted, []
        for call in unstarted:
            if call.state.tool_call_id in self._open and not call.asking and call.state.status == "pending":
                call.state.status = "in_progress"
                self._show(call)

    def stop_asking(self) -> None:
        self._stopping = True
        for scope in self._questions:
            scope.cancel()

    def finish(self, *, answered: bool) -> None:
        self.stop_asking()
        self.session_id = None
        for call in list(self._open.values()):
            self._end(call, failed=call.asking or not answered)
        if self._text or (answered and self._conversation.history.waiting):
            self._store_reply()

    def _pass_on(self, message: acp.SessionUpdate) -> None:
        emit = self._context.host.emit
        match update := message.update:
            case acp.Chunk(content=acp.Block(text=text)) if text:
                thought = update.session_update == "agent_thought_chunk"
                (self._thoughts if thought else self._text).append(text)
                message_id = self._conversation.ids.next_reply(len(self._conversation.history.waiting))
                emit((ThoughtDelta if thought else TextDelta)(text, message_id))
            case acp.ToolCallUpdate():
                self._update(update)
            case acp.Plan(entries=entries):
                emit(PlanChanged(tuple(PlanEntry(entry.content, entry.status) for entry in entries)))
            case acp.Usage(used=used, size=size, cost=cost):
                self._window = size
                if cost and cost.currency == "USD":
                    self._meter.report(cost.amount)
                emit(UsageChanged(used, size, self._meter.cost))
            case acp.Notice(title=title):
                emit(Notice(f"{self._agent.name}: {as_title(title, 300)}"))

    def _update(self, update: acp.ToolCallUpdate) -> None:
        if update.session_update == "tool_call_update" and update.tool_call_id in self._ended:
            return
        known = update.tool_call_id in self._open
        call = self._call(update)
        if call.state.status in ("completed", "failed"):
            self._end(call, failed=call.state.status == "failed")
        elif known:
            self._show(call)

    def _call(self, update: acp.ToolCall) -> ExternalToolCall:
        if call := self._open.get(update.tool_call_id):
            call.merge(update)
            return call
        if "".join(self._text).strip():
            self._store_reply()
        self._ended.discard(update.tool_call_id)
        call = self._open[update.tool_call_id] = ExternalToolCall(update, self._context.workspace.cwd)
        self._unstarted.append(call)
        self._note_activity(call)
        status: ToolStatus = "pending" if update.status == "pending" else "in_progress"
        self._context.host.emit(ToolStarted(call.id, self._agent.name, call.card, call.arguments, status))
        return call

    async def _allows(self, call: ExternalToolCall) -> bool:
        def note_question() -> None:
            call.asked = True

        call.asking = True
        self._show(call)
        access_requests, context = call.access_requests(self._agent.name), self._context
        try:
            if context.hooks:
                await context.hooks.before_requests(call.id, access_requests, context)
            await context.permissions.authorize(access_requests, call.id, call.card, context, note_question)
        except Refused:
            self._end(call, failed=True)
            return False
        call.asking, call.state.status = False, "in_progress"
        self._note_activity(call)
        if call.state.tool_call_id in self._open:
            self._show(call)
        return True

    def _show(self, call: ExternalToolCall) -> None:
        waits = call.asking or (call.state.status == "pending" and call in self._unstarted)
        self._context.host.emit(ToolUpdated(call.id, "pending" if waits else "in_progress", call.card))

    def _end(self, call: ExternalToolCall, *, failed: bool) -> None:
        if self._open.pop(call.state.tool_call_id, None):
            self._ended.add(call.state.tool_call_id)
            self._note_activity(call)
            outcome = Outcome(content="", card=call.card, failed=failed, changed=() if failed else call.edited)
            self._log.record_action(call.id, self._agent.name, outcome, call.asked)

    def _note_activity(self, call: ExternalToolCall) -> None:
        """This lets /undo tell the agent's changes from files that the user saves meanwhile."""
        context = self._context
        if context.changes and call.state.kind not in ("read", "search", "think", "fetch"):
            context.changes.note_activity(call.edited)

    def _store_reply(self) -> None:
        parts = tuple(part for part in (Thinking("".join(self._thoughts)), Text("".join(self._text))) if part.text)
        self._thoughts, self._text = [], []
        message = AssistantMessage(parts, Author(self._agent.name, "acp", self._agent.model or ""))
        self._conversation.append(
            records.AssistantRecord(message, len(self._conversation.history.waiting), self._window)
        )
