"""Makes text from a model, a file or a provider safe to show, on a terminal or as Markdown."""

import os
import re
from collections.abc import Iterable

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


def as_markdown(text: str) -> str:
    """One line of Markdown that shows `text` as it is: no link, image, tag or table cell can come of it."""
    return re.sub(r"[\\`*<|]|^\[|\](?=[(\[])", r"\\\g<0>", " ".join(text.split()))


def as_quote(text: str) -> str:
    """Markdown that sets a message of ours apart from a model's text."""
    return f"\n\n> {as_markdown(text)}\n\n"


def as_code_block(text: str, language: str = "") -> str:
    """A Markdown block that no run of backticks in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def as_title(text: str, length: int = 60) -> str:
    """The text on one line, cut to `length` characters."""
    line = " ".join(text.lstrip()[: 4 * length].split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def list_names(names: Iterable[str], most: int = 20) -> str:
    """The first few names, for a message."""
    listed = list(names)
    return valid_utf8(", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else ""))
