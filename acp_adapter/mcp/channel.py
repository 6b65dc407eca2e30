"""What the MCP client needs from a transport. `stdio.py` and `http.py` each provide it."""

from collections.abc import Callable, Set
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from acp_adapter.config.schema import McpServerConfig
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json

CLIENT_NAME = "acp-adapter"
CLOSE_SECONDS = 0.3  # A server has this long to exit, or to answer the request that ends its session.


class ServerSetup(Struct, frozen=True):
    """All that is needed to reach one server."""

    name: str
    config: McpServerConfig
    cwd: Path
    hidden: Callable[[], Set[str]]  # the variables that a child must not inherit
    withhold: Callable[[str], None]  # What it is given is then treated like a key.


class ConnectionLost(Failure):
    """The server is gone, or has forgotten our session."""


class Channel(Protocol):
    """An open connection whose protocol version is agreed. Results are plain JSON, as the server sent them.

    A server's error is raised as `RpcError`, the end of the connection as `ConnectionLost`, and the rest as `Failure`.
    """

    has_tools: bool
    instructions: str

    async def list_tools(self, cursor: str | None) -> Json: ...

    async def call_tool(self, name: str, arguments: Json) -> Json: ...

    async def subscribe(self) -> None:
        """Ask to hear of changes to the tools, for as long as this runs. A server with a handshake tells us unasked."""
