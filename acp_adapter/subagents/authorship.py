"""Works out which of the user's files each subagent without isolation has changed, by tools or by commands.

File tools say what they write. Commands do not, so the files are listed before the first subagent of a call starts, and
again when one that ran commands finishes. A changed file goes to the subagent whose command was running at the file's
time. If several were, it goes to those whose command names the file, and otherwise it is unsure.
"""

import math
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec import Struct

from acp_adapter.events import Card, Event, ToolStarted, ToolUpdated

_CLOCK_LAG = 0.01  # The clock that stamps files lags behind the system's by up to a tick.
OUR_CALLS = ("Verify", "Confirm", "Setup")  # These are made for a check, and not by the model.
_NAME = re.compile(r"[\w.@+-]+")

_Period = tuple[float, float]  # the earliest and the latest that something can have happened


class Changes(Struct, frozen=True):
    """The files that one subagent changed."""

    paths: list[str] = []
    unsure: list[str] = []  # changed by its command, or by another subagent's that ran at the same time
    existing: list[str] = []  # those of both that were there before, and so were edited or deleted
    complete: bool = True  # If not, its commands may have changed other files too.


class _Command(Struct):
    """When one of a subagent's commands ran, and the names in it."""

    words: set[str]
    in_background: bool
    start: float
    end: float = math.inf
    pending: bool = True

    def ran_during(self, period: _Period) -> bool:
        return self.start - _CLOCK_LAG <= period[1] and self.end >= period[0]


class FileAuthor:
    """What one subagent did that can change files."""

    def __init__(self, written: Sequence[str]) -> None:
        """`written` is the growing list of the paths that its file tools wrote."""
        self._written, self._written_before = written, len(written)
        self.commands: dict[str, _Command] = {}
        self.found = Changes()  # as of its latest report

    @property
    def written(self) -> list[str]:
        return list(dict.fromkeys(self._written[self._written_before :]))

    def observe(self, event: Event) -> None:
        match event:
            case ToolStarted(call_id, name, Card(title, "execute" | "other"), arguments) if name not in OUR_CALLS:
                words = set(_NAME.findall(f"{title} {arguments.get('command')}"))
                self.commands[call_id] = _Command(words, bool(arguments.get("run_in_background")), time.time())
            case ToolUpdated(call_id, status) if command := self.commands.get(call_id):
                if status == "in_progress" and command.pending:  # Until now it may have waited for permission.
                    command.start, command.pending = time.time(), False
                elif status in ("completed", "failed") and not command.in_background:
                    command.end = time.time()


class Authorship:
    """Attributes changed files to the subagents of one call. `authors` has those of the whole turn."""

    def __init__(self, folder: Path, authors: list[FileAuthor]) -> None:
        self._folder, self._authors = folder, authors
        self._lock = anyio.Lock()
        self._listings = 0  # how many have begun
        self._before: dict[str, str] | None = None
        self._changed: dict[str, _Period] | None = None

    async def watch(self, author: FileAuthor) -> None:
        self._authors.append(author)
        async with self._lock:
            if not self._listings:
                self._before = await self._list()

    async def update(self, author: FileAuthor) -> None:
        """Call this once its commands have ended, and before a check, which may write files too."""
        for command in author.commands.values():
            command.end = min(command.end, time.time())
        before, paths = self._before or {}, {os.path.realpath(path): path for path in author.written}
        unsure: list[str] = []
        changed = None
        if author.commands and anyio.current_effective_deadline() > anyio.current_time():  # A cancel must not wait.
            changed = await self._changed_now()
        if changed is not None:
            # A file that is as it was is no change. A new one may be ignored, and so in neither listing.
            paths = {real: path for real, path in paths.items() if real in changed or real not in before}
            sure, unsure = self._by_commands(author, {path: changed[path] for path in sorted(changed.keys() - paths)})
            paths |= {path: path for path in sure}
        existing = [path for path in (*paths.values(), *unsure) if os.path.realpath(path) in before]
        complete = changed is not None or not author.commands
        author.found = Changes([*paths.values()], unsure, existing, complete)

    async def _changed_now(self) -> dict[str, _Period] | None:
        """Subagents that finish while a listing is being made share the next one."""
        begun = self._listings
        async with self._lock:
            if self._before is not None and self._listings == begun:
                self._changed = None
                if (now := await self._list()) is not None:
                    self._changed = {path: _time_of_change(path) for path, _ in self._before.items() ^ now.items()}
            return self._changed

    async def _list(self) -> dict[str, str] | None:
        from acp_adapter.workspace.fingerprints import fingerprints

        self._listings += 1
        with suppress(OSError):
            return await fingerprints(self._folder)
        return None

    def _by_commands(self, author: FileAuthor, changed: dict[str, _Period]) -> tuple[list[str], list[str]]:
        """The files that its commands changed, and those that another subagent's may have changed instead."""
        sure: list[str] = []
        unsure: list[str] = []
        known, others = set(author.found.paths), [each for each in self._authors if each is not author]
        written = {path for each in others for path in each.written}
        rivals = [command for each in others for command in each.commands.values()]
        for path, period in changed.items():
            name, own = os.path.basename(path), [each for each in author.commands.values() if each.ran_during(period)]
            if path in known or any(name in command.words for command in own):
                sure.append(path)
            elif own and path not in written:
                running = [command for command in rivals if command.ran_during(period)]
                if not any(name in command.words for command in running):
                    (unsure if running else sure).append(path)
        return sure, unsure


def _time_of_change(path: str) -> _Period:
    """A file was deleted no later than its folder last changed."""
    with suppress(OSError):
        return (changed := os.lstat(path).st_ctime), changed
    for folder in Path(path).parents:
        with suppress(OSError):
            return 0, folder.lstat().st_ctime
    return 0, math.inf
