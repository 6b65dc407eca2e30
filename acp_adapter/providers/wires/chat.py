"""Writes requests for OpenAI chat completions. They hold few parameters, as strict servers refuse unknown ones."""

from itertools import groupby
from typing import Any

from acp_adapter.jsontext import Json, dumps
from acp_adapter.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Prompt,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
    text_of,
)
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.wires import IMAGE_ONLY_RESULT, IMAGES_HEADING, UNSIGNED_CALL, Codec, data_url
from acp_adapter.providers.wires.chat_decoder import ChatDecoder


def _request(binding: Binding, prompt: Prompt, turns: list[Any]) -> Json:
    quirks = binding.quirks
    body: Json = {"model": binding.model, "stream": True, **_effort(binding)}
    if quirks.usage_option:
        body["stream_options"] = {"include_usage": True}
    if binding.max_output:
        body[quirks.output_limit] = binding.max_output
    if quirks.cache_key and prompt.cache_key:
        body["prompt_cache_key"] = prompt.cache_key
    if quirks.cache_mark:
        body["cache_control"] = {"type": "ephemeral"}
    if prompt.tools:
        body["tools"] = [_tool(tool) for tool in prompt.tools]
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    body["messages"] = system + turns
    return body


def _effort(binding: Binding) -> Json:
    if binding.effort is None:
        return {}
    thinks = binding.effort != "off"
    level = binding.effort if thinks else "none"
    match binding.quirks.effort:
        case "switch_and_level" if thinks:
            return {"thinking": {"type": "enabled"}, "reasoning_effort": level}
        case "switch" | "switch_and_level":
            return {"thinking": {"type": "enabled" if thinks else "disabled"}}
        case "nested":
            return {"reasoning": {"effort": level}}
        case "template":
            return {"chat_template_kwargs": {"enable_thinking": thinks}}
    return {"reasoning_effort": level}


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _turns(binding: Binding, history: list[Message]) -> list[Json]:
    sent: list[Json] = []

    def user(content: tuple[Content, ...]) -> None:
        if binding.quirks.alternates and sent and sent[-1]["role"] != "assistant":
            sent.append({"role": "assistant", "content": "Noted."})
        sent.append({"role": "user", "content": _content(content)})

    for _, run in groupby(history, type):
        images: list[Content] = []
        for message in run:
            if isinstance(message, AssistantMessage):
                sent.append(_assistant(message, binding))
            elif isinstance(message, ToolResult):
                text = text_of(message.content) or IMAGE_ONLY_RESULT
                sent.append({"role": "tool", "tool_call_id": message.call_id, "content": text})
                images += [part for part in message.content if isinstance(part, Image)]
            else:
                user(message.content)
        if images:  # A tool message holds only text, and nothing may come between the results of one answer.
            user((Text(IMAGES_HEADING), *images))
    return sent


def _content(content: tuple[Content, ...]) -> str | list[Json]:
    if all(isinstance(part, Text) for part in content):
        return text_of(content)
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in content
    ]


def _assistant(message: AssistantMessage, binding: Binding) -> Json:
    sent: Json = {"role": "assistant", "content": message.text}
    if binding.quirks.omits_empty_text and not sent["content"].strip():
        del sent["content"]
    if calls := message.calls:
        sent["tool_calls"] = [_call(call) for call in calls]
        if binding.quirks.signs_calls:
            sent["tool_calls"][0].setdefault("extra_content", {"google": {"thought_signature": UNSIGNED_CALL}})
    if binding.quirks.needs_reasoning and binding.effort != "off":
        sent["reasoning_content"] = " "  # For another model's answer. An empty string would count as missing.
    for part in message.parts:
        if isinstance(part, Thinking) and part.native:
            sent |= _reasoning(part.text, part.native, message.text)
    return sent


def _reasoning(thought: str, native: Json, text: str) -> Json:
    """Reasoning goes back the way that it came."""
    if "details" in native:
        return {"reasoning_details": native["details"]}
    match native["field"]:
        case "<think>":
            return {"content": f"<think>{thought}</think>{text}"}
        case "content":
            chunk = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
            chunk |= {"signature": native["signature"]} if "signature" in native else {}
            return {"content": [chunk, {"type": "text", "text": text}] if text else [chunk]}
    return {native["field"]: thought}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
    return {"id": call.wire_id, "type": "function", "function": function, **(call.native or {})}


CODEC = Codec(turns=_turns, request=_request, decoder=ChatDecoder, path="/chat/completions")
