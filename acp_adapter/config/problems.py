"""What can be wrong with a config, and how we say so."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from acp_adapter.config.tables import KeyPath
from acp_adapter.errors import Failure
from acp_adapter.text import escape_controls, list_names

_MOST_NAMES = 50


class Problem(Struct, frozen=True):
    """One fault in the config, as the user is told of it."""

    key: str  # the path to the value, joined with dots; empty for the file as a whole
    message: str

    def __str__(self) -> str:
        return escape_controls(f"{self.key}: {self.message}" if self.key else self.message)


class Finding(Struct, frozen=True):
    """A possible problem. It is dropped if a value that it rests on has already been reported as faulty."""

    place: KeyPath
    message: str
    rests_on: tuple[KeyPath, ...] = ()

    @property
    def problem(self) -> Problem:
        return Problem(dotted(self.place), self.message)


class ConfigInvalid(Failure):
    def __init__(self, path: Path, problems: Sequence[Problem]) -> None:
        more = f" (and {len(problems) - 1} more: run `acp-adapter check`)" if len(problems) > 1 else ""
        super().__init__(f"CONFIG_INVALID: {problems[0]}{more} [{escape_controls(str(path))}]")
        self.path = path
        self.problems = tuple(problems)


class AuthRequired(Failure):
    """No model is configured, or the main model has no key."""


def dotted(location: KeyPath) -> str:
    return ".".join(map(str, location))


def listing(names: Collection[str]) -> str:
    return list_names(names, _MOST_NAMES)
