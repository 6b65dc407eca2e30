"""Asks the user which text to change, when the editor's and the disk's differ and either could be the newer."""

from functools import partial
from pathlib import Path

from acp_adapter.events import Card, Location, PermissionOption, Verbatim
from acp_adapter.host import ask_on_card
from acp_adapter.text import valid_utf8
from acp_adapter.tools.base import ToolContext
from acp_adapter.tools.diffs import show_change
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.interfaces import Dispute, FileContent

_EDITOR = PermissionOption("editor", "Use the editor's text", "allow_once")
_ALWAYS = PermissionOption("always", "Use the editor's text, and stop asking", "allow_always")
_DISK = PermissionOption("disk", "Use the file on disk", "allow_once")
_NEITHER = PermissionOption("reject_once", "Change nothing", "reject_once")
_REASON = "The editor's text differs from the file on disk, as shown. Using it replaces the file on disk."


class AskingFiles:
    """An agent's files, for whatever reads one in order to change it."""

    def __init__(self, context: ToolContext) -> None:
        self._context, self._files = context, context.workspace.files

    async def read(self, path: Path) -> FileContent | None:
        content = await self._files.read(path)
        if not (content and content.dispute):
            return content
        await self._ask(path, content.dispute)
        return await self._files.read(path)

    async def write(self, path: Path, data: bytes) -> bytes:
        return await self._files.write(path, data)

    async def _ask(self, path: Path, dispute: Dispute) -> None:
        context, name, saved = self._context, valid_utf8(path), await DiskFiles().read(path)
        shown = (Verbatim(_REASON), *show_change(name, saved.data if saved else None, dispute.buffer))
        card = Card(f"Which text of {valid_utf8(path.name)} is current?", "other", shown, (Location(name),))
        answers = (_DISK, _EDITOR, _NEITHER) if dispute.disk_changed else (_EDITOR, _ALWAYS, _DISK, _NEITHER)
        ask = partial(context.permissions.choose, host=context.host, in_yolo=True)
        chosen = await ask_on_card(context.host, "Choose", card, answers, ask=ask)
        if chosen in (_EDITOR, _ALWAYS, _DISK):
            dispute.settle("disk" if chosen == _DISK else "always the editor" if chosen == _ALWAYS else "editor")
