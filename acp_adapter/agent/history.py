"""Builds an agent's next request from the records of its log, with no I/O."""

import copy
import zlib
from collections.abc import Iterable
from typing import cast

from acp_adapter.agent import records
from acp_adapter.events import Input, PlanEntry, Resource, SubagentEnded, UsageChanged
from acp_adapter.jsontext import dumps
from acp_adapter.messages import (
    BYTES_PER_TOKEN,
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

_IMAGE_TOKENS = 1500
_REJECTED = Text("[Left out: the provider's content filter rejected this. Tell the user, and do not fetch it again.]")
_PLANNING = {
    True: "Plan mode is on: edits are refused, and commands can at most read. Investigate, then answer with a plan "
    'under the heading "## Plan". That heading asks the user to approve it, and only then can the work begin.',
    False: "Plan mode is off: you may edit files and run commands again.",
}


class History:
    """The state of a conversation after the records that were applied to it."""

    def __init__(self) -> None:
        self.prefix = records.PrefixRecord("", ())
        self.prefix_tokens = 0
        self.messages: list[Message] = []
        # Messages that no reply has answered yet. They always go last, so none can split a call from its result.
        self.waiting: list[UserMessage] = []
        self.user_prompts: list[str] = []  # The text of every prompt, which compaction quotes.
        self.summary = ""
        self.answer = ""  # The model's last text since the latest prompt.
        self.seen: dict[str, str] = {}  # A digest of each file as this agent knows it, by path.
        self.changed: list[str] = []
        self.plan: tuple[PlanEntry, ...] = ()
        self.planning: bool | None = False  # What the model was told of plan mode; None if that note is gone.
        self.lasting_note = ""
        self.notes: set[str] = set()  # Those given since the last compaction.
        self.spawned: dict[str, list[str]] = {}  # The ids of subagents, by the id of the call that ran them.
        self.background_calls: list[str] = []  # The ids of calls whose background result has not come.
        self.last_run: records.SubagentRunRecord | None = None
        self.completed = False  # Whether `last_run` completed.
        self.external_session: records.ExternalSessionRecord | None = None
        self.cost: float | None = 0.0  # The cost of a subagent's finished runs.
        self.window = 0  # The window of the model that replied last.
        self.estimate = 0  # The tokens in the next request, judged by its size in bytes.
        self._undercount = 0  # How far the provider's last count was above the estimate.
        self._compacted_at: tuple[int, int] | None = None  # `estimate` and `tokens` just after the last compaction.
        self._calls: dict[str, ToolCall] = {}
        self._results: dict[str, ToolResult] = {}
        self._prompt_start = 0  # The index in `messages` where the latest user messages start.
        self._bound_from = 0
        self._cache_key = ""

    @property
    def tokens(self) -> int:
        return self.estimate + self._undercount

    @property
    def growth_since_compaction(self) -> int | None:
        """In tokens, by our estimate or by the provider's count, whichever is more. None if there was no compaction."""
        if not self._compacted_at:
            return None
        estimate, tokens = self._compacted_at
        return max(self.estimate - estimate, self.tokens - tokens)

    @property
    def summary_is_waiting(self) -> bool:
        """Whether no reply has come since the last compaction, whose message is then the first in `waiting`."""
        return bool(self.summary and self.waiting and not self.messages)

    @property
    def open_calls(self) -> list[ToolCall]:
        return [call for call in self._calls.values() if call.id not in self._results]

    def is_open(self, call_id: str) -> bool:
        return call_id in self._calls and call_id not in self._results

    def prompt(self) -> Prompt:
        messages = (*self.messages, *self.waiting)
        return Prompt(self.prefix.system, self.prefix.tools, messages, self._bound_from, self._cache_key)

    def holds_latest_prompt(self, message: Message) -> bool:
        return any(_holds(message, text) for text in self.user_prompts[-1:])

    def without(self, record: records.FilteredRecord) -> "History":
        """A copy to make one request from, which shows the effect of the record before it is stored."""
        trial = copy.copy(self)
        trial.apply(record)
        return trial

    def apply(self, record: records.Record) -> None:
        match record:
            case records.AssistantRecord():
                self._add_reply(record)
            case records.ToolResultRecord(result):
                self._track_effects(record)
                self._add_result(result)
                self.background_calls += [result.call_id] if record.in_background else []
            case records.UserRecord(content, hidden_text):
                self.answer = ""
                self._add_waiting(*map(_for_model, content), *([Text(hidden_text)] if hidden_text else []))
                self.user_prompts.append(text_of(self.waiting[-1].content))
            case records.NoteRecord(text, lasting):
                self.lasting_note = text if lasting else self.lasting_note
                self.notes.add(text)
                self._add_waiting(Text(f"<system>{text}</system>"))
            case records.PlanModeRecord(on):
                self.planning = on
                self.apply(records.NoteRecord(_PLANNING[on]))
            case records.BackgroundResultRecord(done):
                self._track_effects(done)
                self.background_calls = [call_id for call_id in self.background_calls if call_id != done.result.call_id]
                self._add_waiting(Text("<system>A background subagent has finished.</system>"), *done.result.content)
            case records.ActionRecord(_, done):
                self._track_effects(done)
            case records.PrefixRecord():
                self.prefix, self._cache_key = record, f"{zlib.crc32(dumps(record)):08x}"
                self._recount()
            case records.CompactionRecord(summary, content, consumed):
                self.summary, self.messages, self._undercount = summary, [], 0
                self.waiting[:consumed] = [UserMessage(content)]
                if self.planning:
                    self.planning = None  # The note is gone, so it will be given again.
                self.notes.clear()
                self._recount()
                self._compacted_at = self.estimate, self.tokens
            case records.FilteredRecord():
                self._filter(record)
            case records.WithdrawalRecord():
                self._withdraw()
            case records.SpawnRecord(call_id, agent_id):
                self.spawned.setdefault(call_id, []).append(agent_id)
            case records.SubagentRunRecord():
                self.last_run, self.completed = record, False
            case SubagentEnded(status):
                self.completed = status == "completed"
            case UsageChanged(cost=cost):
                self.cost = cost
            case records.ExternalSessionRecord():
                self.external_session = record

    def _add_waiting(self, *content: Content) -> None:
        self.waiting.append(message := UserMessage(content))
        self.estimate += tokens_in(message)

    def _add_reply(self, record: records.AssistantRecord) -> None:
        first_since_compaction = self._compacted_at and not self.messages
        self._prompt_start = len(self.messages) if record.consumed else self._prompt_start
        self.messages += self.waiting[: record.consumed]
        del self.waiting[: record.consumed]
        self.messages.append(record.message)
        self.window = record.window
        self.answer = record.message.text.strip() or self.answer
        self._calls = {call.id: call for call in record.message.calls}
        self.estimate += tokens_in(record.message)
        if counted := record.message.usage.total:
            self._undercount = max(0, counted - self.estimate)
        if first_since_compaction:  # Only now is it known what the provider counts for the summary.
            self._compacted_at = self.estimate, self.tokens

    def _add_result(self, result: ToolResult) -> None:
        """Results are stored as they finish, and sent in the order of their calls."""
        self._results[result.call_id] = result
        self.estimate += tokens_in(result)
        if len(self._results) == len(self._calls):
            self.messages += [self._results[call_id] for call_id in self._calls]
            self._calls, self._results = {}, {}

    def _withdraw(self) -> None:
        self._forget(self.messages[self._prompt_start :])
        del self.messages[self._prompt_start :]
        if self.summary and not self.messages:  # The summary went too, and it is all that is known of the past.
            self.messages = [UserMessage((Text(self.summary),))]
        self._recount()

    def _filter(self, record: records.FilteredRecord) -> None:
        """Lists are replaced and not changed, since `without` shares them with a copy."""
        messages, answered = [*self.messages, *self.waiting], len(self.messages)
        self.summary = "" if record.summary else self.summary
        self._forget(messages[index] for index in record.indexes)
        for index in record.indexes:
            messages[index] = _placeholder(messages[index])
        if self.summary and 0 in record.indexes:  # The first message holds the summary, and quotes recent prompts.
            messages[0] = UserMessage((Text(self.summary), _REJECTED))
            self.user_prompts = [text for text in self.user_prompts if any(_holds(each, text) for each in messages[1:])]
        self.messages, self.waiting = messages[:answered], cast(list[UserMessage], messages[answered:])
        self._recount()

    def _forget(self, dropped: Iterable[Message]) -> None:
        """No summary may quote a message that is no longer sent. If it told of plan mode, that is told again."""
        texts = {text_of(message.content) for message in dropped if isinstance(message, UserMessage)}
        self.user_prompts = [prompt for prompt in self.user_prompts if prompt not in texts]
        if any(note in text for text in texts for note in _PLANNING.values()):
            self.planning = None

    def _track_effects(self, record: records.ToolResultRecord) -> None:
        self.seen.update(record.seen)
        self.changed += record.changed
        if record.plan is not None:
            self.plan = record.plan

    def _recount(self) -> None:
        """Start a new count after the prefix or the past changed, which also invalidates signed thinking."""
        self._bound_from = len(self.messages)
        self.prefix_tokens = len(dumps(self.prefix)) // BYTES_PER_TOKEN
        self.estimate = self.prefix_tokens + sum(map(tokens_in, [*self.messages, *self.waiting]))


def tokens_in(message: Message) -> int:
    size = images = 0
    for part in message.parts if isinstance(message, AssistantMessage) else message.content:
        if isinstance(part, Image):
            images += 1
        else:
            # Count bytes, since a script that needs more of them also needs more tokens.
            size += len(dumps(part.arguments) if isinstance(part, ToolCall) else part.text.encode())
    return size // BYTES_PER_TOKEN + images * _IMAGE_TOKENS


def _holds(message: Message, prompt: str) -> bool:
    return isinstance(message, UserMessage) and text_of(message.content) == prompt


def _placeholder(message: Message) -> Message:
    """Calls and results keep their ids, since no provider accepts one without the other."""
    if isinstance(message, AssistantMessage):
        calls = (ToolCall(call.id, call.name, {}) for call in message.calls)
        return AssistantMessage((_REJECTED, *calls), message.author)
    if isinstance(message, ToolResult):
        return ToolResult(message.call_id, (_REJECTED,), failed=True)
    return UserMessage((_REJECTED,))


def _for_model(part: Input) -> Content:
    if not isinstance(part, Resource):
        return part
    if part.text is None:
        return Text(f"[{part.name}]({part.uri})")
    return Text(f'<attached uri="{part.uri}">\n{part.text}\n</attached>')
