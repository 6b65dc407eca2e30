"""Finds tool calls that a model wrote as text, because its server did not parse its chat template's markup.

A call runs only if it can mean nothing else: the markup is whole, it ends the reply, and it stands alone or after a
sentence that announces an action. Markup that is plainly quoted is left as text. Everything between is asked for again.
"""

import re
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.agent.unfinished import last_sentence, states_intent
from acp_adapter.jsontext import Json
from acp_adapter.messages import AssistantMessage, Prompt, Text, Thinking, ToolCall, ToolResult, new_call_id, text_of

ASK_AGAIN = (
    "Your reply holds a tool call written as text, and nothing was run. To run it, make it a real tool call, complete "
    "and with no other text. If you were only quoting it, give your answer again with the call in a code block."
)

_MAX_STARTS = 200  # A model may repeat a broken tag thousands of times, and each is parsed to the end of the text.
_FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)
# Some words mark a quotation wherever they are in its sentence. Others do so only just before it.
_QUOTING = (
    r"(?i)\b(?:example(?!\.?\w)|for instance|e\.g|such as|markup|show you|show (?:what|how)|illustrate|quote)\b"
    r"|\b(?:like|contains|says|reads|syntax|format|would \w+)(?: \w+){0,2}:?$|\bas:?$"
)


class TextCalls(Struct, frozen=True):
    """The tool calls that were found in a reply's text."""

    lead: str  # The text before the markup.
    calls: tuple[tuple[str, Json], ...] = ()  # Empty if the model must be asked again.


def with_text_calls(reply: AssistantMessage, prompt: Prompt) -> AssistantMessage:
    """The reply with real calls in place of their markup, if it is certain that they were meant to run."""
    if reply.calls or reply.stop != "end_turn":
        return reply
    found = find_text_calls(reply.text, [tool.name for tool in prompt.tools])
    if not found or not found.calls:
        return reply
    markup = reply.text.removeprefix(found.lead).strip()
    if any(isinstance(message, ToolResult) and markup in text_of(message.content) for message in prompt.messages):
        return reply  # It may be showing the user what a file or a web page says.
    # Thinking is no longer sent back, since its signature covers the reply as it was written.
    thoughts = (Thinking(part.text) for part in reply.parts if isinstance(part, Thinking))
    calls = (ToolCall(new_call_id(), name, arguments) for name, arguments in found.calls)
    return replace(reply, parts=(*thoughts, *([Text(found.lead)] if found.lead else []), *calls))


def find_text_calls(text: str, tool_names: Collection[str]) -> TextCalls | None:
    """None if the text holds no call, or only quotes one."""
    if not any(sign in text for sign in ("<", "{", "[TOOL_CALLS]")):
        return None
    from acp_adapter.agent import call_markup  # Its patterns are slow to compile.

    fences = counted = end = 0
    for start in call_markup.starts(text, tool_names)[:_MAX_STARTS]:
        if start < end:  # It is inside a call that was quoted.
            continue
        calls, end = call_markup.parse_calls(text, start)
        fences += len(_FENCE.findall(text, counted, start))
        counted = start
        if found := _fenced(text, start) if fences % 2 else _unfenced(text, start, calls, end):
            return found
    return None


def _fenced(text: str, start: int) -> TextCalls | None:
    """A code block never runs. If it is all that the model had to say, it was probably meant to."""
    opening = re.search(r"```\w*\n\Z", before := text[max(0, start - 500) : start])
    if not opening or text[text.find("\n```", start) :].strip() != "```":
        return None
    sentence = last_sentence(before[: opening.start()])
    meant = not sentence or (states_intent(sentence) and not re.search(_QUOTING, sentence))
    return TextCalls(text[:start]) if meant else None


def _unfenced(text: str, start: int, calls: list[tuple[str, Json]], end: int) -> TextCalls | None:
    """`calls` were parsed from the text between `start` and `end`."""
    before = text[max(0, start - 500) : start]
    line, sentence = before.rpartition("\n")[2], last_sentence(before)
    if line.count("`") % 2 or line.startswith(">") or line[-2:].lstrip() in ('"', "'"):
        return None
    announced, quoted = states_intent(sentence), bool(re.search(_QUOTING, sentence))
    mid_sentence = bool(line.strip()) and not line.rstrip().endswith((".", ":", "!"))
    if quoted and not announced:
        return None
    if mid_sentence and not announced and not (calls and end == len(text)):
        return None
    if not calls and re.match(r"\w+ \w+ ", text[end : end + 80]):
        return None  # The tag is the subject of a sentence.
    certain = end == len(text) and (not sentence or (announced and not quoted))
    return TextCalls(text[:start].rstrip(), tuple(calls) if certain else ())
