"""Records the end of each tool call: the result is stored first, and then shown."""

import dataclasses

from msgspec.structs import replace

from acp_adapter.agent import records
from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.replay import interrupted_card
from acp_adapter.events import Card, PlanChanged, ToolUpdated
from acp_adapter.host import Host
from acp_adapter.messages import AssistantMessage, ToolCall, ToolResult, ToolSpec, new_call_id
from acp_adapter.tools.base import Action, Outcome, Tool, ToolContext
from acp_adapter.tools.runner import run_calls

_CallEnd = records.ToolResultRecord | records.BackgroundResultRecord | records.ActionRecord
_INTERRUPTED = "This call was interrupted and may or may not have taken effect. Check before you repeat it."


class CallLog:
    """Gives each of one agent's tool calls exactly one stored result and one final card."""

    def __init__(self, conversation: Conversation, host: Host) -> None:
        self._conversation = conversation
        self._host = host
        self.in_background: set[str] = set()  # These calls have returned, but their work goes on.
        self.touched: list[str] = []  # The model's calls have read or changed these files. The loop empties it.
        self._unstored: set[str] = set()  # The results of these calls could not be stored.

    def commands(self) -> list[str]:
        """The command lines in the model's calls since the last compaction."""
        replies = (each for each in self._conversation.history.messages if isinstance(each, AssistantMessage))
        return [str(line) for reply in replies for call in reply.calls if (line := call.arguments.get("command"))]

    def finish(self, call: ToolCall, outcome: Outcome, asked: bool) -> None:
        self.record_result(call.id, outcome, asked)
        if outcome.card and not outcome.failed:
            self.touched += (location.path for location in outcome.card.locations)

    def record_result(self, call_id: str, outcome: Outcome, asked: bool = False) -> None:
        """The first outcome counts, so a tool that is being cancelled can give a better one than "cancelled"."""
        if call_id in self.in_background:  # Its card stays in progress until `finish_background`.
            self._conversation.append(replace(_as_record(call_id, outcome, asked), in_background=True))
        elif self._conversation.history.is_open(call_id) and call_id not in self._unstored:
            self._record(_as_record(call_id, outcome, asked))

    def finish_background(self, call_id: str, outcome: Outcome) -> None:
        """Store the result of a call whose work went on in the background."""
        self.in_background.discard(call_id)
        self._record(records.BackgroundResultRecord(_as_record(call_id, outcome)))

    async def run_action(self, name: str, action: Action, context: ToolContext) -> Outcome:
        """Show, authorize and run an action of our own, just as if it were a model's call."""
        outcomes: list[Outcome] = []

        async def prepare(*_: object) -> Action:
            return action

        def finish(call: ToolCall, outcome: Outcome, asked: bool) -> None:
            outcomes.append(outcome)
            self.record_action(call.id, name, outcome, asked)

        tools = {name: Tool(ToolSpec(name, "", {}), prepare, "runs")}
        # The hooks have already seen the model's calls that led to this action.
        await run_calls([ToolCall(new_call_id(), name, {})], tools, dataclasses.replace(context, hooks=None), finish)
        return outcomes[0]

    def record_action(self, call_id: str, name: str, outcome: Outcome, asked: bool = False) -> None:
        self._record(records.ActionRecord(name, _as_record(call_id, outcome, asked)))

    def close_interrupted(self, context: ToolContext) -> None:
        """Answer the calls that a crash left open: no provider accepts a history with one."""
        history = self._conversation.history
        for call_id in list(history.background_calls):
            self._conversation.append(records.BackgroundResultRecord(self._interrupted(call_id, "Agent", context)))
        for call in history.open_calls:
            self._conversation.append(self._interrupted(call.id, call.name, context))

    def _interrupted(self, call_id: str, name: str, context: ToolContext) -> records.ToolResultRecord:
        """The result includes the reports of subagents that had completed, so their work is not paid for twice."""
        unfinished, reports = [], []
        for agent_id in self._conversation.history.spawned.get(call_id, ()):
            child = self._conversation.of(agent_id).history
            if child.last_run and child.last_run.call_id == call_id and child.completed:
                reports.append(f"\n\n## {agent_id} had completed: {child.last_run.child.title}\n{child.answer}")
            elif child.last_run:
                unfinished.append(f"{agent_id} ({child.last_run.child.title})")
        resumable = f" These subagents can be resumed: {', '.join(unfinished)}" if unfinished else ""
        text = context.clip("".join([_INTERRUPTED, resumable, *reports]))
        return _as_record(call_id, Outcome(content=text, card=interrupted_card(name), failed=True))

    def _record(self, record: _CallEnd) -> None:
        try:
            done = _result_in(self._conversation.append(record))
        except Exception:  # The disk may be full, and the card must not be left running.
            self._unstored.add(call_id := _result_in(record).result.call_id)
            self._host.emit(ToolUpdated(call_id, "failed"))
            raise
        self._host.emit(ToolUpdated(done.result.call_id, done.status, done.card))
        if done.plan is not None:
            self._host.emit(PlanChanged(done.plan))


def _result_in(record: _CallEnd) -> records.ToolResultRecord:
    return record if isinstance(record, records.ToolResultRecord) else record.tool_result


def _as_record(call_id: str, outcome: Outcome, asked: bool = False) -> records.ToolResultRecord:
    result = ToolResult(call_id, outcome.parts, outcome.failed)
    return records.ToolResultRecord(
        result, outcome.card or Card(""), asked, outcome.seen, outcome.changed, outcome.plan
    )
