"""The one place where an agent is built, whether it is the main agent or a subagent."""

from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.loop import Agent
from acp_adapter.agent.prompt import paragraphs
from acp_adapter.gateway.gateway import Caller, Gateway
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.settings import Settings
from acp_adapter.tools.base import ToolContext


class AgentFactory(Struct, frozen=True, kw_only=True):
    """Holds what all the agents of one session have in common."""

    gateway: Gateway
    settings: Callable[[], Settings]  # the last ones that were valid
    project: str  # the project's instructions and skills, for the system prompt
    folder_instructions: Callable[[Path], Iterable[str]] = lambda _: ()  # what else applies to work on this file
    place: str  # the working directory, for the system prompt

    def build(
        self,
        conversation: Conversation,
        context: ToolContext,
        *,
        caller: Caller,
        binding: Callable[[], Binding],
        cost: Callable[[], float | None],
    ) -> Agent:
        attempts = self.settings().file.loop_control.max_attempts_per_step
        return Agent(
            conversation,
            context,
            binding=binding,
            gateway=self.gateway,
            caller=caller,
            attempts=attempts,
            cost=cost,
            folder_instructions=self.folder_instructions,
        )

    def system_prompt(self, *role: str, isolated: bool = False) -> str:
        """An isolated subagent learns its directory from a message, so that a swarm shares one cached prompt."""
        return paragraphs(*role, self.project, "" if isolated else self.place)
