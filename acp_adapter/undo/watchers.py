"""Watches all of a session's workspace while commands run: each root, and each repository nested in one."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import anyio

from acp_adapter.config.home import home
from acp_adapter.errors import Failure
from acp_adapter.text import list_names, valid_utf8
from acp_adapter.undo.checkpoints import Checkpoints, Remark, Source, Step
from acp_adapter.workspace.git.versions import same
from acp_adapter.workspace.git.watcher import Watcher, WatchReport

_MOST_FOLDERS = 32
_SECONDS = 15
_SESSIONS_KEPT_WARM = 8


class Watchers:
    """The watchers of one turn. They are loaded anew for each, since another process may have had the turn before."""

    def __init__(
        self, checkpoints: Checkpoints, roots: Sequence[Path], given_up: dict[Path, str], warn: Callable[[str], None]
    ) -> None:
        """`given_up` has the folders that cannot be watched, with the reason. The session does not try them again."""
        self._checkpoints, self._given_up, self._warn = checkpoints, given_up, warn
        self._roots = [root for root in dict.fromkeys(roots) if not set(root.parents) & set(roots)]
        self._place = checkpoints.folder / "watched"
        self._watchers: dict[Path, Watcher] = {}
        self._looked = 0
        self.ignored_file_is_gone = False  # whether the last call of `changes` missed one

    async def catch_up(self) -> None:
        """Take note of the files as they are. What has changed since the last look is not the agent's work."""
        self._looked, folders = time.time_ns(), list(self._roots)
        watchers: dict[Path, Watcher] = {}
        for folder in folders:  # It grows as nested repositories are found.
            if len(watchers) >= _MOST_FOLDERS and folder not in self._given_up:
                self._given_up[folder] = "the workspace has too many repositories"
            if folder not in self._given_up and (watcher := await self._caught_up(folder)):
                watchers[folder] = watcher
                folders += watcher.repositories
        self._watchers = watchers

    async def changes(self, source: Source) -> list[Step | Remark]:
        """What has changed since the last look, and what may have changed unseen."""
        since, self._looked = self._looked, time.time_ns()
        entries: list[Step | Remark] = []
        self.ignored_file_is_gone = False
        for folder, watcher in list(self._watchers.items()):
            try:
                with anyio.fail_after(_SECONDS):
                    report = await watcher.look(report=True)
                entries += _entries(watcher.top, report, source, since)
                self.ignored_file_is_gone |= bool(report.ignored_gone)
            except (Failure, OSError) as error:
                entries.append(_unwatched([folder], _reason(error)))
                del self._watchers[folder]
                await self._forget(folder)
        for reason in dict.fromkeys(self._given_up.values()):
            entries.append(_unwatched([path for path, why in self._given_up.items() if why == reason], reason))
        others = list(self._steps_of_other_sessions(since)) if entries and since else []
        return [entry for entry in entries if not (isinstance(entry, Step) and _is_among(entry, others))]

    def saved_since(self, since: int) -> set[bytes]:
        return {bytes(path) for watcher in self._watchers.values() for path in watcher.saved_since(since)}

    def resume(self) -> None:
        """Go on from the last look of a process that has died."""
        folders = list(self._roots)
        for folder in folders:
            if watcher := self._load(folder):
                self._watchers[folder] = watcher
                folders += watcher.repositories

    async def _caught_up(self, folder: Path) -> Watcher | None:
        with suppress(Failure, OSError), anyio.fail_after(_SECONDS):
            if (watcher := self._watchers.get(folder) or self._load(folder)) and not watcher.needs_new_baseline:
                await watcher.look(report=False)
                return watcher
        await self._forget(folder)
        try:
            self._checkpoints.make_folder()
            await anyio.to_thread.run_sync(self._remove_idle_watchers)
            with anyio.fail_after(_SECONDS):
                return await Watcher.create(self._place_of(folder), folder, home().resolve())
        except (Failure, OSError) as error:
            await self._forget(folder)
            self._given_up[folder] = reason = _reason(error)
            message = f"/undo cannot take back what commands change in {folder}: {reason}."
            self._warn(valid_utf8(f"{message} It still covers the file tools' edits."))
            return None

    def _load(self, folder: Path) -> Watcher | None:
        return Watcher.load(self._place_of(folder), folder, home().resolve())

    def _place_of(self, folder: Path) -> Path:
        return self._place / sha256(bytes(folder)).hexdigest()[:16]

    async def _forget(self, folder: Path) -> None:
        if (place := self._place_of(folder)).exists():
            await anyio.to_thread.run_sync(shutil.rmtree, place, True)

    def _remove_idle_watchers(self) -> None:
        """A baseline can be large, and can be made again. So only the sessions that were used last keep theirs."""
        with suppress(OSError):
            places = self._checkpoints.folder.parent.glob("*/watched")
            for place in sorted(places, key=lambda each: -each.parent.stat().st_mtime)[_SESSIONS_KEPT_WARM:]:
                if place != self._place and not Checkpoints(place.parent).running_file.exists():
                    shutil.rmtree(place, ignore_errors=True)

    def _steps_of_other_sessions(self, since: int) -> Iterator[Step]:
        """Their edits, and the changes of their commands that began and ended while ours ran."""
        ours = self._checkpoints.folder
        for folder in ours.parent.iterdir():
            with suppress(OSError):
                # A turn that appends to its checkpoint also sets its folder's time.
                if folder != ours and folder.stat().st_mtime_ns >= since:
                    yield from Checkpoints(folder).steps_since(since)


def _entries(top: Path, report: WatchReport, source: Source, since: int) -> Iterator[Step | Remark]:
    for change in report.changes:
        path, written = os.fsencode(top / change.name), report.written.get(change.name)
        yield Step(path, change.before, change.after, source, since, written=written)
    if report.ignored_moved:
        yield Remark(f"These are ignored, so they stay where a command put them: {list_names(report.ignored_moved)}.")
    if report.unrecorded:
        why = "too large, ignored until then, or a new repository"
        yield Remark(f"These were not recorded ({why}): {list_names(report.unrecorded)}.")
    if report.head_moved:
        yield Remark(
            valid_utf8(f"A command committed or switched branch in {top}. Git's own state stays: see git reflog.")
        )


def _unwatched(folders: Sequence[Path], reason: str) -> Remark:
    return Remark(valid_utf8(f"What commands changed in {list_names(map(str, folders))} was not recorded: {reason}."))


def _reason(error: Exception) -> str:
    return "it takes too long to scan" if isinstance(error, TimeoutError) else str(error).rstrip(".")


def _is_among(step: Step, others: Sequence[Step]) -> bool:
    return any(other.path == step.path and same(other.after, step.after) for other in others)
