"""What a session gives its subagents for one turn."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct, field

from acp_adapter.agent.calls import CallLog
from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.loop import Agent, AgentFactory
from acp_adapter.costs.account import Account
from acp_adapter.costs.recorder import AttemptRecorder
from acp_adapter.project.profiles import Profile
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.subagents.checks.merge_queue import MergeQueue
from acp_adapter.tools.base import Tool, ToolContext
from acp_adapter.workspace.interfaces import Workspace

if TYPE_CHECKING:
    from acp_adapter.subagents.authorship import FileAuthor


class Parent(Struct, frozen=True):
    """All that subagents may use of the agent that starts them."""

    conversation: Conversation  # records each spawn, and opens the subagents' own conversations
    calls: CallLog  # takes the results of `Agent` and `AgentSwarm` calls
    tool_context: ToolContext
    account: Account
    binding: Callable[[], Binding]
    wake: Callable[[], None]  # tells it that a background report has arrived

    @classmethod
    def of(cls, agent: Agent) -> Self:
        return cls(agent.conversation, agent.calls, agent.context, agent.caller.account, agent.binding, agent.wake)


class DelegationContext(Struct, kw_only=True):
    """What the subagents of one turn share."""

    parent: Parent
    factory: AgentFactory
    recorder: AttemptRecorder
    source: ConfigSource
    settings: Callable[[], Settings]  # reads the config again, and raises if it is broken now
    session_default: Callable[[], str | None]  # the session's `subagent_model` option
    profiles: Mapping[str, Profile]
    tools: Sequence[Tool]  # never the delegation tools, since subagents cannot start subagents
    local: Workspace  # the disk, with no editor in between
    worktrees: Path  # the folder for this session's worktrees
    tasks: TaskGroup  # runs background subagents
    slots: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(1))  # sized at each spawn
    merge_queue: MergeQueue = field(default_factory=MergeQueue)
    authors: list["FileAuthor"] = []  # the subagents that have worked in the user's own files
    running: dict[str, anyio.CancelScope] = {}  # by agent id
    notices_given: set[str] = set()  # so that a swarm gives each notice once

    def cancel(self, agent_id: str) -> None:
        if scope := self.running.get(agent_id):
            scope.cancel()
