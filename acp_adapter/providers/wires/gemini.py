"""Writes and reads Gemini's generateContent format."""

from typing import Any

from acp_adapter.jsontext import Json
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
from acp_adapter.providers.decoder import Decoder, usage_within
from acp_adapter.providers.errors import StreamedError, gave_up
from acp_adapter.providers.wires import IMAGE_ONLY_RESULT, IMAGES_HEADING, UNSIGNED_CALL, Codec, thinking_budget

_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION")


def _request(binding: Binding, prompt: Prompt, turns: list[Any]) -> Json:
    config: Json = {"thinkingConfig": _thinking(binding, binding.effort)} if binding.effort else {}
    if binding.max_output:
        config["maxOutputTokens"] = binding.max_output
    body: Json = {"generationConfig": config} if config else {}
    if prompt.tools:
        body["tools"] = [{"functionDeclarations": [_tool(tool) for tool in prompt.tools]}]
    if prompt.system:
        body["systemInstruction"] = {"parts": [{"text": prompt.system}]}
    body["contents"] = turns
    return body


def _thinking(binding: Binding, effort: str) -> Json:
    if binding.quirks.effort == "budget":
        return {"thinkingBudget": thinking_budget(effort), "includeThoughts": effort != "off"}
    return {"thinkingLevel": "MINIMAL" if effort == "off" else effort.upper(), "includeThoughts": effort != "off"}


def _tool(tool: ToolSpec) -> Json:
    # `parameters` takes only a subset of OpenAPI, which the schemas of MCP tools rarely keep to.
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}


def _turns(binding: Binding, history: list[Message]) -> list[Json]:
    contents: list[Json] = []
    names: dict[str, str] = {}
    images: list[Json] = []
    for message in history:
        if isinstance(message, AssistantMessage):
            names = {call.wire_id: call.name for call in message.calls}
            parts = [_part(part) for part in message.parts]
            if binding.quirks.signs_calls and names:
                next(part for part in parts if "functionCall" in part).setdefault("thoughtSignature", UNSIGNED_CALL)
            if contents and contents[-1]["role"] == "model":  # A call may follow only a turn of the user's.
                parts = contents.pop()["parts"] + parts
            contents.append({"role": "model", "parts": parts})
        elif isinstance(message, ToolResult):  # One turn answers all the calls, and holds nothing else.
            if contents[-1]["role"] == "model":
                contents.append({"role": "user", "parts": []})
            contents[-1]["parts"].append(_result(message, names.pop(message.call_id)))
            images += [_content(part) for part in message.content if isinstance(part, Image)]
            if images and not names:
                contents.append({"role": "user", "parts": [{"text": IMAGES_HEADING}, *images]})
                images = []
        else:
            contents.append({"role": "user", "parts": [_content(part) for part in message.content]})
    return _without_call_ids(contents) if binding.endpoint.is_vertex else contents


def _without_call_ids(contents: list[Json]) -> list[Json]:
    """Vertex AI refuses the ids, so results must stand in the order of their calls."""
    order: list[str] = []
    for content in contents:
        parts = content["parts"]
        if content["role"] == "model":
            order = [part["functionCall"].pop("id") for part in parts if "functionCall" in part]
        elif "functionResponse" in parts[0]:
            by_id = {part["functionResponse"].pop("id"): part for part in parts}
            content["parts"] = [by_id[call_id] for call_id in order if call_id in by_id]
    return contents


def _content(part: Content) -> Json:
    if isinstance(part, Image):
        return {"inlineData": {"mimeType": part.media_type, "data": part.base64}}
    return {"text": part.text}


def _result(result: ToolResult, name: str) -> Json:
    response = {"error" if result.failed else "output": text_of(result.content) or IMAGE_ONLY_RESULT}
    return {"functionResponse": {"id": result.call_id, "name": name, "response": response}}


def _part(part: Part) -> Json:
    if isinstance(part, ToolCall):
        sent: Json = {"functionCall": {"id": part.wire_id, "name": part.name, "args": part.arguments}}
    else:
        sent = {"text": part.text, "thought": True} if isinstance(part, Thinking) else {"text": part.text}
    return sent | (part.native or {})


class GeminiDecoder(Decoder):
    def feed(self, event: Json) -> None:
        if usage := event.get("usageMetadata"):
            self._count(usage)
        if candidates := event.get("candidates"):
            for part in (candidates[0].get("content") or {}).get("parts") or ():
                self._add(part)
            if reason := candidates[0].get("finishReason"):
                self._finish(reason)
        elif event.get("error"):
            raise StreamedError(event["error"])
        elif (event.get("promptFeedback") or {}).get("blockReason"):
            self.stop = "refusal"

    def _add(self, part: Json) -> None:
        signature = part.get("thoughtSignature")
        if call := part.get("functionCall"):
            builder = self.open(ToolCall)
            builder.name, builder.wire_id = call["name"], call.get("id") or ""
            builder.add_arguments(call.get("args"))
        elif part.get("text") or signature:
            kind = Thinking if part.get("thought") else Text
            builder = self.continued(kind)
            if signature and builder.native:  # A part has one signature.
                builder = self.open(kind)
            self.write(builder, part.get("text") or "")
        if signature:
            builder.native = {"thoughtSignature": signature}

    def _finish(self, reason: str) -> None:
        if reason.removeprefix("IMAGE_") in _REFUSALS:
            self.stop = "refusal"
        elif reason in ("STOP", "MAX_TOKENS", "CONTINUATION"):
            self.stop = "end_turn" if reason == "STOP" else "max_tokens"
        elif reason != "FINISH_REASON_UNSPECIFIED":  # One example is MALFORMED_FUNCTION_CALL.
            raise gave_up(reason)

    def _count(self, usage: Json) -> None:
        if prompt := usage.get("promptTokenCount"):
            output = (usage.get("candidatesTokenCount") or 0) + (usage.get("thoughtsTokenCount") or 0)
            self.usage = usage_within(prompt, usage.get("cachedContentTokenCount"), 0, output)


CODEC = Codec(
    turns=_turns,
    request=_request,
    decoder=GeminiDecoder,
    path="/models/{model}:streamGenerateContent?alt=sse",
    models_path="/models?pageSize=1000",
    version="/v1beta",
    key_header="x-goog-api-key",
)
