"""Makes text from a model, a file or a provider safe to show."""

import os
import re

# The controls of text direction are included, since they can make a command or a name read as another.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str, *, keep: str = "") -> str:
    r"""Spell out each character that a terminal would obey, as in `\x1b`.

    The result is one line, unless `keep` names the line break.
    """
    return _CONTROLS.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def terminal_text(text: str) -> str:
    """Escape the control characters in text of many lines, and keep its line breaks and tabs."""
    return escape_controls(text.replace("\r\n", "\n"), keep="\n\t")


def valid_utf8(text: str | os.PathLike[str]) -> str:
    """Replace the bytes of a file name that are not UTF-8 with U+FFFD, since JSON and SQLite refuse them."""
    return os.fsencode(text).decode(errors="replace")
