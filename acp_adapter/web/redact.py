"""Hides the config's secrets from the API. A value is shown only if the schema knows it, and it is no secret."""

import hmac
import math
import re
import secrets
from itertools import pairwise
from typing import Any, get_origin

from acp_adapter.config.schema import ConfigFile, McpServerConfig, PoolEntry, ProviderConfig, Table, type_in
from acp_adapter.config.spelling.places import key_places
from acp_adapter.config.spelling.view import view_of
from acp_adapter.config.tables import KeyPath
from acp_adapter.jsontext import Json
from acp_adapter.keys import redact
from acp_adapter.settings.providers import is_variable_name

MASK = "<redacted>"

_SECRET_TABLES = ("custom_headers", "headers", "env")
_URL = re.compile(r"(https?://)([^?#]*@)?+([^/?#@]*+)([^?#@]*+)([?#][^@]*)?", re.IGNORECASE)
_URL_IN_TEXT = re.compile(r"(?<=://)\S+")
_MAY_HOLD_A_SECRET = re.compile(r"(?<![\w-])\w+=|key|token|secret|passw|auth|bearer", re.IGNORECASE)
_LONG_SEGMENT = 16  # Some services put the token in the path.
_BEFORE_A_NAME = ("deployments", "projects", "locations", "models", "endpoints", "serving-endpoints")
_WORD = re.compile(r"[A-Za-z][a-z]{0,13}\d{0,2}|[A-Z]{1,4}|\d{1,8}[a-z]?")
_API_VERSION = re.compile(r"\?api-version=(?:[\d-]{10}|v\d)?(?:-?preview)?")


def public(data: Json) -> Json:
    return _table(data, ConfigFile)


class Form:
    """Gives the page its view of the config, in which each hidden value ends in a tag.

    A tag changes when its value does, and stands for it in a patch. So the page can merge and move each field by
    itself. Tags mean nothing to another run of the server.
    """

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


def shown_at(place: KeyPath, value: Any) -> Any:
    """What the API would show of a value if the config held it at this place."""
    for step in reversed(place):
        value = [*[""] * step, value] if isinstance(step, int) else {step: value}
    shown: Any = public(value)
    for step in place:
        if not isinstance(shown, dict | list):
            break
        shown = shown[-1] if isinstance(shown, list) else shown.get(step, MASK)
    return shown


def public_url(url: str) -> str:
    if not (match := _URL.fullmatch(url.strip())):
        return url and MASK  # It may be a key, pasted into the wrong place.
    scheme, user, host, path, query = match.groups("")
    segments = pairwise(["", *path.split("/")])
    path = "/".join(MASK if _may_be_token(segment, before) else segment for before, segment in segments)
    if query and not _API_VERSION.fullmatch(query):
        query = query[0] + MASK
    return f"{scheme}{user and MASK + '@'}{host}{path}{query}"


def _may_be_token(segment: str, before: str) -> bool:
    """A token may be made of plain words too, so a long name is shown only where the path says that it is one."""
    if len(segment) < _LONG_SEGMENT or segment in _BEFORE_A_NAME:
        return False
    return before not in _BEFORE_A_NAME or not all(map(_WORD.fullmatch, re.split(r"[-_.]", segment)))


def without_url_secrets(text: str, url: str) -> str:
    """Hides the URL's secret parts in an error message, since a server may repeat the address."""
    shown = public_url(url)
    return redact(text, (word for word in re.findall(r"[^/:@?&=#]{4,}", url) if word not in shown), MASK)


def _shown(value: Any, kind: Any) -> Any:
    """`kind` is the schema's type for the value."""
    origin, is_table = get_origin(kind), isinstance(kind, type) and issubclass(kind, Table)
    if origin is list and isinstance(value, list):
        return [_shown(part, type_in(kind, index)) for index, part in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {name: _shown(part, type_in(kind, name)) for name, part in value.items()}
    if is_table and isinstance(value, dict):
        return _table(value, kind)
    is_misplaced = origin is dict or (is_table and kind is not PoolEntry)
    return MASK if is_misplaced else _plain(value)


def _table(table: Json, kind: type[Table]) -> Json:
    shown = {name: _field(name, value, kind) for name, value in table.items()}
    if kind is ProviderConfig:
        shown.pop("api_key", None)
        shown["has_api_key"] = any(key_places(table, with_registry=False).values())
    return shown


def _field(name: str, value: Any, kind: type[Table]) -> Any:
    if kind is McpServerConfig and isinstance(value, bool):  # This lets `enabled` and `disabled` through.
        return value
    if name not in kind.model_fields or name in ("api_key", "api_key_command", "oauth", "args"):
        return MASK
    if name in _SECRET_TABLES:
        return dict.fromkeys(value, MASK) if isinstance(value, dict) else MASK
    if name in ("base_url", "url"):
        return public_url(value) if isinstance(value, str) else MASK
    if name == "api_key_env":
        return value if isinstance(value, str) and is_variable_name(value) else MASK
    if name == "command":
        return _program_only(value)
    if name == "worktree_setup" and _MAY_HOLD_A_SECRET.search(str(value)):
        return MASK
    return _shown(value, type_in(kind, name))


def _program_only(command: Any) -> Any:
    """Hides a command's arguments, which often hold a token."""
    if isinstance(command, list):
        return [
            _program_only(word) if index == 0 and isinstance(word, str) else MASK for index, word in enumerate(command)
        ]
    return _plain(command) if isinstance(command, str) and not re.search(r"[\s=]", command) else MASK


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return _URL_IN_TEXT.sub(lambda url: MASK if "@" in url[0] or "?" in url[0] else url[0], value)
    fits_json = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if fits_json else MASK
