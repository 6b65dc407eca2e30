"""The inputs of a permission check: the access that an action wants, and the agent that wants it."""

from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from acp_adapter.host import Host
from acp_adapter.workspace.interfaces import Workspace

Access = Literal["read", "edit", "command", "fetch", "mcp", "use"]
# The two sandboxes, by what a command in them can write.
Confinement = Literal["read-only", "workspace"]


class AccessRequest(Struct, frozen=True):
    """Something that an action needs permission for."""

    tool: str
    access: Access
    target: str  # an absolute path, a command line, a URL, or an MCP tool's name
    confinements: tuple[Confinement, ...] = ()  # the sandboxes in which a command could do its job
    leaves_sandbox: bool = False  # The model passed `sandbox = false`.


class Requester(Protocol):
    """What permissions need to know about the agent that makes a request."""

    workspace: Workspace
    host: Host
    read_only: bool
    scratch: Path
    inherited_scratch: tuple[Path, ...]
    seen: dict[str, str]
