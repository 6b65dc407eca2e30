"""The fold from a log to a request, for any order in which things can happen."""

from itertools import count

import msgspec
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from acp_adapter.agent import records
from acp_adapter.agent.history import History
from acp_adapter.events import Card
from acp_adapter.jsontext import dumps
from acp_adapter.messages import AssistantMessage, Author, Text, ToolCall, ToolResult, UserMessage

DECODER = msgspec.json.Decoder(records.Record)


class Conversations(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.live, self.reloaded = History(), History()
        self.numbers = count()
        self.said = []
        self.sent = ()
        self.in_flight = None

    def append(self, record):
        self.live.apply(record)
        self.reloaded.apply(DECODER.decode(dumps(record)))

    @rule()
    def user_speaks(self):
        self.said.append(str(next(self.numbers)))
        self.append(records.UserRecord((Text(self.said[-1]),)))

    @precondition(lambda self: self.in_flight is None and not self.live.open_calls)
    @rule()
    def request(self):
        messages = self.live.prompt().messages
        assert messages[: len(self.sent)] == self.sent
        assert [m.content[0].text for m in messages if isinstance(m, UserMessage)] == self.said
        for index, message in enumerate(messages):
            if isinstance(message, AssistantMessage):
                following = messages[index + 1 : index + 1 + len(message.calls)]
                assert [result.call_id for result in following] == [call.id for call in message.calls]
        self.sent, self.in_flight = messages, len(self.live.waiting)

    @precondition(lambda self: self.in_flight is not None)
    @rule(calls=st.integers(0, 3), failed=st.booleans())
    def reply(self, calls, failed):
        if not failed:
            parts = tuple(ToolCall(f"call{next(self.numbers)}", "Read", {}) for _ in range(calls))
            self.append(
                records.AssistantRecord(AssistantMessage(parts, Author("p", "chat", "m")), self.in_flight, 1000)
            )
        self.in_flight = None

    @precondition(lambda self: self.live.open_calls)
    @rule(data=st.data())
    def call_returns(self, data):
        call = data.draw(st.sampled_from(self.live.open_calls))
        self.append(records.ToolResultRecord(ToolResult(call.id, (Text("result"),)), Card("Read")))

    @invariant()
    def a_restart_changes_nothing(self):
        assert (self.reloaded.prompt(), self.reloaded.tokens) == (self.live.prompt(), self.live.tokens)


TestConversations = Conversations.TestCase
