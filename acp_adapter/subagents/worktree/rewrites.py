"""Tells a command that rewrote lines, such as a formatter or `sed`, from one that erased them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

# Formatters add and remove quotes, commas, semicolons, parentheses and backslashes, so those do not count.
_TOKEN = re.compile(rb"\w+|[^\s\w'\"`(),;\\]")
_SUBSTITUTION = re.compile(rb"(?<![A-Za-z_./-])s([/|#,@:!])(.{1,300}?)(?<!\\)\1(.{0,300}?)(?<!\\)\1")
_ESCAPE_OR_MATCH = re.compile(rb"\\\w|\$\d|&")


class Substitution(Struct, frozen=True):
    """The words and signs on each side of an `s/old/new/`."""

    old: list[bytes]
    new: list[bytes]


def substitutions_in(commands: Iterable[str]) -> list[Substitution]:
    found = (match for command in commands for match in _SUBSTITUTION.findall(command.encode(errors="replace")))
    return [Substitution(*(_tokens([_ESCAPE_OR_MATCH.sub(b" ", side)]) for side in sides)) for _, *sides in found]


def is_rewritten(old: Sequence[bytes], new: Sequence[bytes], substitutions: Sequence[Substitution]) -> bool:
    """Whether every word and sign of the `old` lines is in the `new` ones, or was named in order to be replaced."""
    written = b"\n".join(new).lower()
    named = {token for each in substitutions if all(token in written for token in each.new) for token in each.old}
    missing = Counter(_tokens(old)) - Counter(_tokens(new))
    return bool(old and new) and all(any(part in token for part in named) for token in missing)


def is_replaced(old: bytes, new: bytes) -> bool:
    """Whether other text took the place of the old, with no word or sign in common."""
    return bool(words := set(_tokens([new]))) and words.isdisjoint(_tokens([old]))


def _tokens(lines: Iterable[bytes]) -> list[bytes]:
    return _TOKEN.findall(b"\n".join(lines).lower())
