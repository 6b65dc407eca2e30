"""Anthropic Messages. Thinking is bound to the model, the system prompt, the tools and the messages before it."""

import re
from base64 import b64decode
from contextlib import suppress
from io import BytesIO

from tests.harness.replies import each_delta, halves
from tests.harness.wires.checks import check_call, conform, require, signature, subschemas

PATH = r"/messages(\?|$)"


def turns(body):
    yield from _blocks("system", body.get("system", []))
    for message in body["messages"]:
        yield from _blocks(message["role"], message["content"])


def _blocks(kind, content):
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block["type"]:
            case "text":
                yield kind, block["text"]
            case "image":
                yield "image", block["source"]["data"]
            case "thinking":
                yield "thinking", block["thinking"]
            case "tool_use":
                yield "call", block["name"]
            case "tool_result":
                yield from _blocks("result", block["content"])


def tools(body):
    return [(tool["name"], tool["description"], tool["input_schema"]) for tool in body.get("tools", ())]


def unmarked(value):
    """Without its cache marks, which move from one request to the next."""
    if isinstance(value, dict):
        return {name: unmarked(item) for name, item in value.items() if name != "cache_control"}
    return [unmarked(item) for item in value] if isinstance(value, list) else value


def _signature(body, earlier, thinking):
    prefix = unmarked([body.get("system"), body.get("tools"), body["messages"][:earlier]])
    return signature(body["model"], prefix, thinking)


def check(request, issued, dialect):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    body = request.body
    conform(body, MessageCreateParamsStreaming)
    require(request.headers.get("anthropic-version") == "2023-06-01", "anthropic-version is required")
    require(request.raw.count(b'"cache_control":') <= 4, "at most 4 blocks may have cache_control")
    if budget := body.get("thinking", {}).get("budget_tokens"):
        require(1024 <= budget < body["max_tokens"], "budget_tokens must be at least 1024 and less than max_tokens")
    for image in request.images:
        _check_image(image, many=len(request.images) > 20)
    for index, (_, _, schema) in enumerate(tools(body)):
        names = (name for part in subschemas(schema) for name in part.get("properties", ()))
        require(
            all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in names),
            f"tools.{index}.custom.input_schema.properties: Property keys should match pattern",
        )
        require(schema.get("type") == "object", "input_schema.type must be object")
        require(
            not {"oneOf", "anyOf", "allOf"} & set(schema), "input_schema has oneOf, allOf or anyOf at the top level"
        )
    require(body["messages"][0]["role"] == body["messages"][-1]["role"] == "user", "the user must open and close")
    open_calls, seen = set(), set()
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        require(blocks, f"messages.{index} is empty")
        answered = {block.get("tool_use_id") for block in blocks[: len(open_calls)]}
        results = sum(block["type"] == "tool_result" for block in blocks)
        require(answered == open_calls and results == len(open_calls), f"messages.{index}: results do not match calls")
        open_calls = {block["id"] for block in blocks if block["type"] == "tool_use"}
        for block in blocks:
            _check_block(block, body, index, seen)


def _check_image(base64, many):
    import PIL.Image

    require(len(base64) <= 5 << 20, "image exceeds 5 MB maximum")
    with suppress(OSError):  # Most tests send only the first bytes of an image.
        longest = max(PIL.Image.open(BytesIO(b64decode(base64))).size)
        require(longest <= (2000 if many else 8000), "At least one of the image dimensions exceed max allowed size")


def _check_block(block, body, index, seen):
    match block["type"]:
        case "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        case "thinking":
            valid = block["signature"] == _signature(body, index, block["thinking"])
            require(valid, f"messages.{index}: Invalid `signature` in `thinking` block")
        case "tool_use":
            require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), f"bad tool_use id {block['id']!r}")
            check_call(block["id"], block["name"], block["input"], seen)
        case "tool_result" if block.get("is_error") and isinstance(block["content"], list):
            require(all(part["type"] == "text" for part in block["content"]), "an error result holds only text")


def stream(answer, usage, request, issued):
    blocks = []
    if answer.thinking is not None:
        signed = _signature(request.body, None, answer.thinking)
        deltas = [
            {"type": "thinking_delta", "thinking": answer.thinking},
            {"type": "signature_delta", "signature": signed},
        ]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if answer.deltas:
        blocks.append(
            ({"type": "text", "text": ""}, each_delta(answer, lambda text: {"type": "text_delta", "text": text}))
        )
    for index, (name, arguments) in enumerate(answer.calls):
        start = {"type": "tool_use", "id": f"toolu_{request.number}_{index}", "name": name, "input": {}}
        blocks.append((start, [{"type": "input_json_delta", "partial_json": half} for half in halves(arguments)]))
    counts = {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cached_input,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": 1,
    }
    body = [
        {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": counts}},
        {"type": "ping"},
    ]
    for index, (start, deltas) in enumerate(blocks):
        body.append({"type": "content_block_start", "index": index, "content_block": start})
        event = {"type": "content_block_delta", "index": index}
        body += (event | {"delta": delta} if isinstance(delta, dict) else delta for delta in deltas)
        body.append({"type": "content_block_stop", "index": index})
    stop = "tool_use" if answer.calls and answer.stop == "end_turn" else answer.stop
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": usage.output}}
    return body, [end, {"type": "message_stop"}]
