"""A workspace whose files and commands go through the editor, where it offers that."""

from collections.abc import Awaitable, Callable
from typing import Any

from anyio.abc import TaskGroup
from msgspec.structs import replace

from acp_adapter.acp.editor_buffers import BufferTracker, TrackedCommands
from acp_adapter.acp.editor_files import EditorFiles
from acp_adapter.acp.editor_terminal import EditorCommands
from acp_adapter.jsontext import Json
from acp_adapter.workspace.interfaces import Workspace


def through_editor(
    local: Workspace,
    request: Callable[[str, Json], Awaitable[Any]],
    session_id: str,
    read: bool,
    write: bool,
    terminal: bool,
    tasks: TaskGroup,
    tracker: BufferTracker,
) -> Workspace:
    """`tasks` and `tracker` last as long as the connection."""

    async def ask(method: str, params: Json) -> Any:
        return await request(method, {"sessionId": session_id, **params})

    return replace(
        local,
        files=EditorFiles(local, ask, tracker, read, write) if read or write else local.files,
        commands=TrackedCommands(EditorCommands(local, ask, tasks) if terminal else local.commands, tracker),
    )
