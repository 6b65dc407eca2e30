"""Settles, for undo, whether an editor's buffer or the disk is the newer, where the editor alone cannot tell.

Undo knows more: if the disk is as the turn left it, a buffer either holds the turn's change or was never reloaded.
"""

from collections.abc import Mapping
from pathlib import Path

from acp_adapter.workspace.disk import DiskFiles, plain
from acp_adapter.workspace.git.merge import Conflict, merge
from acp_adapter.workspace.git.versions import Change, Version
from acp_adapter.workspace.interfaces import FileContent, Files


class SettledFiles:
    """The editor's `Files`, with each dispute decided by what the turn is known to have written."""

    def __init__(self, editor: Files, reversals: Mapping[Path, Change]) -> None:
        """Each reversal leads from the file as the turn left it to the file as it was."""
        self._editor, self._reversals, self._disk = editor, reversals, DiskFiles()
        self._newer: dict[Path, Files] = {}

    async def read(self, path: Path) -> FileContent | None:
        self._newer.pop(path, None)
        content = await self._editor.read(path)
        if not content or not content.dispute:
            return content
        reversal, saved = self._reversals[path], await self._disk.read(path)
        if not (saved and reversal.before and plain(saved.data) == plain(reversal.before.data)):
            return content
        if await _lacks_the_change(Version(content.dispute.buffer, reversal.before.mode), reversal):
            self._newer[path] = self._disk
            return saved
        self._newer[path] = self._editor
        return FileContent(content.dispute.buffer)

    async def write(self, path: Path, data: bytes) -> bytes:
        saved = await self._newer.get(path, self._editor).write(path, data)
        if plain(saved) != plain(data) and await self._disk.read(path) == FileContent(saved):
            return await self._disk.write(path, data)  # The editor formatted it on saving, and the bytes must be exact.
        # An editor that does not save leaves the two in dispute, and would then report the disk's version.
        return data if path in self._newer else saved


async def _lacks_the_change(buffer: Version, reversal: Change) -> bool:
    try:
        with_it = await merge(reversal.after, buffer, reversal.before)
    except Conflict:  # The user has typed over the changed lines. Undo finds the same conflict, and names the file.
        return False
    return with_it is not None and plain(with_it.data) != plain(buffer.data)
