"""Deals with the guarded files that appear while a sandboxed command runs. No mount can guard a name in advance."""

import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

import anyio

from acp_adapter.config.home import home
from acp_adapter.events import Card, Notice, PermissionOption, PermissionRequest, Verbatim
from acp_adapter.permissions.confinement import Confiner
from acp_adapter.text import escape_controls, valid_utf8
from acp_adapter.tools.base import ToolContext

_ANSWERS = (
    PermissionOption("allow_once", "Put them back", "allow_once"),
    PermissionOption("reject_once", "Leave them out", "reject_once"),
)


class NewGuardedFiles:
    """The guarded files that appeared during one command. The user may have made one, so none is deleted."""

    def __init__(self, line: str, confiner: Confiner, context: ToolContext) -> None:
        self._line, self._confiner, self._context = line, confiner, context
        self._folder = home() / "set-aside" / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._moved: dict[str, Path] = {}
        self._notes: list[str] = []

    @property
    def report(self) -> str:
        return "\n".join(f"[{note}]" for note in self._notes)

    async def set_aside(self, *, only_named: bool = False) -> None:
        """Move them to where they do nothing. With `only_named`, any that the line does not name is only reported."""
        with anyio.CancelScope(shield=True):
            for note in await anyio.to_thread.run_sync(self._move_new, only_named):
                self._notes.append(note)
                self._context.host.emit(Notice(note))

    async def offer_back(self, call_id: str) -> None:
        if not self._moved:
            return
        reason = f"These can run commands or instruct an agent, or a rule guards them: {_names(self._moved)}."
        card = Card(f"Keep the guarded files that appeared during: {self._line}", "execute", (Verbatim(reason),))
        if not await self._context.permissions.confirm(PermissionRequest(call_id, card, _ANSWERS), self._context):
            self._notes.append("Do not make them another way.")
            return
        self._context.permissions.edited.update(self._moved)
        async with self._context.recording():
            left = await anyio.to_thread.run_sync(self._put_back)
        exceptions = f", except for {_names(left)}" if left else ""
        self._notes.append(f"The user had them put back{exceptions}.")

    def _move_new(self, only_named: bool) -> list[str]:
        paths = self._confiner.new_guarded_files()
        suspects = [path for path in paths if not only_named or os.path.basename(path) in self._line]
        moved = {path: target for path in suspects if _move(Path(path), target := self._place_for(path))}
        self._moved |= moved
        appeared, notes = "Guarded files appeared while a sandboxed command ran", []
        if moved:
            notes.append(f"{appeared}: {_names(moved)}. It may not make those, so they were moved to {self._folder}.")
        if left := [path for path in paths if os.path.lexists(path)]:
            notes.append(f"{appeared}: {_names(left)}. Review any that you did not make.")
        return notes

    def _place_for(self, path: str) -> Path:
        """A background command can make the same file twice."""
        place = self._folder / path.lstrip("/")
        return place.with_name(f"{place.name}-{os.urandom(2).hex()}") if os.path.lexists(place) else place

    def _put_back(self) -> list[str]:
        """Gives those that stay, such as one that the user has saved anew meanwhile."""
        return [path for path, kept in self._moved.items() if os.path.lexists(path) or not _move(kept, Path(path))]


def _move(source: Path, target: Path) -> bool:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)
    except OSError:
        return False
    return True


def _names(paths: Iterable[str]) -> str:
    return escape_controls(valid_utf8(", ".join(paths)))
