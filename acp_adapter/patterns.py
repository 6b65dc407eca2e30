"""Helpers for patterns: regular expressions that are compiled on first use, and braces in globs."""

import re
from typing import Any, cast

from acp_adapter.errors import Failure

_MAX_GLOBS = 256


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """For a module that loads at start-up and seldom needs the pattern.

    It has a pattern's methods, but cannot be passed to the functions of `re`.
    """
    return cast(re.Pattern[str], _LazyPattern(source, flags))


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, found)  # Later calls go straight to the compiled pattern.
        return found


def expand_braces(glob: str) -> list[str]:
    """Expands `{a,b}`, which git's globs lack."""
    globs, braces = [glob], re.compile(r"\{([^{}]*,[^{}]*)\}")
    while found := next(filter(None, map(braces.search, globs)), None):
        globs.remove(found.string)
        globs += [found.string[: found.start()] + word + found.string[found.end() :] for word in found[1].split(",")]
        if len(globs) > _MAX_GLOBS:
            raise Failure(f"The glob has over {_MAX_GLOBS} alternatives. Use a simpler one.")
    return globs
