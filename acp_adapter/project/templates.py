"""Fills a command's or a skill's text with the arguments that the user typed. Nothing here runs anything."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.patterns import lazy_pattern
from acp_adapter.project.skills import Skill

# A shell line is !`line`, or a code block that opens with ```!.
_SHELL_LINE = lazy_pattern(r"^[ \t]*```![ \t]*\n((?s:.*?))(?:\n[ \t]*```|\Z)|(?<![^\s(])!`([^`\n]+)`", re.MULTILINE)
_PLACEHOLDER = lazy_pattern(r"\$(?:ARGUMENTS\[(\d{1,3})\]|(\d)(?![.,]?\d)|([A-Za-z_]\w*)|\{(CLAUDE_\w+)\})", re.ASCII)
_HARMLESS = lazy_pattern(r"[\w@%+=:,./^~ -]*")
# After one of these, quotes no longer mean what they mean in a simple command.
_NESTING = lazy_pattern(r"\$[({'\[]|<<|\(\(|\[\[|[`#]|[\\$]\Z")


class Expansion(Struct, frozen=True):
    """The text for the model, and the shell lines whose output it expects."""

    text: str
    shell_lines: tuple[str, ...]


def has_shell_lines(skill: Skill) -> bool:
    return bool(_SHELL_LINE.search(skill.body))


def expand(skill: Skill, arguments: str, project: Path) -> Expansion:
    """Shell lines are found before any argument is filled in, so an argument can never become one."""
    values = _Values(skill, arguments, project)
    parts, lines, done = [], [], 0
    for match in _SHELL_LINE.finditer(skill.body):
        lines.append(values.fill_shell_line(match[1] or match[2] or ":"))
        parts += [values.fill_text(skill.body[done : match.start()]), f"(see the output of `{lines[-1]}` below)"]
        done = match.end()
    return Expansion("".join([*parts, values.fill_text(skill.body[done:])]), tuple(dict.fromkeys(lines)))


class _Values:
    """What each placeholder stands for. One that has no value stays as it is written."""

    def __init__(self, skill: Skill, arguments: str, project: Path) -> None:
        self._words = _split(arguments)
        # Older commands count from $1, and newer ones from $0.
        self._first = 0 if any(match[2] == "0" for match in _PLACEHOLDER.finditer(skill.body)) else 1
        self._named = dict.fromkeys(skill.argument_names, "") | dict(
            zip(skill.argument_names, self._words, strict=False)
        )
        self._named |= {
            "ARGUMENTS": arguments,
            "CLAUDE_SKILL_DIR": str(skill.path.parent),
            "CLAUDE_PROJECT_DIR": str(project),
        }

    def fill_text(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: match[0] if (value := self._value(match)) is None else value, text)

    def fill_shell_line(self, line: str) -> str:
        return _PLACEHOLDER.sub(self._quoted, line)

    def _value(self, match: re.Match[str]) -> str | None:
        if name := match[3] or match[4]:
            return self._named.get(name)
        index = int(match[1]) if match[1] else int(match[2]) - self._first
        return self._words[index] if 0 <= index < len(self._words) else None

    def _quoted(self, match: re.Match[str]) -> str:
        """The value, written so that the shell reads it as text at this place in the line."""
        if (value := self._value(match)) is None:
            return match[0]
        before = match.string[: match.start()]
        if _NESTING.search(before.replace("${CLAUDE_", "")):
            if not _HARMLESS.fullmatch(value):
                raise Failure(
                    f"The arguments cannot be put safely into the shell line `{match.string}`. "
                    "Leave out quotes and other characters that a shell acts on."
                )
            return value
        if quote := _open_quote(before):
            return value if _HARMLESS.fullmatch(value) else f"{quote}{shlex.quote(value)}{quote}"
        return shlex.join(self._words) if match[3] == "ARGUMENTS" else shlex.quote(value)


def _open_quote(start_of_line: str) -> str:
    """The quote that is still open at the end of this text, if any."""
    for quote in ("", '"'):
        with suppress(ValueError):
            shlex.split(start_of_line + quote)
            return quote
    return "'"


def _split(arguments: str) -> list[str]:
    """Quotes group words, but a lone apostrophe or a backslash is only a character."""
    words = re.finditer(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""", arguments)
    return [word[1] or word[2] or word[3] or "" for word in words]
