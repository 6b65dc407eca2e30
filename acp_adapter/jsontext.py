"""Encodes JSON, and parses JSON that comes from outside the process."""

import re
from typing import Any
from urllib.parse import unquote

import msgspec

Json = dict[str, Any]

dumps = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_SURROGATES = re.compile(r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_NEAR_JSON_TOKEN = r"""(?sx)
    (?P<quote>["']) (?P<body>(?:[^"'\\]++ | \\. | (?!(?P=quote))["'])*+) (?P<closed>(?P=quote))?
    | (?P<word>[A-Za-z_]\w*+) (?P<colon>:)?
    | ,(?=\s*+[]}])     # a trailing comma
    | \\n               # an escaped line break between values
    | <\|\w++\|>\s*+\Z  # a chat template's end token
"""


def deeper_than(levels: int, data: Json) -> bool:
    level: list[Any] = [data]
    for _ in range(levels):
        parts = (part for value in level for part in (value.values() if isinstance(value, dict) else value))
        if not (level := [part for part in parts if isinstance(part, dict | list)]):
            return False
    return True


class TooDeep(ValueError):
    """The text may be valid JSON, but it is nested too deeply to parse."""


def loads(text: str | bytes) -> Any:
    """Parse JSON, or raise ValueError. Lone surrogates, which SQLite and httpx cannot take, become U+FFFD."""
    try:
        try:
            return _decode(text)
        except ValueError:
            decoded = text if isinstance(text, str) else text.decode(errors="replace")
            return _decode(_SURROGATES.sub(lambda match: match[1] or "\ufffd", decoded))
    except RecursionError:
        raise TooDeep("JSON is nested too deeply") from None


def loads_lenient(text: str) -> Any:
    """Like `loads`, but it also takes a model's near-JSON. Nothing is ever closed, so text that was cut off fails."""
    try:
        return loads(text)
    except ValueError:
        if fenced := re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.DOTALL):
            text = fenced[1]
        return loads(re.sub(_NEAR_JSON_TOKEN, _as_json_token, text))


def _as_json_token(token: re.Match[str]) -> str:
    if quote := token["quote"]:
        if not token["closed"]:
            raise ValueError("a string is not closed")
        return _as_json_string(token["body"], quote)
    if word := token["word"]:
        return f'"{word}":' if token["colon"] else _PYTHON_CONSTANTS.get(word, word)
    return " "


def _as_json_string(body: str, quote: str) -> str:
    escaped = set(re.findall(r"(?s)\\(.)", body)) - {quote}
    # A regex such as \d+ was left unescaped. Beside it, \n or \b would have two meanings, so that stays an error.
    unescaped = escaped.isdisjoint("\"'\\/bfnrtu")

    def as_json(match: re.Match[str]) -> str:
        piece = quote if match[0] == f"\\{quote}" else match[0]
        return piece if len(piece) == 2 and not unescaped else dumps(piece).decode()[1:-1]

    return '"' + re.sub(r'(?s)\\.|["\x00-\x1f]', as_json, body) + '"'


def resolve_reference(root: Json, reference: str) -> Json:
    """The part of a JSON Schema that a `$ref` names. It is empty, and so allows anything, if there is none."""
    document, *steps = unquote(reference).split("/")
    found: Any = root if document == "#" else None
    try:
        for step in steps:
            found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
