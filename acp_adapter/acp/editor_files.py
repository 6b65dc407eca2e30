"""Reads and writes the workspace's UTF-8 files through the editor, so that unsaved text is seen and kept."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from acp_adapter.acp.editor_buffers import BufferTracker
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.rpc.errors import NOT_FOUND, RpcError
from acp_adapter.workspace.disk import explained, is_utf8, make_writable_place, plain
from acp_adapter.workspace.interfaces import Dispute, FileContent, Workspace

_CONFLICT = (
    "The file changed on disk, and the editor holds other text that may be unsaved. "
    "To change it, the user must choose one when asked, or reload or save it."
)
_UNKNOWN = (
    "The editor's text differs from the file on disk, and either could be the newer. "
    "To change it, the user must choose one when asked, or reload or save it."
)


class EditorFiles:
    """`Files` that prefer the editor's buffers, and use the disk for whatever a buffer cannot hold."""

    def __init__(
        self,
        local: Workspace,
        request: Callable[[str, Json], Awaitable[Any]],
        tracker: BufferTracker,
        reads: bool,
        writes: bool,
    ) -> None:
        self._local = local
        self._request = request
        self._tracker = tracker
        self._reads = reads
        self._writes = writes

    async def read(self, path: Path) -> FileContent | None:
        disk = await self._local.files.read(path)
        served = await self._read_buffer(path, disk) if self._reads and self._handles(path, disk) else None
        if served is None:
            self._tracker.comparisons.pop(path, None)
            return disk
        disk = await self._local.files.read(path)  # It may have changed while the editor answered.
        settle = partial(self._tracker.settle, path)
        match await self._tracker.compare(path, disk.data if disk else None, served):
            case "editor":
                return FileContent(served)
            case "both":
                return FileContent(
                    disk.data if disk else served, _CONFLICT, Dispute(served, disk_changed=True, settle=settle)
                )
            case "unknown":
                return FileContent(served, _UNKNOWN, Dispute(served, disk_changed=False, settle=settle))
            case _:
                return disk

    async def write(self, path: Path, data: bytes) -> bytes:
        disk = await self._local.files.read(path)
        last = self._tracker.comparisons.get(path)
        if not (self._writes and self._handles(path, disk, FileContent(data))) or (last and last.newer == "disk"):
            return await self._local.files.write(path, data)
        if last and (last.verbatim or last.newer == "editor"):
            await self._send(path, data)
        else:
            await self._send_plain(path, data)
        saved = await self.read(path)
        return saved.data if saved else data

    def _handles(self, path: Path, *versions: FileContent | None) -> bool:
        texts = [bytes(path), *(version.data for version in versions if version)]
        return bool(self._local.root_of(path)) and all(map(_is_safe_in_a_buffer, texts))

    def _name(self, path: Path) -> str:
        """The editor knows the project by the name that it gave, which may lead through a link."""
        root = self._local.roots[0]
        return str(self._local.cwd / path.relative_to(root) if path.is_relative_to(root) else path)

    async def _read_buffer(self, path: Path, disk: FileContent | None) -> bytes | None:
        try:
            response = await self._request("fs/read_text_file", {"path": self._name(path)})
        except RpcError as error:
            if disk is None or error.code == NOT_FOUND:  # Editors differ in how they report a missing file.
                return None
            raise Failure(f"The editor could not read {path}: {error.message}") from None
        match response:
            case {"content": str(text)}:
                return text.encode() if text or disk else None  # Some open an empty buffer for a missing file.
        raise Failure(f"The editor gave no text for {path}.")

    async def _send(self, path: Path, data: bytes) -> None:
        with explained("write", path):
            make_writable_place(path)
        try:
            await self._request("fs/write_text_file", {"path": self._name(path), "content": data.decode()})
        except RpcError as error:
            raise Failure(f"The editor could not write {path}: {error.message}") from None

    async def _send_plain(self, path: Path, data: bytes) -> None:
        """An editor that hides a BOM and CRLF must not be sent them, but may not put them back as they were."""
        await self._send(path, plain(data))
        saved = await self._local.files.read(path)
        if saved and saved.data != data and plain(saved.data) == plain(data):
            await self._local.files.write(path, data)


def _is_safe_in_a_buffer(data: bytes) -> bool:
    """Some editors turn a lone CR into a line break."""
    return b"\0" not in data and data.count(b"\r") == data.count(b"\r\n") and is_utf8(data)
