"""The messages that go to and from a model, independent of any provider's format.

These types are stored. A tag or a field's name never changes, and a new field has a default.
"""

import os
from typing import Literal

from msgspec import Struct

from acp_adapter.jsontext import Json

BYTES_PER_TOKEN = 4  # for estimates, until a provider has counted


class Value(Struct, frozen=True, omit_defaults=True):
    """An immutable value. One that is stored states its `tag`, so that renaming the class cannot change the format."""


class Text(Value, frozen=True, tag="Text"):
    text: str
    # What the wire format needs sent back with this part, such as a signature. Only the same model gets it.
    native: Json | None = None


class Image(Value, frozen=True, tag="Image"):
    media_type: str
    base64: str


class Thinking(Value, frozen=True, tag="Thinking"):
    text: str
    native: Json | None = None


class ToolCall(Value, frozen=True, tag="ToolCall"):
    id: str  # Our own id, which is unique. Providers repeat theirs.
    name: str
    arguments: Json
    wire_id: str = ""  # The id that the provider gave.
    native: Json | None = None
    fault: str = ""  # Why the call must not run, such as arguments that were cut short.


class Usage(Value, frozen=True, tag="Usage"):
    """Token counts that do not overlap, whatever the provider's own convention."""

    input: int = 0
    cached_input: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def sent(self) -> int:
        return self.input + self.cached_input + self.cache_write

    @property
    def total(self) -> int:
        return self.sent + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cached_input + other.cached_input,
            self.cache_write + other.cache_write,
            self.output + other.output,
        )


class Spend(Value, frozen=True):
    """Requests to one model, summed. Costs are in USD; None is unknown, which is not zero."""

    model: str
    delegated: bool
    requests: int
    usage: Usage
    cost: float | None
    cost_on_main: float | None = None  # The same tokens at the main model's prices. Only attempts store it.
    estimated: bool = False  # The cost is our guess at what a provider billed and did not report.


class Author(Value, frozen=True, tag="Author"):
    """The model that wrote a reply, and the wire format that it came in."""

    provider: str
    wire: str
    model: str


Content = Text | Image
Part = Text | Thinking | ToolCall
Stop = Literal["end_turn", "max_tokens", "refusal"]


class UserMessage(Value, frozen=True):
    content: tuple[Content, ...]


class AssistantMessage(Value, frozen=True, tag="AssistantMessage"):
    parts: tuple[Part, ...]
    author: Author
    usage: Usage = Usage()
    stop: Stop = "end_turn"

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class ToolResult(Value, frozen=True, tag="ToolResult"):
    call_id: str
    content: tuple[Content, ...]
    failed: bool = False


Message = UserMessage | AssistantMessage | ToolResult


class ToolSpec(Value, frozen=True, tag="ToolSpec"):
    name: str
    description: str
    parameters: Json


class Prompt(Value, frozen=True):
    """One request. Every tool call in `messages` is followed by its result, in call order."""

    system: str
    tools: tuple[ToolSpec, ...]
    messages: tuple[Message, ...]
    # Earlier messages were written under another prefix, so thinking that is bound to it must be dropped.
    bound_from: int = 0
    cache_key: str = ""  # Requests that share a prefix have the same key.


def new_call_id() -> str:
    return f"call_{os.urandom(8).hex()}"


def text_of(content: tuple[Content, ...]) -> str:
    return "\n".join(part.text for part in content if isinstance(part, Text))
