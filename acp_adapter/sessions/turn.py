"""One turn of the main agent, with the subagents that it starts."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from acp_adapter.agent import records
from acp_adapter.agent.loop import Agent, Ending
from acp_adapter.config.home import home
from acp_adapter.costs.budget import OverBudget
from acp_adapter.errors import Failure
from acp_adapter.events import Notice
from acp_adapter.pool.choose import ModelRequest, choose
from acp_adapter.sessions.parts import Parts
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.tools import delegation_specs, delegation_tools

StopReason = Ending | Literal["cancelled", "over_budget"]

_NOTICES: dict[StopReason, str] = {
    "max_steps": "Stopped at loop_control.max_steps_per_turn. Say “continue” to go on.",
    "max_tokens": "The answer was cut off at the model's output limit. Say “continue” for the rest.",
    "refusal": "The model refused. That request, and what came of it, will not be sent again.",
}


class Turn:
    """Whatever has the session to itself: the agent's work, or a slash command."""

    tasks: TaskGroup  # background subagents, and slash commands that came meanwhile

    def __init__(self, *, joinable: bool) -> None:
        self.joinable = joinable  # a prompt that comes now will still reach the model
        self.crew: DelegationContext | None = None
        self.done = anyio.Event()
        self._scope = anyio.CancelScope()
        self._result: StopReason | Exception = "cancelled"

    async def run(self, work: Callable[[], Awaitable[StopReason]]) -> None:
        try:
            with self._scope:
                async with anyio.create_task_group() as self.tasks:
                    try:
                        self._result = await work()
                    finally:
                        self.joinable = False
        except ExceptionGroup as group:
            self._result = first_cause(group)
        finally:
            if self.crew:
                self.crew.main.show_usage()

    def cancel(self) -> None:
        self.joinable = False
        self._scope.cancel()

    async def outcome(self) -> StopReason:
        """The same for every prompt that joined the turn."""
        if not self.done.is_set():
            await self.done.wait()
        if self._scope.cancel_called and isinstance(self._result, str | Failure):
            return "cancelled"
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    async def run_agent(self, parts: Parts) -> StopReason:
        agent = await parts.main_agent()
        _check_profiles(parts, agent)
        stop = await self._work(parts, agent)
        if stop == "refusal":
            parts.conversation.append(records.WithdrawalRecord())
        if stop in _NOTICES:
            parts.host.emit(Notice(_NOTICES[stop]))
        if agent.calls.in_background:
            self.tasks.cancel_scope.cancel()
        return stop

    async def _work(self, parts: Parts, agent: Agent) -> StopReason:
        options, tools = parts.options, await parts.tools()
        file = options.settings.file
        self.crew = DelegationContext(
            main=agent,
            source=parts.shared.source,
            settings=parts.current_settings,
            session_default=lambda: options.state.subagent_model,
            profiles=parts.profiles,
            tools=tools,
            project=parts.project,
            place=parts.place,
            local=parts.local,
            worktrees=home() / "worktrees" / parts.stored.id,
            tasks=self.tasks,
            slots=anyio.CapacityLimiter(file.subagent.max_parallel),
        )
        specs = delegation_specs(options.settings, parts.profiles, options.state.model, options.state.subagent_model)
        try:
            all_tools = (*tools, *delegation_tools(specs, self.crew))
            return await agent.run(parts.system, all_tools, file.loop_control.max_steps_per_turn)
        except OverBudget as stop:
            parts.host.emit(Notice(str(stop)))
            return "over_budget"


def first_cause(error: Exception) -> Exception:
    """Out of the groups that task groups wrap it in, which would hide its message."""
    return first_cause(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _check_profiles(parts: Parts, agent: Agent) -> None:
    caller = agent.binding()
    for profile in parts.profiles.values():
        if profile.model or profile.effort:
            try:
                choose(
                    parts.options.settings,
                    ModelRequest(profile_model=profile.model, profile_effort=profile.effort),
                    caller,
                )
            except Failure as failure:
                parts.warn(f'The profile "{profile.name}" cannot run as it is written. {failure}')
