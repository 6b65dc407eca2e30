"""Builds the request bodies of one conversation, without encoding its earlier messages again each time."""

from collections.abc import Callable

from msgspec import Raw
from msgspec.structs import replace

from acp_adapter.jsontext import Json, dumps
from acp_adapter.messages import AssistantMessage, Message, Prompt, ToolCall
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
            self._tools = AdaptedTools(binding, prompt.tools)
            self._encoded: list[Raw] = []  # Runs of turns, as JSON with no brackets.
            self._open: list[Message] = []
        for message in adapt(binding, prompt, refused_images, self._ids, len(self._seen)):
            if isinstance(message, AssistantMessage):
                message = _with_arguments(message, self._tools.aliased)
            self._open.append(message)
        self._seen, codec = prompt.messages, codec_for(binding.endpoint.wire)
        if count := _settled_count(self._open):
            self._encoded.append(Raw(dumps(codec.turns(binding, self._open[:count]))[1:-1]))
            del self._open[:count]
        turns = [*self._encoded, *codec.turns(binding, self._open)]
        return dumps(codec.request(binding, replace(prompt, tools=self._tools.specs), turns))

    def restore_names(self, answer: AssistantMessage) -> AssistantMessage:
        """Undo, in the answer to the last request, any renaming of its tools' properties."""
        return _with_arguments(answer, self._tools.restored)


def _with_arguments(message: AssistantMessage, change: Callable[[Json], Json]) -> AssistantMessage:
    parts = (
        replace(part, arguments=change(part.arguments)) if isinstance(part, ToolCall) else part
        for part in message.parts
    )
    return replace(message, parts=tuple(parts))


def _settled_count(messages: list[Message]) -> int:
    """How many messages precede the open steps. A step starts with an answer, and no format joins turns across that."""
    answers = [isinstance(message, AssistantMessage) for message in messages]
    starts = [index for index in range(1, len(answers)) if answers[index] and not answers[index - 1]]
    return starts[-_OPEN_STEPS] if len(starts) >= _OPEN_STEPS else 0
