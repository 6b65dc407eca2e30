"""Records the changes of the running turn in its checkpoint.

The user can edit files during a turn, so the turn is not compared as a whole. Whatever writes a file itself reports
both versions here. A command cannot, so `commands` finds its changes. Until one of the two happens, a turn costs
nothing: no file is written and no process starts.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acp_adapter.config.home import home, worktrees_folder
from acp_adapter.errors import Failure
from acp_adapter.text import valid_utf8
from acp_adapter.undo.checkpoints import Checkpoints, CheckpointWriter, Remark, Step
from acp_adapter.workspace.git.folders import empty_folder_above
from acp_adapter.workspace.git.versions import Version, status_of
from acp_adapter.workspace.interfaces import Files

if TYPE_CHECKING:
    from acp_adapter.undo.commands import BackgroundCommand, CommandRecorder


def checkpoints_of(session_id: str) -> Checkpoints:
    return Checkpoints(home() / "checkpoints" / session_id)


class ChangeRecorder:
    """One session's recorder, which its subagents share."""

    def __init__(self, checkpoints: Checkpoints, roots: Sequence[Path], warn: Callable[[str], None]) -> None:
        self.checkpoints = checkpoints
        self._roots = roots
        self._writer = CheckpointWriter(checkpoints, warn)
        self._given_up: dict[Path, str] = {}  # the folders that cannot be watched, with the reason
        self._commands: CommandRecorder | None = None  # made by a turn's first command
        self._outlived: Path | None = None  # the last turn's checkpoint, if a background command outlived that turn

    @property
    def has_changes(self) -> bool:
        """Whether the running turn has recorded anything yet."""
        return not self._writer.is_empty

    @asynccontextmanager
    async def turn(self, title: str) -> AsyncIterator[None]:
        """The caller holds the session's lock, so no other process is using its checkpoints."""
        was_killed = os.path.exists(self.checkpoints.running_file)
        if was_killed or (self._outlived and [self._outlived] == self.checkpoints.paths("*")[:1]):
            await self._new_command_recorder().complete_last_turn()
        self._outlived = None
        self._writer.begin(title)
        try:
            yield
        finally:
            commands, self._commands = self._commands, None
            with anyio.CancelScope(shield=True):
                if commands and await commands.finish():
                    self._outlived = self._writer.path
            self._writer.end()

    def command(self, line: str = "") -> AbstractAsyncContextManager[None]:
        """Run a program within this context. Give its shell line if it has one."""
        self._commands = self._commands or self._new_command_recorder()
        return self._commands.running(line)

    def note_activity(self, files: Sequence[str] = ()) -> None:
        """A tool of another ACP agent starts or ends now, within one `command`. `files` are those that it edits."""
        if self._commands:
            self._commands.note_activity(files)

    def add_job(self, job: BackgroundCommand) -> None:
        """Call this within `command`, for a command that goes on in the background. Outside it, this does nothing."""
        if self._commands:
            self._commands.add_job(job)

    async def before_edit(self) -> None:
        """Record what running commands have done so far, so that each file's steps are in order."""
        if self._commands:
            await self._commands.record_so_far()

    def edited(self, path: Path, before: Version | None, after: Version | None) -> None:
        if path.is_relative_to(worktrees_folder().resolve()):
            return
        step = Step(bytes(path), before, after, since=time.time_ns())
        if any(path.is_relative_to(root) for root in self._roots):
            self._writer.add([step])
            if self._commands:
                self._commands.edited[step.path] = after
        elif not step.is_folder:
            self._writer.add([Remark(valid_utf8(f"{path} is outside the workspace, so it stays as it is."))])

    async def write(self, files: Files, path: Path, before: bytes | None, after: bytes) -> bytes:
        """Like `files.write`. The edit is recorded first, so that no crash can leave it unrecorded."""
        mode = status.st_mode if (status := status_of(path.parent, path.name)) else stat.S_IFREG | 0o644
        old, new = None if before is None else Version(before, mode), Version(after, mode)
        if before is None and (empty := empty_folder_above(path)):
            folder, version = empty
            self.edited(folder, version, version)
        self.edited(path, old, new)
        try:
            saved = await files.write(path, after)
        except Failure:
            self.edited(path, new, old)
            raise
        if saved != after:
            self.edited(path, new, Version(saved, mode))
        return saved

    def _new_command_recorder(self) -> CommandRecorder:
        from acp_adapter.undo.commands import CommandRecorder

        return CommandRecorder(self._writer, self._roots, self._given_up)
