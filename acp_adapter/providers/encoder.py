"""Builds the request bodies of one conversation, without encoding its earlier messages again each time."""

from msgspec import Raw
from msgspec.structs import replace

from acp_adapter.jsontext import dumps
from acp_adapter.messages import AssistantMessage, Message, Prompt
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.history import CallIds, adapt
from acp_adapter.providers.tool_schemas import AdaptedTools
from acp_adapter.providers.wires import codec_for

_OPEN_STEPS = 2  # The latest steps are encoded for every request, because they hold the cache marks that move.


class Encoder:
    """Keeps one conversation's encoded messages between its requests."""

    def __init__(self) -> None:
        self._settings: object = None  # Everything but the messages that decides how they are sent.
        self._seen: tuple[Message, ...] = ()

    def encode(self, binding: Binding, prompt: Prompt, refused_images: frozenset[int]) -> bytes:
        settings = binding, prompt.tools, prompt.bound_from, refused_images
        if settings != self._settings or prompt.messages[: len(self._seen)] != self._seen:
            self._settings, self._seen, self._ids = settings, (), CallIds()
            self.tools = AdaptedTools(binding, prompt.tools)
            self._encoded = bytearray()  # The settled turns, as a JSON list with no brackets.
            self._open: list[Message] = []
        for message in adapt(binding, prompt, refused_images, self._ids, len(self._seen)):
            self._open.append(self.tools.aliased(message) if isinstance(message, AssistantMessage) else message)
        self._seen, codec = prompt.messages, codec_for(binding.endpoint.wire)
        if count := _settled_count(self._open):
            self._encoded += b"," if self._encoded else b""
            self._encoded += dumps(codec.turns(binding, self._open[:count]))[1:-1]
            del self._open[:count]
        settled = [Raw(self._encoded)] if self._encoded else []
        turns = [*settled, *codec.turns(binding, self._open)]
        return dumps(codec.request(binding, replace(prompt, tools=self.tools.specs), turns))


def _settled_count(messages: list[Message]) -> int:
    """How many messages precede the open steps. A step starts with an answer, and no format joins turns across that."""
    answers = [isinstance(message, AssistantMessage) for message in messages]
    starts = [index for index in range(1, len(answers)) if answers[index] and not answers[index - 1]]
    return starts[-_OPEN_STEPS] if len(starts) >= _OPEN_STEPS else 0
