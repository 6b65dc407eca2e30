"""Markdown with YAML front matter, as profiles and skills are written."""

import json
import re
from typing import Any

from msgspec import Struct

from acp_adapter.project.files import UnusableFile

_LONGEST_HEADER = 16_000
_LONGEST_DESCRIPTION = 1024
_MOST_BRACKETS = 200  # the YAML scanner's time grows with the square of their depth
_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
# Free text that people write unquoted, colons and all, up to the next field. Examples in it have speakers.
_PROSE = re.compile(
    r"^(description|argument-hint):(.*(?:\n(?!(?!user:|assistant:)[a-z][\w-]*[ \t]*:).*)*)", re.MULTILINE
)


class Document(Struct, frozen=True):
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
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return [_one_line(item) for item in dict.fromkeys(value)]
        raise UnusableFile(f"its {key} must be a list of names")

    def name(self, default: str) -> str:
        name = (self.text("name") or default).replace(" ", "-")
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise UnusableFile("its name must be at most 64 letters, digits, dots and dashes")
        return name

    def description(self) -> str:
        if description := self.text("description"):
            return description[:_LONGEST_DESCRIPTION]
        raise UnusableFile("its front matter has no description, which tells the model when to use it")


def parse(text: str) -> Document:
    before, *rest = _FENCE.split(text, maxsplit=2)
    if before.strip() or len(rest) != 2:
        raise UnusableFile("it must start with front matter between two lines of ---")
    header, body = rest
    if len(header) > _LONGEST_HEADER or header.count("[") + header.count("{") > _MOST_BRACKETS:
        raise UnusableFile("its front matter is too large; move the detail below it")
    fields = _load((before + header).replace("\t", "  "))
    if not isinstance(fields, dict):
        raise UnusableFile("its front matter must be lines of `key: value`")
    return Document({key.lower(): value for key, value in fields.items()}, body.strip())


def _load(header: str) -> object:
    import yaml

    for attempt in (header, _PROSE.sub(_quote, header)):
        try:
            # This loader builds only text, lists and tables: `off` stays a word, and no tag runs anything.
            return yaml.load(attempt, yaml.BaseLoader)
        except yaml.reader.ReaderError:
            raise UnusableFile("its front matter has control characters; remove them") from None
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            mark = getattr(error, "problem_mark", None)
    raise UnusableFile("its front matter is not valid YAML" + (f" (line {mark.line + 1})" if mark else ""))


def _quote(match: re.Match[str]) -> str:
    # The line breaks stay, so that an error further down has its true line number.
    return f"{match[1]}: {json.dumps(_one_line(match[2]), ensure_ascii=False)}" + "\n" * match[2].count("\n")


def _one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text).split())
