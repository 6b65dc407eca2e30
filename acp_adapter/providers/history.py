"""Adapts a copy of a conversation, whichever models wrote it, to the model that it is about to be sent to."""

from __future__ import annotations

import re
import zlib
from collections.abc import Container, Iterator

from acp_adapter.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Part,
    Prompt,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from acp_adapter.providers.binding import Binding

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def adapt(binding: Binding, prompt: Prompt, refused: Container[int], ids: CallIds, start: int) -> Iterator[Message]:
    """The messages from `start` on. A call's `wire_id` and its result's `call_id` become the id for this provider.

    Each message depends only on those before it, so a longer conversation keeps the same start.
    `refused` holds the hashes of images that this model would not take.
    """
    author = binding.author
    bound_from = prompt.bound_from if binding.quirks.signs_thinking else 0
    for index, message in enumerate(prompt.messages[start:], start):
        if isinstance(message, UserMessage):
            yield UserMessage(_content(message.content, binding, refused) or (Text("(empty message)"),))
        elif isinstance(message, ToolResult):
            content = _content(message.content, binding, refused) or (Text("(no output)"),)
            yield ToolResult(ids.sent[message.call_id], content, message.failed)
        elif parts := _parts(message, ids, own=index >= bound_from and message.author == author):
            yield AssistantMessage(parts, message.author)


def suspect_images(binding: Binding, prompt: Prompt, refused: Container[int]) -> set[int]:
    """The hashes of the images that a refusal may be about: the latest ones, as this model accepted those before."""
    suspects: set[int] = set()
    for message in reversed(prompt.messages):
        if not isinstance(message, AssistantMessage):
            suspects |= {hash(part) for part in _content(message.content, binding, refused) if isinstance(part, Image)}
        elif suspects and message.author == binding.author:
            break
    return suspects


class CallIds:
    """The id under which each tool call of one conversation is sent."""

    def __init__(self) -> None:
        self.sent: dict[str, str] = {}
        self._taken = {""}

    def assign(self, call_id: str, preferred: str) -> str:
        """The provider's own id if it is new; else nine letters and digits, which every provider takes."""
        while preferred in self._taken:
            preferred = f"c{zlib.crc32((preferred + call_id).encode()):08x}"
        self._taken.add(preferred)
        self.sent[call_id] = preferred
        return preferred


def _parts(message: AssistantMessage, ids: CallIds, own: bool) -> tuple[Part, ...]:
    """Thinking and native data go back only to their author. An answer with only thinking is left out."""
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolCall):
            name = _NOT_IN_A_NAME.sub("_", part.name)[:64] or "unnamed"  # A model may invent any name.
            wire_id = ids.assign(part.id, part.wire_id if own else "")
            parts.append(ToolCall(part.id, name, part.arguments, wire_id, part.native if own else None))
        elif own and part.native is not None:
            parts.append(part)
        elif isinstance(part, Text) and part.text.strip():
            parts.append(Text(part.text))
    return () if all(isinstance(part, Thinking) for part in parts) else tuple(parts)


def _content(content: tuple[Content, ...], binding: Binding, refused: Container[int]) -> tuple[Content, ...]:
    return tuple(
        _image(part, binding, refused) if isinstance(part, Image) else part
        for part in content
        if isinstance(part, Image) or part.text.strip()
    )


def _image(image: Image, binding: Binding, refused: Container[int]) -> Content:
    """The image, a smaller copy or a line in its place. One that is refused would fail every later request too."""
    if not binding.sees_images:
        return Text("[image omitted: this model cannot see images]")
    if image.media_type not in _IMAGE_TYPES or (image.media_type, binding.endpoint.wire) == ("image/gif", "gemini"):
        return Text("[image omitted: this model cannot read its format]")
    if largest := binding.quirks.largest_image:
        from acp_adapter.providers.shrink import within_limits

        image = within_limits(image, largest)
    return Text("[image omitted: the provider refused it]") if refused and hash(image) in refused else image
