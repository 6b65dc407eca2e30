"""Parses the markup in which the common chat templates write a tool call."""

import json
import re
from collections.abc import Collection
from typing import Any

from acp_adapter.jsontext import Json
from acp_adapter.providers.decoder import parse_arguments

Call = tuple[str, Json]

_BAR = "[|\uff5c]"  # DeepSeek's markers use a full-width bar, and U+2581 for the underscore.
_MARKER = rf"<{_BAR}?tool[_\u2581]calls?[\w\u2581]*{_BAR}?>"
_TAGS = r"(?:\w+:)?(?:tool_?calls?|function_calls?)"
_START = re.compile(
    rf"<{_TAGS}>|{_MARKER}|<function=|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|(?:<\|start\|>assistant)?<\|channel\|>\w+ to=",
    re.IGNORECASE,
)
_JSON_START = re.compile(r'^(?:\[\s*)?\{\s*"name"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arguments|parameters)"', re.MULTILINE)
# What may stand before, between and after calls.
_WRAPPER = re.compile(
    rf"(?:\s|</?{_TAGS}>|{_MARKER}|</function>|\[TOOL_CALLS\]|<\|(?:python_tag|call|eom_id|im_end)\|>)*", re.IGNORECASE
)
_NAME = r"(?:functions\.)?([\w.-]+)"
# In these forms the name is followed by the arguments as JSON.
_NAME_THEN_JSON = re.compile(
    rf"<function={_NAME}>\s*(?=\{{)"  # Llama
    rf"|{_NAME}(?:\[ARGS\]|:\d+\s*{_MARKER}|<{_BAR}tool\u2581sep{_BAR}>)?\s*(?=\{{)"  # Mistral, Kimi, DeepSeek
    rf"|(?:<\|start\|>assistant)?<\|channel\|>\w+ to={_NAME}.{{0,40}}?<\|message\|>"  # gpt-oss
)
# In these each argument has tags of its own. The patterns are the opening, one argument, and the end.
_TAGGED_FORMS = [
    (re.compile(opening), re.compile(rf"\s*{argument}", re.DOTALL), re.compile(rf"\s*{end}"))
    for opening, argument, end in (
        (rf"<function={_NAME}>", r"<parameter=([\w-]+)>\n?(.*?)\n?</parameter>", "</function>"),  # Qwen3-Coder
        (rf'<invoke name="{_NAME}">', r'<parameter name="([\w-]+)">(.*?)</parameter>', "</invoke>"),  # MiniMax
        (_NAME, r"<arg_key>([\w-]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", "</tool_call>"),  # GLM
    )
]


def starts(text: str, tool_names: Collection[str]) -> list[int]:
    """Where a call may begin. JSON with no markup around it counts only if it names one of the tools."""
    known = {name.casefold() for name in tool_names}
    bare = (match.start() for match in _JSON_START.finditer(text) if match[1].casefold() in known)
    return sorted({*bare, *(match.start() for match in _START.finditer(text))})


def _skip_wrappers(text: str, position: int) -> int:
    wrappers = _WRAPPER.match(text, position)
    return wrappers.end() if wrappers else position


def parse_calls(text: str, position: int) -> tuple[list[Call], int]:
    """The whole calls from `position` on, and where they end."""
    calls: list[Call] = []
    while (position := _skip_wrappers(text, position)) < len(text):
        try:
            more, position = _tagged_call(text, position) or _json_calls(text, position)
        except (ValueError, RecursionError):
            break
        calls += more
    return calls, position


def _tagged_call(text: str, position: int) -> tuple[list[Call], int] | None:
    """Every value is left as text, since only the tool knows its type."""
    for opening, argument, end in _TAGGED_FORMS:
        if name := opening.match(text, position):
            last = name
            arguments: Json = {}
            while found := argument.match(text, last.end()):
                if "<parameter" in found[2] or "<arg_key>" in found[2]:
                    return None  # A closing tag may be missing, and then this value holds the next argument.
                arguments[found[1]], last = found[2], found
            if closing := end.match(text, last.end()):
                return [(name[1], arguments)], closing.end()
    return None


def _json_calls(text: str, position: int) -> tuple[list[Call], int]:
    named = _NAME_THEN_JSON.match(text, position)
    # Unlike our usual parser, this one stops at the end of a value, and allows raw line breaks in a string.
    value, end = json.JSONDecoder(strict=False).raw_decode(text, named.end() if named else position)
    if named:
        value = {"name": next(filter(None, named.groups())), "arguments": value}
    return [_call(item) for item in (value if isinstance(value, list) else [value])], end


def _call(value: Any) -> Call:
    match value:
        case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
            if re.fullmatch(_NAME, name) and (arguments := parse_arguments(json.dumps(given))) is not None:
                return name, arguments
    raise ValueError("not a tool call")
