"""The log as a model reads it: a pure fold of records into the next request."""

import zlib

from acp_adapter.agent import records
from acp_adapter.events import Input, PlanEntry, Resource, SubagentEnded, UsageChanged
from acp_adapter.jsontext import dumps
from acp_adapter.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Prompt,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    text_of,
)

BYTES_PER_TOKEN = 4
_IMAGE_TOKENS = 1500
_PLANNING = {
    True: "Plan mode is on: edits and commands are refused. Investigate, then answer with a plan.",
    False: "Plan mode is off: you may edit files and run commands again.",
}


class History:
    def __init__(self) -> None:
        self.prefix = records.PrefixRecord("", ())
        self.prefix_tokens = 0
        self.messages: list[Message] = []
        # Messages that no reply has answered yet. They always go last, so none can split a call from its result.
        self.waiting: list[UserMessage] = []
        self.requests: list[str] = []  # all that was `UserRecord`, which compaction keeps word for word
        self.summary = ""
        self.answer = ""  # the last text since something was `UserRecord`
        self.seen: dict[str, str] = {}
        self.changed: list[str] = []
        self.plan: tuple[PlanEntry, ...] = ()
        self.planning: bool | None = False  # as the model knows it; None if it may be mistaken
        self.lasting_note = ""
        self.spawned: dict[str, list[str]] = {}  # call id to agent ids
        self.unreported: list[str] = []  # ids of calls whose work went on in the background
        self.assigned: records.SubagentRunRecord | None = None
        self.completed = False  # that assignment
        self.linked: records.ExternalSessionRecord | None = None
        self.cost: float | None = 0.0  # of a subagent's finished assignments
        self.window = 0  # of the model that replied last
        self.estimate = 0  # tokens in the next request, judged by its characters
        self._undercount = 0  # how many more than that the provider last counted
        self._calls: dict[str, ToolCall] = {}
        self._results: dict[str, ToolResult] = {}
        self._last_told = 0  # where the latest user messages start
        self._bound_from = 0
        self._cache_key = ""

    @property
    def tokens(self) -> int:
        return self.estimate + self._undercount

    @property
    def open_calls(self) -> list[ToolCall]:
        return [call for call in self._calls.values() if call.id not in self._results]

    def is_open(self, call_id: str) -> bool:
        return call_id in self._calls and call_id not in self._results

    def prompt(self) -> Prompt:
        messages = (*self.messages, *self.waiting)
        return Prompt(self.prefix.system, self.prefix.tools, messages, self._bound_from, self._cache_key)

    def apply(self, record: records.Record) -> None:
        match record:
            case records.AssistantRecord():
                self._reply(record)
            case records.ToolResultRecord(result):
                self._learn(record)
                self._result(result)
                self.unreported += [result.call_id] if record.ongoing else []
            case records.UserRecord(content, aside):
                self.answer = ""
                self._wait(*map(_for_model, content), *([Text(aside)] if aside else []))
                self.requests.append(text_of(self.waiting[-1].content))
            case records.NoteRecord(text, lasting):
                self.lasting_note = text if lasting else self.lasting_note
                self._wait(Text(f"<system>{text}</system>"))
            case records.PlanModeRecord(on):
                self.planning = on
                self.apply(records.NoteRecord(_PLANNING[on]))
            case records.BackgroundResultRecord(returned):
                self._learn(returned)
                self.unreported = [call_id for call_id in self.unreported if call_id != returned.result.call_id]
                self._wait(Text("<system>A background subagent has finished.</system>"), *returned.result.content)
            case records.ActionRecord(_, returned):
                self._learn(returned)
            case records.PrefixRecord():
                self.prefix, self._cache_key = record, f"{zlib.crc32(dumps(record)):08x}"
                self._rebase()
            case records.CompactionRecord(summary, content, took):
                self.summary, self.messages, self._undercount = summary, [], 0
                self.waiting[:took] = [UserMessage(content)]
                if self.planning:
                    self.planning = None  # the note is gone, so it is given again
                self._rebase()
            case records.WithdrawalRecord():
                self._withdraw()
            case records.SpawnRecord(call_id, agent_id):
                self.spawned.setdefault(call_id, []).append(agent_id)
            case records.SubagentRunRecord():
                self.assigned, self.completed = record, False
            case SubagentEnded(status):
                self.completed = status == "completed"
            case UsageChanged(cost=cost):
                self.cost = cost
            case records.ExternalSessionRecord():
                self.linked = record

    def _wait(self, *content: Content) -> None:
        self.waiting.append(message := UserMessage(content))
        self.estimate += tokens_in(message)

    def _reply(self, record: records.AssistantRecord) -> None:
        self._last_told = len(self.messages) if record.took else self._last_told
        self.messages += self.waiting[: record.took]
        del self.waiting[: record.took]
        self.messages.append(record.message)
        self.window = record.window
        self.answer = record.message.text.strip() or self.answer
        self._calls = {call.id: call for call in record.message.calls}
        self.estimate += tokens_in(record.message)
        if counted := record.message.usage.total:
            self._undercount = max(0, counted - self.estimate)

    def _result(self, result: ToolResult) -> None:
        """Results are stored as they finish, and sent in the order of their calls."""
        self._results[result.call_id] = result
        self.estimate += tokens_in(result)
        if len(self._results) == len(self._calls):
            self.messages += [self._results[call_id] for call_id in self._calls]
            self._calls, self._results = {}, {}

    def _withdraw(self) -> None:
        told = {text_of(m.content) for m in self.messages[self._last_told :] if isinstance(m, UserMessage)}
        self.requests = [request for request in self.requests if request not in told]
        del self.messages[self._last_told :]
        if self.summary and not self.messages:  # it went with the rest, and is all that is known of the past
            self.messages = [UserMessage((Text(self.summary),))]
        if any(note in text for text in told for note in _PLANNING.values()):
            self.planning = None
        self._rebase()

    def _learn(self, record: records.ToolResultRecord) -> None:
        self.seen.update(record.seen)
        self.changed += record.changed
        if record.plan is not None:
            self.plan = record.plan

    def _rebase(self) -> None:
        self._bound_from = len(self.messages)
        self.prefix_tokens = len(dumps(self.prefix)) // BYTES_PER_TOKEN
        self.estimate = self.prefix_tokens + sum(map(tokens_in, [*self.messages, *self.waiting]))


def tokens_in(message: Message) -> int:
    characters = images = 0
    for part in message.parts if isinstance(message, AssistantMessage) else message.content:
        if isinstance(part, Image):
            images += 1
        else:
            # Bytes, since scripts that need more of them also need more tokens.
            characters += len(dumps(part.arguments) if isinstance(part, ToolCall) else part.text.encode())
    return characters // BYTES_PER_TOKEN + images * _IMAGE_TOKENS


def _for_model(part: Input) -> Content:
    if not isinstance(part, Resource):
        return part
    if part.text is None:
        return Text(f"[{part.name}]({part.uri})")
    return Text(f'<attached uri="{part.uri}">\n{part.text}\n</attached>')
