"""Writes and reads OpenAI's Responses format. The server stores nothing, so reasoning is replayed, encrypted."""

from typing import Any

from acp_adapter.jsontext import Json, dumps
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
    ToolSpec,
    text_of,
)
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.decoder import Decoder, PartBuilder, usage_within
from acp_adapter.providers.errors import StreamedError, gave_up
from acp_adapter.providers.wires import Codec, data_url

_KINDS: dict[str, type[Part]] = {"message": Text, "reasoning": Thinking, "function_call": ToolCall}
_SMALLEST_LIMIT = 16


def _request(binding: Binding, prompt: Prompt, turns: list[Any]) -> Json:
    body: Json = {"model": binding.model, "stream": True, "store": False}
    if binding.effort == "off":
        body["reasoning"] = {"effort": "none"}
    elif binding.effort:
        body["reasoning"] = {"effort": binding.effort} | ({"summary": "auto"} if binding.quirks.summaries else {})
        body["include"] = ["reasoning.encrypted_content"]
    if binding.max_output:
        body["max_output_tokens"] = max(binding.max_output, _SMALLEST_LIMIT)
    if binding.quirks.cache_key and prompt.cache_key:
        body["prompt_cache_key"] = prompt.cache_key
    if prompt.tools:
        body["tools"] = [_tool(tool) for tool in prompt.tools]
    if prompt.system:
        body["instructions"] = prompt.system
    body["input"] = turns
    return body


def _tool(tool: ToolSpec) -> Json:
    # Left to itself, the server makes every optional field required.
    described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **described, "strict": False}


def _turns(binding: Binding, history: list[Message]) -> list[Json]:
    return [item for message in history for item in _items(message)]


def _items(message: Message) -> list[Json]:
    if isinstance(message, AssistantMessage):
        parts = list(message.parts)
        while isinstance(parts[-1], Thinking):  # Reasoning is refused without the item that it led to.
            parts.pop()
        return [_part(part) for part in parts]
    if isinstance(message, ToolResult):
        return [{"type": "function_call_output", "call_id": message.call_id, "output": _content(message.content)}]
    return [{"role": "user", "content": _content(message.content)}]


def _content(content: tuple[Content, ...]) -> str | list[Json]:
    if all(isinstance(part, Text) for part in content):
        return text_of(content)
    return [
        {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        if isinstance(part, Image)
        else {"type": "input_text", "text": part.text}
        for part in content
    ]


def _part(part: Part) -> Json:
    native = part.native or {}
    if isinstance(part, Thinking):
        return native
    if isinstance(part, ToolCall):
        call = {"call_id": part.wire_id, "name": part.name, "arguments": dumps(part.arguments).decode()}
        return {"type": "function_call", **native, **call, "status": "completed"}  # Some servers require a status.
    if "id" not in native:
        return {"type": "message", "role": "assistant", **native, "content": part.text}
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return {"type": "message", "role": "assistant", **native, "status": "completed", "content": content}


class ResponsesDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int | str, PartBuilder] = {}  # Servers name an item by its position, its id or both.
        self._done: set[PartBuilder] = set()
        self._refused = False

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.write(self._builder(event, Text), event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.write(self._builder(event, Thinking), event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self.write(self._builder(event, Thinking), "\n\n")
            case "response.function_call_arguments.delta":
                self._builder(event, ToolCall).add_arguments(event["delta"])
            case "response.function_call_arguments.done" if event.get("arguments"):
                self._builder(event, ToolCall).set_arguments(event["arguments"])
            case "response.output_item.added" if kind := _KINDS.get(event["item"]["type"]):
                self._name(self._register(event, self.open(kind)), event["item"])
            case "response.output_item.done" if kind := _KINDS.get(event["item"]["type"]):
                self._complete(self._builder(event, kind), event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" | "response.done":
                self._finish(event["response"], event["type"].removeprefix("response."))
            case None if "output" in event:  # The server did not stream.
                self._finish(event, "completed")
            case other if other == "error" or event.get("error"):
                raise StreamedError(event.get("error") or event)

    def _builder(self, event: Json, kind: type[Part]) -> PartBuilder:
        for key in _keys(event):
            if (builder := self._items.get(key)) and builder.kind is kind:
                return builder
        last = next((builder for builder in reversed(self.parts) if builder.kind is kind), None)
        unclaimed = last and last not in self._done and (kind is not ToolCall or not _keys(event))
        return self._register(event, last if last and unclaimed else self.open(kind))

    def _register(self, event: Json, builder: PartBuilder) -> PartBuilder:
        self._items |= dict.fromkeys(_keys(event), builder)
        return builder

    def _name(self, builder: PartBuilder, item: Json) -> None:
        builder.name, builder.wire_id = item.get("name") or builder.name, item.get("call_id") or builder.wire_id

    def _complete(self, builder: PartBuilder, item: Json) -> None:
        """The finished item overrides what was streamed."""
        self._done.add(builder)
        self._name(builder, item)
        if builder.kind is Thinking:
            kept = {name: item[name] for name in ("id", "content", "encrypted_content") if item.get(name)}
            replayable = "encrypted_content" in kept or "content" in kept
            builder.native = {"type": "reasoning", "summary": item.get("summary") or [], **kept} if replayable else None
        else:
            builder.native = {name: item[name] for name in ("id", "phase") if item.get(name)} or None
        if builder.kind is ToolCall and item.get("arguments"):
            builder.set_arguments(item["arguments"])
        content = item.get("summary") or item.get("content") or ()
        self._refused |= any(part.get("refusal") for part in content)
        texts = (part.get("text") or part.get("refusal") or "" for part in content)
        whole, shown = ("" if builder.kind is Text else "\n\n").join(texts), builder.text
        if whole.startswith(shown):
            self.write(builder, whole[len(shown) :])

    def _finish(self, response: Json, status: str) -> None:
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            cached, written = details.get("cached_tokens"), details.get("cache_write_tokens")
            self.usage = usage_within(usage.get("input_tokens"), cached, written, usage.get("output_tokens"))
        status = response.get("status") or status
        if response.get("error") or status in ("failed", "cancelled", "in_progress", "queued"):
            raise StreamedError(response.get("error") or str(gave_up(status)))
        self._take_output(response.get("output") or [])
        reason = (response.get("incomplete_details") or {}).get("reason")
        if status == "incomplete" and reason not in ("content_filter", "max_output_tokens", "max_tokens", None):
            raise gave_up(reason)
        refused = self._refused or reason == "content_filter"
        self.stop = "refusal" if refused else "max_tokens" if status == "incomplete" else "end_turn"
        self.closed = True

    def _take_output(self, output: list[Json]) -> None:
        """Some servers send an item, or its encrypted reasoning, only here."""
        for name, kind in _KINDS.items():
            streamed = (builder for builder in list(self.parts) if builder.kind is kind)
            for item in (item for item in output if item["type"] == name):
                builder = next(streamed, None) or self.open(kind)
                if builder not in self._done or builder.native is None:
                    self._complete(builder, item)
        # An item's id is refused without the reasoning that came before it.
        if any(builder.kind is Thinking and builder.native is None for builder in self.parts):
            for builder in self.parts:
                phase = (builder.native or {}).get("phase")
                builder.native = {"phase": phase} if phase else None


def _keys(event: Json) -> list[int | str]:
    item = event.get("item") or {}
    keys = (event.get("item_id"), item.get("id"), item.get("call_id"), event.get("output_index"))
    return [key for key in keys if key is not None]


CODEC = Codec(turns=_turns, request=_request, decoder=ResponsesDecoder, path="/responses")
