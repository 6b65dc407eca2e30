"""OpenAI chat completions: the answer, as the many servers that imitate the format send it."""

from typing import Any

from acp_adapter.jsontext import Json
from acp_adapter.messages import AssistantMessage, Author, Stop, Text, Thinking, Usage
from acp_adapter.providers.diagnosis import StreamedError
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.reply import PartBuilder, Reply, usage_within
from acp_adapter.providers.wires.chat_calls import Calls

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_STOPS: dict[str, Stop] = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "model_length": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "content_filter": "refusal",
    "refusal": "refusal",
    "safety": "refusal",
    "sensitive": "refusal",
}
_BROKEN = ("error", "abort", "cancel", "timeout", "insufficient", "malformed")
_OPEN, _CLOSE = "<think>", "</think>"


class ChatReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._text: PartBuilder | None = None
        self._thought: PartBuilder | None = None
        self._blocks: list[tuple[Json, list[str]]] = []  # of reasoning_details, each with the pieces of its text
        self._in_tags = False
        self._held = ""  # what may turn out to be the start of a think tag
        self._calls = Calls(self)
        self._refused = False

    def feed(self, event: Json) -> None:
        choices = event.get("choices")
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self.usage, self.billed, self.ends_with_usage = _usage(usage), _billed(usage), True
        if event.get("error") or event.get("object") == "error":
            raise StreamedError(event.get("error") or event)
        if choices:
            self._choice(choices[0])

    def close(self) -> None:
        super().close()
        if self.stop is None:
            self.lacks_stop_reason = True
            self._finish("stop")

    def message(self, author: Author) -> AssistantMessage:
        self._calls.drop_repeats()
        if self._blocks:
            self._thinking("reasoning").native = {"details": [_joined(*block) for block in self._blocks]}
        return super().message(author)

    def _choice(self, choice: Json) -> None:
        if choice.get("usage"):
            self.usage = _usage(choice["usage"])
        if choice.get("error"):
            raise StreamedError(choice["error"])
        # A whole `message` comes from a server that does not stream, or repeats what was streamed.
        delta = choice.get("delta") or (None if self.drafts else choice.get("message"))
        if delta:
            if len(delta) > 1 or "content" not in delta:
                self._beside_content(delta)
            if content := delta.get("content"):
                self.ends_with_usage = False
                self._content(content)
        if (reason := choice.get("finish_reason")) and reason != "null":  # as some spell "not yet"
            self._finish(reason.lower())

    def _finish(self, reason: str) -> None:
        if any(word in reason for word in _BROKEN):
            raise ProviderError("outage", f"the server gave up on the answer ({reason})")
        if self._held:
            self._put(self._held)
            self._held = ""
        if self.stop in (None, "end_turn"):
            self.stop = "refusal" if self._refused else _STOPS.get(reason, "end_turn")

    def _beside_content(self, delta: Json) -> None:
        # A server that fills two of these fields fills them alike.
        if field := next((name for name in _REASONING_FIELDS if delta.get(name)), None):
            self.write(self._thinking(field), delta[field])
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail, shown=field is not None)
        if delta.get("refusal"):
            self._refused = True
            self._put(delta["refusal"])
        for call in delta.get("tool_calls") or ():
            self._calls.add(call)
        if delta.get("function_call") and not delta.get("tool_calls"):
            self._calls.add({"function": delta["function_call"]})

    def _content(self, content: Any) -> None:
        if isinstance(content, list):
            for chunk in content:
                for thought in chunk.get("thinking") or ():
                    self.write(self._thinking("content"), thought.get("text", ""))
                if signature := chunk.get("signature"):  # Mistral signs its thinking.
                    self._thinking("content").native = {"field": "content", "signature": signature}
                if chunk.get("text"):
                    self._put(chunk["text"])
        elif self._text:
            self.write(self._text, content)
        else:
            self._opening(self._held + content)

    def _opening(self, text: str) -> None:
        """Servers with no reasoning parser open the text with the model's thinking, in tags."""
        self._held = ""
        if self._in_tags:
            thought, closed, rest = text.partition(_CLOSE)
            if not closed and (start := text.rfind("<")) >= 0 and _CLOSE.startswith(text[start:]):
                thought, self._held = text[:start], text[start:]
            self._put(thought)
            self._in_tags = not closed
            if rest:
                self._put(rest)
        elif self._thought is None and text.lstrip().startswith(_OPEN):
            self._in_tags = True
            self._opening(text.lstrip().removeprefix(_OPEN))
        elif self._thought is None and _OPEN.startswith(text.lstrip()):
            self._held = text
        else:
            self._put(text)

    def _put(self, text: str) -> None:
        if self._in_tags:
            self.write(self._thinking(_OPEN), text)
        else:
            self._text = self._text or self.open(Text)
            self.write(self._text, text)

    def _thinking(self, field: str) -> PartBuilder:
        self._thought = self._thought or self.open(Thinking, {"field": field})
        return self._thought

    def _detail(self, detail: Json, shown: bool) -> None:
        draft, text = self._thinking("reasoning"), str(detail.get(_text_key(detail)) or "")
        if not shown:
            self.write(draft, text)
        last = self._blocks[-1][0] if self._blocks else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if last and same and "data" not in detail and not last.get("signature"):
            last |= {name: value for name, value in detail.items() if value}
            self._blocks[-1][1].append(text)
        else:
            self._blocks.append((detail, [text]))


def _text_key(detail: Json) -> str:
    return "summary" if "summary" in detail else "text"


def _joined(detail: Json, pieces: list[str]) -> Json:
    """A block goes back in one piece, since its signature covers the whole."""
    return detail | {_text_key(detail): "".join(pieces)} if len(pieces) > 1 else detail


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    prompt = usage.get("prompt_tokens") or 0
    # Some count reasoning in the total alone.
    output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt if prompt else 0)
    return usage_within(prompt, cached, details.get("cache_write_tokens"), output)


def _billed(usage: Json) -> float | None:
    """OpenRouter's charge. With the user's own key for the vendor, that is only a fee on top of the vendor's charge."""
    costs = [usage.get("cost")]
    if usage.get("is_byok"):
        costs.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    known = [cost for cost in costs if isinstance(cost, int | float) and cost >= 0]
    return sum(known) if len(known) == len(costs) else None
