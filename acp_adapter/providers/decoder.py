"""Builds a model's answer while it streams in. This is the part of decoding that all wire formats share."""

from typing import Any

from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.jsontext import Json, deeper_than, dumps, loads_lenient
from acp_adapter.messages import AssistantMessage, Author, Part, Stop, Text, Thinking, ToolCall, Usage, new_call_id
from acp_adapter.providers.errors import ProviderError

_MAX_DEPTH = 64  # A call goes back in every later request, and a stricter parser would refuse them all.
_CUT = "The call was not run: the output limit cut its arguments short. Make it again in smaller pieces."
_MALFORMED = "The call was not run: its arguments were cut short or are not a JSON object. They began: "
_REFUSED = "The call was not run: the provider stopped this answer."


class PartBuilder:
    """A part that is still growing. The pieces of a tool call are its arguments, as JSON text."""

    def __init__(self, kind: type[Part], native: Json | None = None) -> None:
        self.kind = kind
        self.native = native
        self.pieces: list[str] = []
        self.name = ""
        self.wire_id = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def add_arguments(self, arguments: Any) -> None:
        """Take a piece of JSON text, or the whole as a value."""
        if arguments:
            self.pieces.append(arguments if isinstance(arguments, str) else dumps(arguments).decode())

    def set_arguments(self, arguments: Any) -> None:
        self.pieces.clear()
        self.add_arguments(arguments)


class Decoder:
    """Turns the events of one stream into an answer. Each wire format has a subclass that implements `feed`."""

    def __init__(self) -> None:
        self.parts: list[PartBuilder] = []
        self.usage: Usage | None = None
        self.stop: Stop | None = None  # Set once the server says that the answer is whole.
        self.closed = False  # The format's last event has come.
        self.may_be_empty = False
        self.lacks_stop_reason = False  # The stream was closed without one, so `stop` is only assumed.
        self.ends_with_usage = False  # Token counts came after the last of the answer.
        self.billed: float | None = None  # In USD, if the server says what it charged.
        # The chat template opens a think tag, so only its end arrives. Set it if that is expected, and read it after.
        self.opens_in_thought = False
        self._unshown: list[tuple[type[Part], list[str]]] = []
        self._retracts = False

    def feed(self, event: Json) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """The server sent `[DONE]`, or its whole answer as one JSON value."""
        self.closed = True

    def open(self, kind: type[Part], native: Json | None = None) -> PartBuilder:
        self.parts.append(PartBuilder(kind, native))
        return self.parts[-1]

    def continued(self, kind: type[Part]) -> PartBuilder:
        """The last part if it is of this kind, else a new one."""
        return self.parts[-1] if self.parts and self.parts[-1].kind is kind else self.open(kind)

    def write(self, builder: PartBuilder, text: str) -> None:
        """Add to a text or a thought, and to what the user is to be shown."""
        if not isinstance(text, str):
            raise TypeError("text is not a string")
        builder.pieces.append(text)
        if self._unshown and self._unshown[-1][0] is builder.kind:
            self._unshown[-1][1].append(text)
        elif text:
            self._unshown.append((builder.kind, [text]))

    def change_kind(self, builder: PartBuilder, kind: type[Text | Thinking], native: Json | None = None) -> None:
        """The only text turns out to be a thought, or the reverse. An answer is always shown whole as an answer."""
        all_unshown = sum(len(piece) for _, pieces in self._unshown for piece in pieces) == len(builder.text)
        builder.kind, builder.native = kind, native
        self._retracts = kind is Thinking and not all_unshown
        self._unshown = [] if self._retracts or not builder.text else [(kind, [builder.text])]

    def take_deltas(self) -> list[TextDelta | ThoughtDelta]:
        runs, self._unshown = self._unshown, []
        deltas = [(TextDelta if kind is Text else ThoughtDelta)("".join(pieces)) for kind, pieces in runs]
        if self._retracts:
            self._retracts = False
            return [ThoughtDelta("", retracts=True), *deltas]
        return deltas

    def message(self, author: Author) -> AssistantMessage:
        if self.stop is None:
            raise ProviderError("outage", "the stream ended before the answer was complete")
        parts = tuple(self._part(builder) for builder in self.parts)
        message = AssistantMessage(parts, author, self.usage or Usage(), self.stop)
        if self.stop == "end_turn" and not (self.may_be_empty or message.calls or message.text.strip()):
            raise ProviderError("outage", "the model's answer was empty")
        return message

    def _part(self, builder: PartBuilder) -> Part:
        if builder.kind is not ToolCall:
            return (Text if builder.kind is Text else Thinking)(builder.text, builder.native)
        text = builder.text.strip()
        arguments = parse_arguments(text or "{}")
        if self.stop == "refusal":
            fault = _REFUSED
        elif self.stop == "max_tokens" and builder is self.parts[-1] and not arguments:
            fault = _CUT
        else:
            fault = _MALFORMED + text[:200] if arguments is None else ""
        return ToolCall(
            new_call_id(), str(builder.name).strip(), arguments or {}, str(builder.wire_id), builder.native, fault
        )


def parse_arguments(text: str) -> Json | None:
    """None unless the text is a whole JSON object. Some servers encode it twice, or send null for no arguments."""
    try:
        value = loads_lenient(text)
        value = loads_lenient(value) if isinstance(value, str) else value
    except ValueError:
        return None
    if isinstance(value, dict):
        return None if deeper_than(_MAX_DEPTH, value) else value
    return {} if value is None else None


def usage_within(prompt: int | None, cached: int | None, written: int | None, output: int | None) -> Usage:
    """Build the usage from a prompt count that includes the tokens read from the cache and written to it."""
    cached, written = int(cached or 0), int(written or 0)
    return Usage(max(0, int(prompt or 0) - cached - written), cached, written, int(output or 0))
