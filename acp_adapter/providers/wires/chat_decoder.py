"""Reads answers in OpenAI chat completions, allowing for the many servers that imitate the format loosely."""

from typing import Any

from acp_adapter.jsontext import Json
from acp_adapter.messages import AssistantMessage, Author, Stop, Text, Thinking, ToolCall, Usage
from acp_adapter.providers.decoder import Decoder, PartBuilder, parse_arguments, usage_within
from acp_adapter.providers.errors import StreamedError, gave_up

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


class ChatDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._text: PartBuilder | None = None
        self._thought: PartBuilder | None = None
        self._blocks: list[tuple[Json, list[str]]] = []  # Each block of reasoning_details, with its pieces of text.
        self._in_tags = False
        self._held = ""  # This text may turn out to be the start of a think tag.
        self._may_close = True  # A closing tag with no opening one may still come.
        self._calls = _ToolCalls(self)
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
        delta = choice.get("delta") or (None if self.parts else choice.get("message"))
        if delta:
            if len(delta) > 1 or "content" not in delta:
                self._beside_content(delta)
            if content := delta.get("content"):
                self.ends_with_usage = False
                self._content(content)
        if (reason := choice.get("finish_reason")) and reason != "null":  # Some servers send "null" as a string.
            self._finish(reason.lower())

    def _finish(self, reason: str) -> None:
        if any(word in reason for word in _BROKEN):
            raise gave_up(reason)
        if self._held:
            self._put(self._held)
            self._held = ""
        if self.stop in (None, "end_turn"):
            self.stop = "refusal" if self._refused else _STOPS.get(reason, "end_turn")
        if self.opens_in_thought and self._in_tags and self._thought and self.stop != "max_tokens":
            self.change_kind(self._thought, Text)  # The model did not think this time.
            self._text, self._thought = self._thought, None
            self._in_tags = self.opens_in_thought = False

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
        elif self._text and (self._held or "<" in content):
            self._text_or_thought(self._held + content)
        elif self._text:
            self.write(self._text, content)
        else:
            self._opening(self._held + content)

    def _opening(self, text: str) -> None:
        """Servers with no reasoning parser open the text with the model's thinking, in tags."""
        self._held = ""
        if self._in_tags:
            thought, closed, rest = self._split_at_close(text)
            self._put(thought)
            self._in_tags = not closed
            if rest:
                self._put(rest)
        elif self._thought is None and text.lstrip().startswith(_OPEN):
            self._in_tags, self.opens_in_thought = True, False
            self._opening(text.lstrip().removeprefix(_OPEN))
        elif self._thought is None and _OPEN.startswith(text.lstrip()):
            self._held = text
        elif self._thought is None and self.opens_in_thought:
            self._in_tags = True
            self._opening(text)
        else:
            self._text_or_thought(text)

    def _text_or_thought(self, text: str) -> None:
        """A closing tag that was never opened, and is not quoted, shows that the text before it was thinking."""
        if self._thought or not self._may_close:
            self._held = ""
            self._put(text)
            return
        before, closed, rest = self._split_at_close(text)
        self._put(before)
        if not (closed and self._text):
            return
        self._may_close = False
        if _quotes_next(self._text.text):
            self._put(closed + rest)
            return
        self.change_kind(self._text, Thinking, {"field": _OPEN})
        self._thought, self._text, self.opens_in_thought = self._text, None, True
        if rest:
            self._put(rest)

    def _split_at_close(self, text: str) -> tuple[str, str, str]:
        """Like `partition`, but an end that may be the start of the tag is held back."""
        before, closed, rest = text.partition(_CLOSE)
        self._held = ""
        if not closed and (start := text.rfind("<")) >= 0 and _CLOSE.startswith(text[start:]):
            before, self._held = text[:start], text[start:]
        return before, closed, rest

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
        builder, text = self._thinking("reasoning"), str(detail.get(_text_key(detail)) or "")
        if not shown:
            self.write(builder, text)
        last = self._blocks[-1][0] if self._blocks else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if last and same and "data" not in detail and not last.get("signature"):
            last |= {name: value for name, value in detail.items() if value}
            self._blocks[-1][1].append(text)
        else:
            self._blocks.append((detail, [text]))


def _quotes_next(text: str) -> bool:
    """Whether a tag after this text would be in code, in quotation marks, in mid-sentence or part of a quoted pair."""
    in_sentence = text.endswith(" ") and not text.rstrip(" ").endswith((".", "!", "?", "\n"))
    in_code = text.count("```") % 2 or text.rpartition("\n")[2].count("`") % 2
    return bool(in_sentence or in_code or text.endswith((' "', " '", "(")) or _OPEN in text)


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


class _ToolCalls:
    """Joins the pieces of streamed tool calls. Neither a piece's index nor its id can be trusted alone."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._by_index: dict[int | None, PartBuilder] = {}  # The latest call at each index, and of all under None.
        self._by_id: dict[str, PartBuilder] = {}

    def add(self, piece: Json) -> None:
        function = piece.get("function") or {}
        name, wire_id, arguments = function.get("name") or "", str(piece.get("id") or ""), function.get("arguments")
        if not (name or wire_id or arguments):
            return
        call = self._owner(piece.get("index"), wire_id, name) or self._decoder.open(ToolCall)
        call.wire_id = call.wire_id or wire_id
        call.name = name if name.startswith(call.name) else call.name + name
        call.add_arguments(arguments)
        if piece.get("extra_content"):  # It holds Gemini's thought signature.
            call.native = {"extra_content": piece["extra_content"]}
        self._by_index[piece.get("index")] = self._by_index[None] = self._by_id[call.wire_id] = call

    def _owner(self, index: int | None, wire_id: str, name: str) -> PartBuilder | None:
        """The call that a piece continues, or None if it starts one."""
        call = self._by_index.get(index)
        if call is None or (wire_id and call.wire_id not in ("", wire_id)):
            known = self._by_id.get(wire_id) if wire_id else None
            if not name:
                return known or call or (None if wire_id else self._by_index.get(None))
            call = known if known and known.name == name else None
        return None if call and name and call.name and _is_over(call, name) else call

    def drop_repeats(self) -> None:
        """Servers send a call's name, its arguments or the whole of it a second time. It must run only once."""
        kept: list[PartBuilder] = []
        seen: dict[tuple[str, str], set[str]] = {}
        for builder in self._decoder.parts:
            if builder.kind is ToolCall:
                builder.set_arguments(_arguments(builder))
                earlier = seen.setdefault((builder.wire_id, builder.name), set())
                if earlier and (not builder.pieces or (builder.wire_id and builder.text in earlier)):
                    continue
                earlier.add(builder.text)
            kept.append(builder)
        self._decoder.parts[:] = kept


def _is_over(call: PartBuilder, next_name: str) -> bool:
    if call.pieces == ["{}"]:  # This may be a placeholder for arguments to come.
        return next_name != call.name
    return bool(call.pieces) and call.pieces[-1].rstrip().endswith("}") and parse_arguments(call.text) is not None


def _arguments(call: PartBuilder) -> str:
    text, pieces = call.text, call.pieces
    if len(pieces) < 2 or parse_arguments(text) is not None:
        return text
    start, last = "".join(pieces[:-1]), pieces[-1]
    if last == start or (pieces[0].startswith("{") and last.startswith(pieces[-2]) and last.startswith(pieces[0])):
        return last  # The server sent them all again, or sends all that it has so far in each piece.
    if pieces[0] == "{}":
        return text.removeprefix("{}")
    return start if last == "{}" and parse_arguments(start) is not None else text
