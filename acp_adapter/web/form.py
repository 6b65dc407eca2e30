"""Gives the page its view of the config, in which each hidden value ends in a tag.

A tag changes when its value does, and stands for it in a patch. So the page can merge and move each field by itself.
"""

import hmac
import secrets
from typing import Any

from acp_adapter.config.spelling.view import view_of
from acp_adapter.jsontext import Json
from acp_adapter.web.redact import MASK, public


class Form:
    """Its tags mean nothing to another run of the server."""

    def __init__(self) -> None:
        self._salt = secrets.token_bytes()

    def digest(self, value: object) -> str:
        """It is salted, so that it cannot confirm a guess at a secret."""
        return hmac.digest(self._salt, repr(value).encode(), "sha256").hex()[:32]

    def show(self, data: Json) -> tuple[Json, Json]:
        """The view, and each stored value that it hides, by the text that stands for it."""
        view, hidden = view_of(data), Json()
        return self._tagged(public(view), view, hidden), hidden

    def _tagged(self, shown: Any, stored: Any, hidden: Json) -> Any:
        if isinstance(shown, dict):
            return {name: self._tagged(shown.get(name, MASK), part, hidden) for name, part in stored.items()}
        if isinstance(shown, list):
            return [self._tagged(*pair, hidden) for pair in zip(shown, stored, strict=True)]
        if stored in (shown, ""):
            return stored
        hidden[text := f"{shown}#{self.digest(stored)}"] = stored
        return text
