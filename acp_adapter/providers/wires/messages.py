"""Writes and reads Anthropic's Messages format."""

from typing import Any

from acp_adapter.jsontext import Json
from acp_adapter.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Part,
    Prompt,
    Stop,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    text_of,
)
from acp_adapter.providers.binding import DEFAULT_OUTPUT, Binding
from acp_adapter.providers.decoder import Decoder, PartBuilder
from acp_adapter.providers.errors import StreamedError, gave_up
from acp_adapter.providers.wires import Codec, thinking_budget

_MARK = {"cache_control": {"type": "ephemeral"}}
_SMALLEST_BUDGET = 1024
_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


def _request(binding: Binding, prompt: Prompt, turns: list[Any]) -> Json:
    limit = binding.max_output or min(DEFAULT_OUTPUT, binding.window // 4)
    # Vertex AI takes the model in the path, and the version in the body.
    head = {"anthropic_version": "vertex-2023-10-16"} if binding.endpoint.is_vertex else {"model": binding.model}
    body: Json = {**head, "stream": True, "max_tokens": limit, **_effort(binding, limit)}
    if prompt.tools:
        body["tools"] = [_tool(tool) for tool in prompt.tools]
    if prompt.system:  # Its cache mark covers the tools too, which is all that a swarm's members share.
        body["system"] = [{"type": "text", "text": prompt.system, **_MARK}]
    body["messages"] = turns
    # The last mark writes the cache. The one before reads it, however many blocks the latest step added.
    for turn in [turn for turn in turns[-3:] if turn["role"] == "user"]:
        turn["content"][-1] |= _MARK
    return body


def _effort(binding: Binding, limit: int) -> Json:
    if binding.effort is None:
        return {}
    if binding.effort == "off":
        return {"thinking": {"type": "disabled"}}
    if binding.quirks.effort == "budget":
        budget = min(thinking_budget(binding.effort), limit // 2)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= _SMALLEST_BUDGET else {}
    return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": binding.effort}}


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def _turns(binding: Binding, history: list[Message]) -> list[Json]:
    turns: list[Json] = []
    for message in history:
        if isinstance(message, AssistantMessage):
            role, blocks = "assistant", [_part(part) for part in message.parts]
        else:
            role, blocks = "user", [_result(message)] if isinstance(message, ToolResult) else _content(message.content)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _content(content: tuple[Content, ...]) -> list[Json]:
    return [
        {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.base64}}
        if isinstance(part, Image)
        else {"type": "text", "text": part.text}
        for part in content
    ]


def _result(result: ToolResult) -> Json:
    seen = any(isinstance(part, Image) for part in result.content)
    content = _content(result.content) if seen else text_of(result.content)
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    return block | {"is_error": True} if result.failed and not seen else block  # An error may hold only text.


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.wire_id, "name": part.name, "input": part.arguments}
    native = part.native or {}
    if "data" in native:
        return {"type": "redacted_thinking", **native}
    return {"type": "thinking", "thinking": part.text, **native}


class MessagesDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int | None, PartBuilder] = {}
        self._input_at_start: set[PartBuilder] = set()
        self._counts: dict[str, int] = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event.get("index"), event["delta"])
            case "content_block_start":
                self._start(event.get("index"), event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self._finish(event["delta"].get("stop_reason"))
                if self.stop == "refusal":
                    self._show_refusal(event["delta"].get("stop_details") or {})
            case "message_stop":
                self.closed, self.lacks_stop_reason = True, self.stop is None
                self.stop = self.stop or "end_turn"
            case "message":  # The server did not stream.
                for index, block in enumerate(event["content"]):
                    self._start(index, block)
                self.feed({"type": "message_delta", "delta": event, "usage": event.get("usage")})
            case _ if event.get("error"):
                raise StreamedError(event["error"])

    def _start(self, index: int | None, block: Json) -> None:
        match block["type"]:
            case "text":
                builder = self.open(Text)
                self.write(builder, block.get("text") or "")
            case "thinking":
                builder = self.open(Thinking, {"signature": block["signature"]} if block.get("signature") else None)
                self.write(builder, block.get("thinking") or "")
            case "redacted_thinking":
                builder = self.open(Thinking, {"data": block["data"]})
            case "tool_use":
                builder = self.open(ToolCall)
                builder.name, builder.wire_id = block["name"], block.get("id") or ""
                builder.add_arguments(block.get("input"))
                self._input_at_start.add(builder)
            case _:
                builder = PartBuilder(Text)  # We did not ask for this kind of block, and do not keep it.
        self._blocks[index] = builder

    def _delta(self, index: int | None, delta: Json) -> None:
        match delta.get("type"):
            case "text_delta":
                self.write(self._block(index, Text), delta["text"])
            case "thinking_delta":
                self.write(self._block(index, Thinking), delta["thinking"])
            case "signature_delta" if delta["signature"]:
                builder = self._block(index, Thinking)
                builder.native = {"signature": (builder.native or {}).get("signature", "") + delta["signature"]}
            case "input_json_delta" if delta["partial_json"]:
                builder = self._blocks[index]
                if builder in self._input_at_start:  # What is streamed replaces it.
                    self._input_at_start.remove(builder)
                    builder.pieces.clear()
                builder.add_arguments(delta["partial_json"])

    def _block(self, index: int | None, kind: type[Part]) -> PartBuilder:
        """Gateways leave out a block's start, or put thinking and text in one block."""
        builder = self._blocks.get(index)
        return builder if builder and builder.kind is kind else self.continued(kind)

    def _count(self, usage: Json | None) -> None:
        """Counts are totals so far, and a later event may leave some out."""
        if usage:
            self._counts |= {name: int(usage[name]) for name in _COUNTS if usage.get(name)}
            self.usage = Usage(*(self._counts.get(name, 0) for name in _COUNTS))

    def _finish(self, reason: str | None) -> None:
        if reason in ("pause_turn", "schema_enforcement_failed", "error"):
            raise gave_up(reason)
        if reason:
            self.stop = _STOPS.get(reason, "end_turn")
            # Claude may end a turn with nothing to add to its last tool call, and would do so again if asked again.
            self.may_be_empty = reason == "end_turn"

    def _show_refusal(self, details: Json) -> None:
        if why := ": ".join(filter(None, (details.get("category"), details.get("explanation")))):
            gap = "\n\n" if self.parts else ""
            self.write(self.open(Text), f"{gap}Refused ({why})")


CODEC = Codec(
    turns=_turns,
    request=_request,
    decoder=MessagesDecoder,
    path="/messages",
    vertex_path="/models/{model}:streamRawPredict",
    models_path="/models?limit=1000",
    version="/v1",
    key_header="x-api-key",
    headers={"anthropic-version": "2023-06-01"},
)
