"""One try at a task, by our own loop or by another ACP agent."""

import dataclasses
from collections.abc import Callable
from typing import Literal

from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.loop import Ending
from acp_adapter.agent.prompt import SUBAGENT_ROLE
from acp_adapter.events import SubagentEnded
from acp_adapter.gateway.gateway import Caller
from acp_adapter.pool.choose import ExternalAgent, ModelSelection
from acp_adapter.subagents.checks.command import CheckVerdict
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.specs import SubagentSpec
from acp_adapter.tools.base import ToolContext

_ENDINGS: dict[Ending, SubagentEnded] = {
    "end_turn": SubagentEnded("completed"),
    "max_steps": SubagentEnded("max_steps", "it reached its step limit (subagent.max_steps)"),
    "looping": SubagentEnded("failed", "it was stuck in a loop, and kept repeating itself after a correction"),
    "max_tokens": SubagentEnded("failed", "its answer was cut off at the model's output limit"),
    "refusal": SubagentEnded("failed", "the model refused the task"),
}


class Attempt:
    """One model works until it gives a report. A retry or an escalation is another attempt."""

    def __init__(self, selection: ModelSelection, caller: Caller) -> None:
        self.selection = selection
        self.caller = caller
        self.account = caller.account
        self.verdict: CheckVerdict | Literal["not reached", "not confirmed"] = "not reached"
        self.gave_up = False  # It looped, refused or ran out of steps, and so gave no report.
        self.stuck = False  # It looped or ran out of steps.
        self.did_work = False  # Its model changed more than the check. This is known only once it has passed.
        self.lacked_check = False  # The task's latest check was missing, perhaps through no fault of a model's.
        self.seconds = 0.0  # its share of the time limit, less what the provider lost

    async def run(
        self,
        context: DelegationContext,
        spec: SubagentSpec,
        conversation: Conversation,
        tool_context: ToolContext,
        cost: Callable[[], float | None],
    ) -> SubagentEnded:
        target, profile, file = self.selection.target, spec.profile, spec.settings.file
        if isinstance(target, ExternalAgent):
            from acp_adapter.subagents.external.run import ExternalRun

            external = ExternalRun(target, profile.instructions, conversation, tool_context, self.account)
            return self._ended(await external.run())
        tool_context = dataclasses.replace(tool_context, read_only=profile.read_only)
        agent = context.factory.build(conversation, tool_context, self.caller, lambda: target, cost)
        system = context.factory.system_prompt(SUBAGENT_ROLE, profile.instructions, isolated=spec.isolated)
        tools = [tool for tool in context.tools if profile.allows(tool, has_sandbox=tool_context.workspace.has_sandbox)]
        return self._ended(await agent.run(system, tools, file.subagent.max_steps))

    def _ended(self, ending: Ending) -> SubagentEnded:
        self.stuck = ending in ("looping", "max_steps")
        return _ENDINGS[ending]
