"""Turns a stored log back into events, so that a front end can show a loaded session."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from acp_adapter.agent import records
from acp_adapter.agent.conversation import MAIN
from acp_adapter.agent.message_ids import MessageIds, command_answer_id
from acp_adapter.events import (
    Card,
    PlanChanged,
    SubagentEnded,
    TextDelta,
    ThoughtDelta,
    ToolStarted,
    ToolStatus,
    ToolUpdated,
    UsageChanged,
    UserPrompt,
)
from acp_adapter.host import Host
from acp_adapter.messages import Text, Thinking, ToolCall

Log = list[tuple[records.Record, str]]  # Each record comes with its message id.


def status_of(record: records.ToolResultRecord) -> ToolStatus:
    return "failed" if record.result.failed else "completed"


def interrupted_card(name: str) -> Card:
    return Card(f"{name} (interrupted)")


async def replay(read_log: Callable[[str], list[records.Record]], host: Host, *, running: bool) -> None:
    """Show the whole session. A call with no stored result was cut off by a crash, unless a turn is `running`."""

    def log_of(agent_id: str) -> Log:
        ids = MessageIds()
        return [(record, ids.count(record)) for record in read_log(agent_id)]

    await _Replay(log_of(MAIN), host, cache(lambda agent_id: _by_call(log_of(agent_id))), running).play()


class _Replay:
    """Plays one agent's log, with each subagent's log nested in the call that ran it."""

    def __init__(self, log: Log, host: Host, runs_of: Callable[[str], dict[str, Log]], running: bool) -> None:
        self._log, self._host, self._runs_of, self._running = log, host, runs_of, running
        self._results: dict[str, records.ToolResultRecord] = {}
        self._spawned: dict[str, list[str]] = defaultdict(list)
        for record, _ in log:
            match record:
                case (records.ToolResultRecord(in_background=False) as done) | records.BackgroundResultRecord(done):
                    self._results[done.result.call_id] = done
                case records.SpawnRecord(call_id, agent_id):
                    self._spawned[call_id].append(agent_id)

    async def play(self) -> None:
        emit, after_text = self._host.emit, False
        for record, message_id in self._log:
            match record:
                case records.UserRecord(content):
                    emit(UserPrompt(content, message_id))
                    after_text = False
                case records.AssistantRecord(message):
                    if after_text:
                        emit(TextDelta("\n\n"))
                    await self._parts(message.parts, message_id)
                    after_text = bool(message.text) and not message.calls
                case records.ToolResultRecord(plan=tuple() as plan):
                    emit(PlanChanged(plan))
                case records.ActionRecord(name, done):
                    emit(ToolStarted(done.result.call_id, name, done.card, {}, status_of(done), done.asked))
                    after_text = False
                case records.SlashCommandRecord(line, answer):
                    emit(UserPrompt((Text(line),), message_id))
                    emit(TextDelta(answer, command_answer_id(message_id)))
                case records.SubagentRunRecord(child=child):
                    emit(child)
                case UsageChanged() | SubagentEnded():
                    emit(record)
            await self._host.drain()

    async def _parts(self, parts: Iterable[Text | Thinking | ToolCall], message_id: str) -> None:
        for part in parts:
            if isinstance(part, ToolCall):
                await self._call(part)
            elif part.text:
                self._host.emit((TextDelta if isinstance(part, Text) else ThoughtDelta)(part.text, message_id))

    async def _call(self, call: ToolCall) -> None:
        if done := self._results.get(call.id):
            card, status = done.card, status_of(done)
        elif self._running:
            card, status = Card(call.name), "in_progress"
        else:
            card, status = interrupted_card(call.name), "failed"
        asked = bool(done and done.asked)
        if call.id not in self._spawned:
            self._host.emit(ToolStarted(call.id, call.name, card, call.arguments, status, asked))
            return
        # The final card links to children, which must be announced before it.
        self._host.emit(ToolStarted(call.id, call.name, Card(card.title, card.kind), call.arguments, "in_progress"))
        for agent_id in self._spawned[call.id]:
            await self._child(self._runs_of(agent_id).get(call.id, []), running=status == "in_progress")
        self._host.emit(ToolUpdated(call.id, status, card))

    async def _child(self, log: Log, *, running: bool) -> None:
        match log:
            case [(records.SubagentRunRecord(child=child), _), *rest]:
                if not running and not isinstance(log[-1][0], SubagentEnded):
                    rest.append((SubagentEnded("failed", "it was interrupted"), ""))
                await _Replay(rest, self._host.child(child), self._runs_of, running).play()


def _by_call(log: Log) -> dict[str, Log]:
    """A subagent's log, split by the call that it was working for."""
    parts: dict[str, Log] = {}
    current: Log = []
    for record, message_id in log:
        if isinstance(record, records.SubagentRunRecord):
            current = parts.setdefault(record.call_id, [])
        current.append((record, message_id))
    return parts
