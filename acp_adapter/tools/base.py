"""The types that every tool uses. A tool turns a call's arguments into an action, which the runner then runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.events import Card, PlanEntry
from acp_adapter.host import Host
from acp_adapter.jsontext import Json
from acp_adapter.keys import redact_cut_keys, redact_encoded
from acp_adapter.messages import Content, Text, ToolCall, ToolSpec
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.tools.output import clip
from acp_adapter.workspace.interfaces import Workspace

if TYPE_CHECKING:
    from acp_adapter.permissions.authorization import Permissions
    from acp_adapter.tools.jobs import Jobs
    from acp_adapter.undo.recorder import ChangeRecorder


# Calls that read or delegate may run side by side. The others run one at a time.
Effect = Literal["reads", "edits", "runs", "delegates"]


class ToolError(Failure):
    """The call failed; the model reads the message."""


class Outcome(Struct, frozen=True, kw_only=True):
    """The result of a tool call."""

    content: str | tuple[Content, ...]  # for the model
    card: Card | None = None  # for the user; None keeps the action's card
    failed: bool = False
    seen: dict[str, str] = {}  # path to a digest of the file as this agent now knows it
    changed: tuple[str, ...] = ()  # absolute paths
    plan: tuple[PlanEntry, ...] | None = None

    @property
    def parts(self) -> tuple[Content, ...]:
        return (Text(self.content),) if isinstance(self.content, str) else self.content


class Action(Struct, frozen=True):
    """A call that is ready to run, with what to show of it and what it needs permission for."""

    card: Card
    run: Callable[[], Awaitable[Outcome]]
    access_requests: tuple[AccessRequest, ...] = ()


class ToolHooks(Protocol):
    """The points at which the user's hooks run. `hooks.py` implements and describes them."""

    async def before_tool(self, call: ToolCall, action: Action, context: ToolContext) -> None: ...
    async def before_requests(self, call_id: str, requests: Sequence[AccessRequest], context: ToolContext) -> None: ...
    async def after_tool(self, call: ToolCall, action: Action, outcome: Outcome, context: ToolContext) -> Outcome: ...
    async def before_stop(self, continuations: int, context: ToolContext, *, is_main: bool) -> str: ...


@dataclass(slots=True, kw_only=True)
class ToolContext:
    """What one agent's tools work with."""

    workspace: Workspace
    host: Host
    permissions: Permissions
    jobs: Jobs
    changes: ChangeRecorder | None = None  # for /undo
    hooks: ToolHooks | None = None
    scratch: Path  # the session's folder for long output and pasted images; made on first use, free to read
    inherited_scratch: tuple[Path, ...] = ()  # those of the sessions that this one was forked from
    seen: dict[str, str]
    secrets: Callable[[], Set[str]] = frozenset
    read_only: bool = False
    before_check: Callable[[], Awaitable[None]] | None = None  # A trial puts the tests back here.
    check_seconds: int = 3600  # A trial lowers it, since it knows how long its check takes.
    cut_output: dict[str, str] = field(default_factory=dict)  # what each cancelled command had printed, by call id
    # These two follow the model that is in use.
    output_limit: int = 30_000
    sees_images: bool = False

    def recording(self, line: str = "", *, only_reads: bool = False) -> AbstractAsyncContextManager[None]:
        """Run another program within this, so that /undo covers what it changes. A worktree's copy needs no record."""
        only_a_copy = self.workspace.isolated and len(self.workspace.roots) == 1
        return self.changes.command(line) if self.changes and not (only_reads or only_a_copy) else nullcontext()

    def clip(self, text: str, keep: Literal["head", "tail"] = "head") -> str:
        """Cuts a result to the size that the model can take, and saves the whole."""
        return clip(text, self.output_limit, self.scratch, keep)

    def without_keys(self, text: str) -> str:
        """Call this on text from outside before cutting, saving or showing it."""
        return redact_cut_keys(text.encode(errors="replace").decode(), self.secrets())

    async def without_secrets(self, output: str, line: str = "", *, confined: bool = False) -> str:
        """Withholds keys, and what secret files hold, from the output of an MCP server, a hook or a command `line`."""
        output = redact_encoded(self.without_keys(output), self.secrets())
        return await self.permissions.redact_output(output, line, self, confined=confined)


class Tool(Struct, frozen=True):
    """A tool's description for the model, and the function that prepares its calls."""

    spec: ToolSpec
    # Takes the call's id and arguments. Changes nothing, and raises `Failure` for a call that cannot run.
    prepare: Callable[[str, Json, ToolContext], Awaitable[Action]]
    effect: Effect
    instructions: str = ""  # For the system prompt of an agent that has this tool. Tools may share one text.
