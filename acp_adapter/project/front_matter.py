"""Parses Markdown with YAML front matter, which is how profiles, skills and commands are written."""

import json
import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from acp_adapter.patterns import lazy_pattern
from acp_adapter.project.files import UnusableFile

_LONGEST_HEADER = 16_000
_LONGEST_DESCRIPTION = 1024
_MOST_BRACKETS = 200  # The YAML scanner's time grows with the square of their depth.
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_FREE_TEXT = ("description", "argument-hint", "when_to_use", "allowed-tools")
_FENCE = lazy_pattern(r"^---[ \t]*$", re.MULTILINE)
_CONTROL = lazy_pattern(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# People write these fields as free text, which is often not valid YAML. The text runs up to the next field, and the
# "user:" and "assistant:" lines of an example dialogue do not count as fields.
_PROSE = lazy_pattern(
    rf"^({'|'.join(_FREE_TEXT)}):(.*(?:\n(?!(?!user:|assistant:)[a-z][\w-]*[ \t]*:).*)*)", re.MULTILINE
)
# This is the usual reason, and YAML is slow to report it: a colon in text that has no quotes.
_BARE_COLON = lazy_pattern(rf"^({'|'.join(_FREE_TEXT)}): +\w[^#\n]*: ", re.MULTILINE)


class Document(Struct, frozen=True):
    """A file's front matter, with its keys in lower case, and the text below it."""

    fields: dict[str, Any]
    body: str

    def text(self, *keys: str) -> str | None:
        """The first of these fields that has a value, on one line."""
        for key in keys:
            value = self.fields.get(key, "")
            if not isinstance(value, str):
                raise UnusableFile(f"its {key} must be text; put it in quotes")
            if line := _one_line(value):
                return line
        return None

    def names(self, key: str) -> list[str] | None:
        """A list, written as one or as text with commas."""
        value = self.fields.get(key, "")
        if isinstance(value, str):
            return re.findall(r"[^\s,;(]+(?:\([^)]*\)?)?", _one_line(value)) or None
        if is_list_of_text(value):
            return [_one_line(item) for item in dict.fromkeys(value)]
        raise UnusableFile(f"its {key} must be a list of names")

    def flag(self, key: str, default: bool) -> bool:
        value = (self.text(key) or str(default)).lower()
        if value not in _BOOLEANS:
            raise UnusableFile(f"its {key} must be true or false")
        return _BOOLEANS[value]

    def name(self, default: str) -> str:
        return as_name(self.text("name") or default)

    def description(self, default: str = "") -> str:
        if description := self.text("description") or _one_line(default):
            return description[:_LONGEST_DESCRIPTION]
        raise UnusableFile("its front matter has no description, which tells the model when to use it")


def parse_document(text: str, *, optional: bool = False) -> Document:
    """With `optional`, a file that has no front matter is all body."""
    before, *rest = _FENCE.split(text, maxsplit=2)
    if optional and (before.strip() or not rest):
        return Document({}, text.strip())
    if before.strip() or len(rest) != 2:
        raise UnusableFile("it must start with front matter between two lines of ---")
    header, body = rest
    if len(header) > _LONGEST_HEADER or header.count("[") + header.count("{") > _MOST_BRACKETS:
        raise UnusableFile("its front matter is too large; move the detail below it")
    header = (before + header).replace("\t", "  ").replace(":\N{NO-BREAK SPACE}", ": ")
    fields = _fields_if_plain(header) or _fields(_PROSE.sub(_quote, header))
    return Document(fields, body.strip())


def as_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.:-]{0,63}", name := text.replace(" ", "-")):
        raise UnusableFile("its name must be at most 64 letters, digits, dots and dashes")
    return name


def _fields(header: str) -> dict[str, Any]:
    import yaml

    try:
        # These loaders build only text, lists and tables: `off` stays a word, and no tag runs anything.
        fields = yaml.load(header, yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader) or {}
    except yaml.reader.ReaderError:
        raise UnusableFile("its front matter has control characters; remove them") from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise UnusableFile(
            "its front matter is not valid YAML" + (f" (line {mark.line + 1})" if mark else "")
        ) from None
    if not isinstance(fields, dict):
        raise UnusableFile("its front matter must be lines of `key: value`")
    return {key.lower(): value for key, value in fields.items()}


def _fields_if_plain(header: str) -> dict[str, Any] | None:
    """None if YAML cannot read the free text, or takes it for a list or a table, as it does `[file: optional]`."""
    if _BARE_COLON.search(header):
        return None
    with suppress(UnusableFile):
        fields = _fields(header)
        if all(isinstance(fields.get(key, ""), str) for key in _FREE_TEXT):
            return fields
    return None


def _quote(match: re.Match[str]) -> str:
    """Puts a field's free text in quotes, unless YAML reads it well as it is."""
    if _fields_if_plain(match[0]):
        return match[0]
    # The line breaks stay, so that an error further down has its true line number.
    return f"{match[1]}: {json.dumps(_one_line(match[2]), ensure_ascii=False)}" + "\n" * match[2].count("\n")


def is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _one_line(text: str) -> str:
    return " ".join((text if text.isprintable() else _CONTROL.sub(" ", text)).split())
