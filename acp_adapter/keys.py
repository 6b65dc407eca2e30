"""Replaces secrets in the text that we store, log, show or send to a model."""

import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from acp_adapter.jsontext import dumps, loads

WITHHELD = "[key withheld]"
_EXAMPLE_KEY = "sk-no-key-required"  # It comes from llama.cpp's examples, so much code contains it.
# Hex bytes with spaces between them, or base64 or hex that may be wrapped over several lines.
_ENCODED_BLOCK = r"(?a)(?:\b[0-9a-fA-F]{2}\s+){7,}[0-9a-fA-F]{2}\b|(?:[\w+/-]{32,}+\r?\n *)*[\w+/-]++=*"
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def redact(text: str, secrets: Iterable[str], mask: str = WITHHELD) -> str:
    """Replaces each secret, as it is and as JSON would escape it."""
    spellings = {spelling for secret in secrets if secret for spelling in (secret, _escaped(secret))}
    # The longest go first, because one secret may contain another.
    for secret in sorted((each for each in spellings if each in text), key=len, reverse=True):
        # A key that is only digits can occur by chance inside a longer number.
        text = re.sub(rf"(?<!\d){secret}(?!\d)", mask, text) if secret.isdigit() else text.replace(secret, mask)
    return text


def real_keys(secrets: Iterable[str]) -> list[str]:
    """Leaves out keys such as "none" or "lm-studio", which local servers take and which are ordinary words too."""
    return [key for key in secrets if len(key) >= (8 if any(map(str.isdigit, key)) else 12) and key != _EXAMPLE_KEY]


def redact_keys(text: str, secrets: Iterable[str]) -> str:
    return redact(text, real_keys(secrets))


def redact_json(document: bytes, secrets: Iterable[str]) -> bytes:
    """Changes only string values, so the document keeps its structure, its field names and its numbers."""
    keys = [key for key in real_keys(secrets) if _escaped(key).encode() in document]
    return dumps(_redact_strings(loads(document), keys)) if keys else document


def redact_cut_keys(text: str, secrets: Iterable[str], shortest: int = 12) -> str:
    """Also replaces what is left of a key where a line was cut inside it, if that has `shortest` characters."""
    keys = real_keys(secrets)
    text = redact(text, keys)
    for key in keys:
        if key[:shortest] in text or key[-shortest:] in text:
            sizes = range(len(key) - 1, shortest - 1, -1)
            parts = [part for size in sizes for part in (f"{re.escape(key[:size])}$", f"^{re.escape(key[-size:])}")]
            text = re.sub("|".join(parts), WITHHELD, text, flags=re.MULTILINE) if parts else text
    return text


def redact_encoded(text: str, secrets: Iterable[str]) -> str:
    """Replaces each secret that is URL-encoded, and each block of base64 or hex that holds one."""
    keys = [key.encode(errors="replace") for key in real_keys(secrets)]
    if "%" in text:
        text = redact(text, (form for key in keys for form in (quote(key), quote(key, safe=""), quote_plus(key))))
    whole = _unwrapped(text)
    if not (found := [form for key in keys for form in _encodings(key) if form in whole]):
        return text

    def redacted(block: re.Match[str]) -> str:
        data = _unwrapped(block[0])
        return WITHHELD if any(form in data for form in found) else block[0]

    return re.sub(_ENCODED_BLOCK, redacted, text)


def _encodings(key: bytes) -> list[bytes]:
    """Base64 encodes three bytes at a time, so a key within a longer text takes one of three forms."""
    aligned = (key[start : len(key) - (len(key) - start) % 3] for start in range(3))
    return [*map(b64encode, aligned), key.hex().encode(), key.hex().upper().encode()]


def _unwrapped(text: str) -> bytes:
    return text.encode(errors="replace").translate(_FROM_URL_SAFE, delete=b" \r\n")


def _escaped(secret: str) -> str:
    return dumps(secret.encode(errors="replace").decode())[1:-1].decode()


def _redact_strings(value: Any, keys: list[str]) -> Any:
    if isinstance(value, dict):
        return {name: _redact_strings(part, keys) for name, part in value.items()}
    if isinstance(value, list):
        return [_redact_strings(part, keys) for part in value]
    return redact(value, keys) if isinstance(value, str) else value
