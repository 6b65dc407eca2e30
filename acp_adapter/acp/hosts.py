"""The `Host`s that send a session's events and questions to the editor, and those of its subagents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anyio.abc import TaskGroup
from msgspec import Struct, field
from msgspec.structs import replace

from acp_adapter import events
from acp_adapter.acp import translate
from acp_adapter.acp.display_terminals import DisplayTerminals
from acp_adapter.acp.editor_buffers import BufferTracker, TrackedCommands
from acp_adapter.acp.editor_files import EditorFiles
from acp_adapter.acp.editor_terminal import EditorCommands
from acp_adapter.events import (
    Card,
    Choice,
    Event,
    Notice,
    PermissionOption,
    PermissionRequest,
    Subagent,
    ToolStarted,
    ToolUpdated,
)
from acp_adapter.host import Host, NoPicker
from acp_adapter.jsontext import Json
from acp_adapter.rpc.connection import Connection
from acp_adapter.rpc.errors import RpcError
from acp_adapter.text import as_quote
from acp_adapter.workspace.interfaces import Workspace
from protocol_schemas import updates as acp

CHILD_SEPARATOR = ":"


class Editor(Struct, frozen=True, kw_only=True):
    """The connection to the editor, and the capabilities that it advertised."""

    connection: Connection
    tasks: TaskGroup
    reads: bool
    writes: bool
    terminal: bool
    display_terminals: bool
    compaction: bool
    subagents: bool
    notices: bool
    forms: bool
    buffers: BufferTracker = field(default_factory=BufferTracker)


class _EditorHost:
    """Sends updates and requests under one ACP session id."""

    def __init__(self, editor: Editor, session_id: str) -> None:
        self.editor = editor
        self.session_id = session_id
        self._children: dict[str, _ChildSession] = {}
        self._terminals = DisplayTerminals()

    def emit(self, event: Event) -> None:
        if isinstance(event, ToolUpdated):
            shown = self._tool_call(event.call_id, event.card) if event.card else {"toolCallId": event.call_id}
            self.send(
                acp.ToolCall(sessionUpdate="tool_call_update", status=event.status)
                | shown
                | self._terminals.update(event)
            )
        elif isinstance(event, ToolStarted):
            call = acp.ToolCall(sessionUpdate="tool_call", name=event.name, status=event.status)
            if event.arguments and not event.delegates:  # Editors would show this JSON above the report.
                call["rawInput"] = event.arguments
            if self.editor.display_terminals:
                call |= self._terminals.open(event)
            self.send(call | self._tool_call(event.call_id, event.card))
        elif self.editor.compaction or not isinstance(event, events.CompactionChanged):
            for update in translate.updates(event):
                self.send(update)

    def send(self, update: acp.SessionUpdate) -> None:
        self.editor.connection.notify("session/update", {"sessionId": self.session_id, "update": update})

    async def drain(self) -> None:
        await self.editor.connection.drain()

    async def ask(self, question: PermissionRequest) -> PermissionOption | None:
        params = {
            "toolCall": self._tool_call(question.call_id, question.card),
            "options": [{"optionId": a.id, "name": a.label, "kind": a.kind} for a in question.answers],
        }
        try:
            response = await self._request("session/request_permission", params)
        except RpcError:
            return None
        match response:
            case {"outcome": {"outcome": "selected", "optionId": chosen}}:
                return next((answer for answer in question.answers if answer.id == chosen), None)
        return None

    async def pick(self, title: str, choices: Sequence[Choice]) -> str | None:
        if not self.editor.forms:
            raise NoPicker
        model = {"type": "string", "title": "Model", "oneOf": [{"const": c.value, "title": c.label} for c in choices]}
        schema = {"type": "object", "properties": {"model": model}, "required": ["model"]}
        params = {"mode": "form", "message": title, "requestedSchema": schema}
        try:
            response = await self._request("elicitation/create", params)
        except RpcError as error:
            raise NoPicker from error
        match response:
            case {"action": "accept", "content": {"model": str(chosen)}}:
                return chosen
        return None

    def child(self, child: Subagent) -> Host:
        if not self.editor.subagents:
            return _ChildInParent(self, child)
        host = self._children.setdefault(child.agent_id, _ChildSession(self, child))
        host.emit(child)
        return host

    def workspace(self, local: Workspace) -> Workspace:
        editor, files, commands = self.editor, local.files, local.commands
        if editor.reads or editor.writes:
            files = EditorFiles(local, self._request, editor.buffers, editor.reads, editor.writes)
        if editor.terminal and not editor.display_terminals:
            commands = EditorCommands(local, self._request, editor.tasks)
        return replace(local, files=files, commands=TrackedCommands(commands, editor.buffers))

    def child_id(self, agent_id: str) -> str:
        return f"{self.session_id}{CHILD_SEPARATOR}{agent_id}"

    async def _request(self, method: str, params: Json) -> Any:
        return await self.editor.connection.request(method, {"sessionId": self.session_id, **params})

    def _tool_call(self, call_id: str, card: Card) -> acp.ToolCall:
        content: list[acp.ToolCallContent] = []
        for part in card.content:
            if not isinstance(part, events.SubagentLink):
                content.append(translate.tool_content(part))
            elif self.editor.subagents:
                content.append({"type": "session", "sessionId": self.child_id(part.agent_id)})
        places = [translate.location(place) for place in card.locations]
        return {"toolCallId": call_id, "title": card.title, "kind": card.kind, "content": content, "locations": places}


class SessionHost(_EditorHost):
    """The main agent's host. It holds notices back until the editor can show them."""

    def __init__(self, editor: Editor, session_id: str) -> None:
        super().__init__(editor, session_id)
        self._held: list[Notice] = []
        self._ready = False  # editors drop updates for a session that they have not set up yet
        self._prompts = 0
        self._unconfirmed: list[_ChildSession] = []

    def emit(self, event: Event) -> None:
        if not isinstance(event, Notice) or (self.editor.notices and self._ready):
            super().emit(event)
        elif self._prompts:
            super().emit(events.TextDelta(as_quote(event.text)))
        else:
            self._held.append(event)

    def mark_opened(self) -> None:
        """The editor takes all that it was told of children before the response to a load for history."""
        self._unconfirmed = list(self._children.values())

    def mark_ready(self) -> None:
        self._ready = True
        unconfirmed, self._unconfirmed = self._unconfirmed, []
        for child in unconfirmed:
            child.describe()
        held, self._held = self._held, []
        for notice in held:
            self.emit(notice)

    @contextmanager
    def during_prompt(self) -> Iterator[None]:
        """An editor without notices expects text only while a prompt is open."""
        self._prompts += 1
        self.mark_ready()
        try:
            yield
        finally:
            self._prompts -= 1


class _ChildSession(_EditorHost):
    """Shows a subagent as a session of its own, in editors that support that."""

    def __init__(self, parent: _EditorHost, child: Subagent) -> None:
        super().__init__(parent.editor, parent.child_id(child.agent_id))
        self._parent = parent
        self._child = child
        self._state: acp.WorkState = {"state": "running"}
        self._asking = False
        self._reported_cwd: str | None = None

    def emit(self, event: Event) -> None:
        match event:
            case Subagent():
                self._child, self._state = event, {"state": "running"}
                self.describe()
            case events.SubagentEnded():
                self._state = translate.work_state(event)
                self._send_state()
            case events.SubagentInterrupted():
                self._state = {"state": "idle"}  # ACP forbids making up a reason.
                self._send_state()
            case events.UserPrompt(message_id=""):
                pass  # It only separates two prompts, which are whole messages here.
            case events.UserPrompt(content, message_id):
                message = acp.SessionMessage(
                    sessionUpdate="session_message",
                    messageId=message_id,
                    senderSessionId=self._parent.session_id,
                    recipientSessionId=self.session_id,
                    content=[translate.block(part) for part in content],
                )
                self.send(message)
            case _:
                super().emit(event)

    async def ask(self, question: PermissionRequest) -> PermissionOption | None:
        self._asking = True
        self._send_state()
        try:
            answer = await super().ask(question)
        finally:
            self._asking = False
        self._send_state()
        return answer

    def describe(self) -> None:
        """Send the subagent's present state and its config."""
        self._send_state()
        fixed = (
            _fixed("model", "Model", self._child.model),
            _fixed("thinking", "Thinking", self._child.effort or "off"),
        )
        super().emit(events.OptionsChanged(fixed))

    def _send_state(self) -> None:
        working = self._state["state"] != "idle"
        update = acp.Subagent(
            sessionUpdate="subagent_update",
            sessionId=self.session_id,
            title=self._child.title,
            state={"state": "requires_action"} if working and self._asking else self._state,
            capabilities={"cancel": {}} if working else {},
        )
        cwd = self._child.cwd if working else None  # A worktree is usually gone once the work has ended.
        if cwd or self._reported_cwd:
            update["cwd"] = self._reported_cwd = cwd  # A null clears it.
        self._parent.send(update)


class _ChildInParent(_EditorHost):
    """Shows a subagent's edits and questions in its parent's session, in editors without child sessions."""

    def __init__(self, parent: _EditorHost, child: Subagent) -> None:
        super().__init__(parent.editor, parent.session_id)
        self._child = child
        self._hidden: dict[str, ToolStarted] = {}

    def emit(self, event: Event) -> None:
        match event:
            case ToolStarted(call_id, card=card) if card.kind != "edit" and not event.asked:
                self._hidden[call_id] = event
            case ToolStarted() | ToolUpdated() if event.call_id not in self._hidden:
                super().emit(event)
            case Subagent():
                self._child = event

    async def ask(self, question: PermissionRequest) -> PermissionOption | None:
        if started := self._hidden.pop(question.call_id, None):
            super().emit(started)
        return await super().ask(question)

    def _tool_call(self, call_id: str, card: Card) -> acp.ToolCall:
        return super()._tool_call(call_id, card) | {"title": f"{self._child.label} {card.title}"}


def _fixed(option_id: events.OptionId, label: str, value: str) -> events.Option:
    return events.Option(option_id, label, value, (Choice(value, value),))
