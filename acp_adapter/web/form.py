"""Translates between the stored config and the shape in which the page edits it.

The page's shape differs from the API's usual one in two ways, so that each field can be merged and moved by itself.
A hidden value ends in a tag, which changes when the value does and stands for it in a patch. A pool entry is always a
table, even where the file has a bare hint.
"""

import hmac
import secrets
from typing import Any

from acp_adapter.config.kimi import table_in
from acp_adapter.jsontext import Json
from acp_adapter.web.redact import MASK, public

POOL_SECTIONS = ("subagent", "secondary_model")


class Form:
    """The translation for one run of the server. Its tags mean nothing to another run."""

    def __init__(self) -> None:
        self._salt = secrets.token_bytes()

    def digest(self, value: object) -> str:
        """It is salted, so that it cannot confirm a guess at a secret."""
        return hmac.digest(self._salt, repr(value).encode(), "sha256").hex()[:32]

    def show(self, data: Json) -> Json:
        shown: Json = self._tagged(public(data), data, {})
        for section in POOL_SECTIONS:
            entries = table_in(table_in(shown, section), "models")
            entries |= {name: {"description": hint} if hint else {} for name, hint in _hints(entries).items()}
        return shown

    def hidden_values(self, data: Json) -> Json:
        """Each stored value that the page is not given, by the text that stands for it."""
        hidden: Json = {}
        self._tagged(public(data), data, hidden)
        return hidden

    def _tagged(self, shown: Any, stored: Any, hidden: Json) -> Any:
        if isinstance(shown, dict):
            return {name: self._tagged(shown.get(name, MASK), part, hidden) for name, part in stored.items()}
        if isinstance(shown, list):
            return [self._tagged(*pair, hidden) for pair in zip(shown, stored, strict=True)]
        if stored in (shown, ""):
            return stored
        hidden[text := f"{shown}#{self.digest(stored)}"] = stored
        return text


def keeping_bare_hints(posted: Json, data: Json) -> Json:
    """Rewrites the page's patch so that a pool entry stays a bare hint until it has more to say."""
    for section in POOL_SECTIONS:
        stored, changes = (table_in(table_in(config, section), "models") for config in (data, posted))
        for name, change in changes.items():
            if isinstance(change, dict) and isinstance(hint := stored.get(name, ""), str):
                fields = {key: value for key, value in ({"description": hint} | change).items() if value is not None}
                hint = fields.pop("description", "")
                changes[name] = ({"description": hint} if hint else {}) | fields if fields else hint
    return posted


def _hints(entries: Json) -> dict[str, str]:
    return {name: entry for name, entry in entries.items() if isinstance(entry, str)}
