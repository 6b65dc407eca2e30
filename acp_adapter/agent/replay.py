"""Turns a stored log back into events, so that a front end can show a loaded session."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from acp_adapter.agent import records
from acp_adapter.agent.conversation import MessageIds, command_answer_id
from acp_adapter.events import (
    Card,
    CompactionChanged,
    PlanChanged,
    SubagentEnded,
    SubagentInterrupted,
    TextDelta,
    ThoughtDelta,
    ToolStarted,
    ToolUpdated,
    UsageChanged,
    UserPrompt,
)
from acp_adapter.host import Host
from acp_adapter.messages import Text, Thinking, ToolCall
from acp_adapter.text import as_quote

Log = list[tuple[records.Record, str]]  # Each record comes with its message id.
_Message = UserPrompt | TextDelta | ThoughtDelta


def interrupted_card(name: str) -> Card:
    return Card(f"{name} (interrupted)")


async def replay(
    main: list[records.Record], read_log: Callable[[str], list[records.Record]], host: Host, *, running: bool
) -> None:
    """Show the whole session. A call with no stored result was cut off by a crash, unless a turn is `running`."""
    runs_of = cache(lambda agent_id: _by_call(_with_ids(read_log(agent_id))))
    await _Replay(_with_ids(main), host, runs_of, running).play()


def _with_ids(log: list[records.Record]) -> Log:
    ids = MessageIds()
    return [(record, ids.count(record)) for record in log]


class _Replay:
    """Plays one agent's log, with each subagent's log nested in the call that ran it."""

    def __init__(self, log: Log, host: Host, runs_of: Callable[[str], dict[str, Log]], running: bool) -> None:
        self._log, self._host, self._runs_of, self._running = log, host, runs_of, running
        self._last_message: _Message | None = None  # None once a card has followed it
        self._results: dict[str, records.ToolResultRecord] = {}
        self._spawned: dict[str, list[str]] = defaultdict(list)
        for record, _ in log:
            match record:
                case (records.ToolResultRecord(in_background=False) as done) | records.BackgroundResultRecord(done):
                    self._results[done.result.call_id] = done
                case records.SpawnRecord(call_id, agent_id):
                    self._spawned[call_id].append(agent_id)

    async def play(self) -> None:
        emit = self._host.emit
        for position, (record, message_id) in enumerate(self._log):
            match record:
                case records.UserRecord(content):
                    self._show(UserPrompt(content, message_id))
                case records.AssistantRecord(message):
                    await self._parts(message.parts, message_id)
                case records.ToolResultRecord(plan=tuple() as plan):
                    emit(PlanChanged(plan))
                case records.ActionRecord(name, done):
                    await self._call(ToolCall(done.result.call_id, name, {}), done)
                case records.SlashCommandRecord(line, answer):
                    self._show(UserPrompt((Text(line),), message_id))
                    self._show(TextDelta(answer, command_answer_id(message_id)))
                case records.EarlyEndRecord(text):
                    self._last_message = None
                    emit(TextDelta(as_quote(text)))
                case records.CompactionRecord(summary, compaction_id=compaction_id):
                    emit(CompactionChanged(compaction_id or f"compaction-{position}", "completed", summary))
                case records.SubagentRunRecord(child=child):
                    emit(child)
                case UsageChanged() | SubagentEnded():
                    emit(record)
            await self._host.drain()

    async def _parts(self, parts: Iterable[Text | Thinking | ToolCall], message_id: str) -> None:
        for part in parts:
            if isinstance(part, ToolCall):
                await self._call(part, self._results.get(part.id))
            elif part.text:
                self._show((TextDelta if isinstance(part, Text) else ThoughtDelta)(part.text, message_id))

    def _show(self, message: _Message) -> None:
        """Editors that ignore ids join neighbouring messages of one kind, so a blank line goes between those."""
        last, self._last_message = self._last_message, message
        if last and type(last) is type(message) and last.message_id != message.message_id:
            self._host.emit(UserPrompt((Text("\n\n"),)) if isinstance(last, UserPrompt) else type(last)("\n\n"))
        self._host.emit(message)

    async def _call(self, call: ToolCall, done: records.ToolResultRecord | None) -> None:
        self._last_message = None
        if done:
            card, status = done.card, done.status
        elif self._running:
            card, status = Card(call.name), "in_progress"
        else:
            card, status = interrupted_card(call.name), "failed"
        asked = bool(done and done.asked)
        # The content comes in an update, as it did live: some editors show it only then, and it links to children.
        self._host.emit(
            ToolStarted(call.id, call.name, Card(card.title, card.kind), call.arguments, "in_progress", asked)
        )
        for agent_id in self._spawned.get(call.id, ()):
            await self._child(self._runs_of(agent_id).get(call.id, []), running=status == "in_progress")
        self._host.emit(ToolUpdated(call.id, status, card))

    async def _child(self, log: Log, *, running: bool) -> None:
        match log:
            case [(records.SubagentRunRecord(child=child), _), *rest]:
                host = self._host.child(child)
                await _Replay(rest, host, self._runs_of, running).play()
                if not running and not isinstance(log[-1][0], SubagentEnded):
                    host.emit(SubagentInterrupted())


def _by_call(log: Log) -> dict[str, Log]:
    """A subagent's log, split by the call that it was working for."""
    parts: dict[str, Log] = {}
    current: Log = []
    for record, message_id in log:
        if isinstance(record, records.SubagentRunRecord):
            current = parts.setdefault(record.call_id, [])
        current.append((record, message_id))
    return parts
