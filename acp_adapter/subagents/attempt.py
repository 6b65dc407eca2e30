"""One go at a task, by our own loop or by another ACP agent."""

import dataclasses
from collections.abc import Callable

from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.loop import Agent, Ending
from acp_adapter.agent.prompt import SUBAGENT_ROLE, paragraphs
from acp_adapter.costs.ledger import Account
from acp_adapter.events import SubagentEnded
from acp_adapter.pool.choose import ExternalAgent, ModelSelection
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.specs import SubagentSpec
from acp_adapter.subagents.verify import Verdict
from acp_adapter.tools.base import ToolContext

_ENDINGS: dict[Ending, SubagentEnded] = {
    "end_turn": SubagentEnded("completed"),
    "max_steps": SubagentEnded("max_steps", "it reached its step limit (subagent.max_steps)"),
    "max_tokens": SubagentEnded("failed", "its answer was cut off at the model's output limit"),
    "refusal": SubagentEnded("failed", "the model refused the task"),
}


class Attempt:
    def __init__(self, pick: ModelSelection, account: Account) -> None:
        self.pick = pick
        self.account = account
        self.check: Verdict | None = None

    async def run(
        self,
        crew: DelegationContext,
        order: SubagentSpec,
        conversation: Conversation,
        context: ToolContext,
        cost: Callable[[], float | None],
    ) -> SubagentEnded:
        target, profile, file = self.pick.target, order.profile, order.settings.file
        if isinstance(target, ExternalAgent):
            from acp_adapter.subagents.external import run_external

            return _ENDINGS[await run_external(target, profile.instructions, conversation, context, self.account)]
        agent = Agent(
            conversation,
            dataclasses.replace(context, read_only=profile.read_only),
            binding=lambda: target,
            gateway=crew.main.gateway,
            account=self.account,
            attempts=file.loop_control.max_attempts_per_step,
            cost=cost,
        )
        # A worktree's path comes in a message, so that all of a swarm's members share one system prompt.
        system = paragraphs(SUBAGENT_ROLE, profile.instructions, crew.project, "" if order.isolated else crew.place)
        tools = [tool for tool in crew.tools if profile.allows(tool)]
        return _ENDINGS[await agent.run(system, tools, file.subagent.max_steps)]
