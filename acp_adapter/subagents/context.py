"""What a session lends to its subagents for one turn."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from acp_adapter.agent.loop import Agent
from acp_adapter.project.profiles import Profile
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.tools.base import Tool
from acp_adapter.workspace.interfaces import Workspace


class DelegationContext(Struct, kw_only=True):
    main: Agent
    source: ConfigSource
    settings: Callable[[], Settings]  # reads the config again, and raises if it is broken now
    session_default: Callable[[], str | None]
    profiles: Mapping[str, Profile]
    tools: Sequence[Tool]  # never the delegation tools: subagents cannot spawn subagents
    project: str  # the parts of the system prompt that every agent gets
    place: str
    local: Workspace  # the disk, with no editor in between
    worktrees: Path
    tasks: TaskGroup
    slots: anyio.CapacityLimiter
    running: dict[str, anyio.CancelScope] = {}  # by agent id
    noticed: set[str] = set()  # so that a swarm gives each notice once
