"""What a tool is: a spec for the model, and a way to turn arguments into an action that can be shown, asked and run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.events import Card, PlanEntry
from acp_adapter.host import Host
from acp_adapter.jsontext import Json
from acp_adapter.keys import withhold
from acp_adapter.messages import Content, ToolSpec
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.workspace.interfaces import Workspace

if TYPE_CHECKING:
    from acp_adapter.permissions.authorization import Permissions
    from acp_adapter.tools.jobs import Jobs


class ToolError(Failure):
    """The call failed; the model reads the message."""


class Outcome(Struct, frozen=True, kw_only=True):
    content: str | tuple[Content, ...]  # for the model
    card: Card | None = None  # for the user; None keeps the action's card
    failed: bool = False
    seen: dict[str, str] = {}  # path to a digest of the file as this agent now knows it
    changed: tuple[str, ...] = ()  # absolute paths
    plan: tuple[PlanEntry, ...] | None = None


class Action(Struct, frozen=True):
    card: Card
    run: Callable[[], Awaitable[Outcome]]
    access_requests: tuple[AccessRequest, ...] = ()


@dataclass(slots=True, kw_only=True)
class ToolContext:
    """What one agent's tools work with."""

    workspace: Workspace
    host: Host
    permissions: Permissions
    jobs: Jobs
    scratch: Path  # the session's folder for long output and pasted images; made on first use, free to read
    inherited_scratch: tuple[Path, ...] = ()  # those of the sessions that this one was forked from
    seen: dict[str, str]
    secrets: Callable[[], Set[str]] = frozenset
    read_only: bool = False
    # These two follow the model that is in use.
    output_limit: int = 30_000
    sees_images: bool = False

    def without_keys(self, text: str) -> str:
        """For text from outside, before it is cut, saved or shown: half of a key would no longer be recognised."""
        return withhold(text.encode(errors="replace"), self.secrets()).decode()


class Tool(Struct, frozen=True):
    spec: ToolSpec
    # Takes the call's id and arguments. Changes nothing, and raises `Failure` for a call that cannot run.
    prepare: Callable[[str, Json, ToolContext], Awaitable[Action]]
    effect: Literal["reads", "edits", "runs"]
