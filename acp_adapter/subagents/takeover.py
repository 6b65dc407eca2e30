"""Tells the changes of a model that took a task over from those that it found in place."""

import os
from collections.abc import Mapping

from acp_adapter.subagents.authorship import Changes

# By real path, each file that a task has changed so far, with a hash of what it holds. None for a deleted one.
FileStates = Mapping[str, int | None]


class Takeover:
    """Compares the files before and after each attempt, since a check or a merge may change them in between."""

    def __init__(self) -> None:
        self._first: dict[str, int | str | None] = {}
        self._last: dict[str, int | str | None] = {}
        self._known = True

    def note(self, before: FileStates | None, after: FileStates | None) -> None:
        """None stands for files that could not be read."""
        if before is None or after is None:
            self._known = False
            return
        for path, _ in before.items() ^ after.items():
            self._first.setdefault(path, before.get(path, "untouched"))
            self._last[path] = after.get(path, "untouched")

    def share_of(self, changes: Changes) -> Changes:
        """The part of the task's changes that is surely this model's."""
        own = {path for path, state in self._first.items() if self._known and state != self._last[path]}
        paths = [path for path in changes.paths if os.path.realpath(path) in own]
        inherited = [path for path in paths if isinstance(self._first[os.path.realpath(path)], int)]
        return Changes(paths, existing=[*changes.existing, *inherited])
