"""Encodes JSON, and parses JSON that comes from outside the process."""

import re
from typing import Any

import msgspec

Json = dict[str, Any]

dumps = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_SURROGATES = re.compile(r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)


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
