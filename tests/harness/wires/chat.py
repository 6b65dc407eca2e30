"""OpenAI chat completions, and the dialects of other vendors."""

import re

from tests.harness.replies import each_delta, fail, halves
from tests.harness.wires.checks import check_call, check_openai_schemas, conform, require, subschemas

PATH = r"/chat/completions(\?|$)"
# What each vendor takes beyond OpenAI's own parameters, in a request or a message.
DIALECTS = {
    "openai": set(),
    "deepseek": {"thinking", "reasoning_content"},
    "moonshot": {"thinking", "reasoning_content"},
    "openrouter": {"reasoning", "reasoning_details", "cache_control"},
    "mistral": set(),
    "groq": {"reasoning"},
    "xai": {"reasoning_content"},
    "zai": {"thinking", "reasoning_content"},
    "minimax": set(),
    "qwen": {"reasoning_content"},
    "cerebras": {"reasoning"},
    "together": {"reasoning"},
    "fireworks": {"reasoning_content"},
    "kimi-coding": {"thinking", "reasoning_content"},
    "ollama": {"reasoning"},
    "lmstudio": {"reasoning", "reasoning_content"},
    "llamacpp": {"chat_template_kwargs", "reasoning_content"},
    "vllm": {"chat_template_kwargs", "reasoning", "reasoning_content"},
}
THINKING_WITH_TOOLS = (
    "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
_STOPS = {"max_tokens": "length", "refusal": "content_filter"}


def turns(body):
    for message in body["messages"]:
        if thought := message.get("reasoning_content") or message.get("reasoning"):
            yield "thinking", thought
        kind, content = "result" if message["role"] == "tool" else message["role"], message.get("content") or []
        for part in [{"text": content}] if isinstance(content, str) else content:
            yield (kind, part["text"]) if "text" in part else ("image", part["image_url"]["url"].partition(",")[2])
        for call in message.get("tool_calls", ()):
            yield "call", call["function"]["name"]


def tools(body):
    functions = (tool["function"] for tool in body.get("tools", ()))
    return [(function["name"], function["description"], function["parameters"]) for function in functions]


def check(request, issued, dialect):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    body, extra = request.body, DIALECTS[dialect] if dialect else set().union(*DIALECTS.values())

    def standard(fields):
        return {name: value for name, value in fields.items() if name not in extra}

    conform(standard(body) | {"messages": list(map(standard, body["messages"]))}, CompletionCreateParamsStreaming)
    require(body.get("tools") != [], "tools is empty")
    if re.match(r"o\d|gpt-[5-9]", request.model):
        require("max_tokens" not in body and "temperature" not in body, "a reasoning model refuses this parameter")
        check_openai_schemas(tools(body))
    if body.get("tools") and re.match(r"gpt-(5\.[4-9]|[6-9])(?!.*chat)", request.model):
        by_default = "none" if request.model.startswith("gpt-5.4") else "medium"
        require(body.get("reasoning_effort", by_default) == "none", THINKING_WITH_TOOLS)
    if re.match(r"gpt-6(\.\d+-sol|-astra)", request.model):
        require(body.get("reasoning_effort") != "none", "'reasoning_effort' does not support 'none' with this model")
    _check_order(body["messages"])
    _check_dialect(body, dialect)


def _check_order(messages):
    open_calls, seen = set(), set()
    for message in messages:
        if message["role"] == "tool":
            require(message["tool_call_id"] in open_calls, "a tool message answers no call")
            open_calls.remove(message["tool_call_id"])
            continue
        require(not open_calls, f"tool calls {open_calls} were not answered")
        require(message.get("content") or message.get("tool_calls"), f"a {message['role']} message is empty")
        for call in message.get("tool_calls", ()):
            check_call(call["id"], call["function"]["name"], call["function"]["arguments"], seen)
            open_calls.add(call["id"])
    require(not open_calls, f"tool calls {open_calls} were not answered")
    require(messages[-1]["role"] in ("user", "tool"), "the last message is not the user's or a tool's")


def _check_dialect(body, dialect):
    messages = body["messages"]
    calling = [message for message in messages if message.get("tool_calls")]
    if body.get("thinking") == {"type": "enabled"} or (dialect == "moonshot" and "reasoning_effort" in body):
        require(all(message.get("reasoning_content") for message in calling), "reasoning_content is missing")
    if dialect == "moonshot":
        require(not {"thinking", "reasoning_effort"} <= set(body), "cannot specify both thinking and reasoning_effort")
        require(all(message.get("content") != "" for message in calling), "text content is empty")
        for part in (part for _, _, schema in tools(body) for part in subschemas(schema)):
            flavour = "tools.function.parameters is not a valid moonshot flavored json schema"
            require(len(part.keys() & {"type", "anyOf", "$ref"}) == 1, f"{flavour}: {part} needs exactly one type")
            require("$ref" not in part or len(part) == 1, f"{flavour}: {part} has keywords beside $ref")
    if dialect == "mistral":
        ids = (call["id"] for message in calling for call in message["tool_calls"])
        require(all(re.fullmatch("[A-Za-z0-9]{9}", call_id) for call_id in ids), "an id is not nine letters or digits")
        require("tool user" not in " ".join(message["role"] for message in messages), "role user follows role tool")
        require("stream_options" not in body, "unknown parameter stream_options")


def account_refusal(request, tokens_per_minute, affordable_tokens):
    """Groq's and OpenRouter's answers to a request whose output limit is more than the account allows."""
    limit = request.body.get("max_tokens") or request.body.get("max_completion_tokens")
    if tokens_per_minute and (requested := len(request.raw) // 4 + (limit or 0)) > tokens_per_minute:
        said = f"on tokens per minute (TPM): Limit {tokens_per_minute}, Requested {requested}"
        return fail(413, f"Request too large for model `{request.model}` {said}", code="rate_limit_exceeded")
    if affordable_tokens and (reserved := limit or 128_000) > affordable_tokens:
        said = f"You requested up to {reserved} tokens, but can only afford {affordable_tokens}."
        return fail(402, f"This request requires more credits, or fewer max_tokens. {said}", code=402)
    return None


def chunk(finish=None, **delta):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def stream(answer, usage, request, issued):
    body = [chunk(role="assistant", content="")]
    if answer.thinking:
        body.append(chunk(reasoning_content=answer.thinking))
    body += each_delta(answer, lambda text: chunk(content=text))
    for index, (name, arguments) in enumerate(answer.calls):
        start = {"index": index, "id": f"{request.number:06}{index:03}", "type": "function", "function": {"name": name}}
        pieces = [{"index": index, "function": {"arguments": half}} for half in halves(arguments)]
        body += (chunk(tool_calls=[piece]) for piece in (start, *pieces))
    counts = {
        "prompt_tokens": usage.sent,
        "completion_tokens": usage.output,
        "total_tokens": usage.total,
        "prompt_tokens_details": {"cached_tokens": usage.cached_input, "cache_write_tokens": usage.cache_write},
    }
    finish = _STOPS.get(answer.stop, "tool_calls" if answer.calls else "stop")
    return body, [chunk(finish), {"choices": [], "usage": counts}, "[DONE]"]
