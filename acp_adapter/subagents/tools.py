"""The Agent and AgentSwarm tools, as a model sees them."""

from collections.abc import Mapping
from typing import Literal

from acp_adapter.jsontext import Json
from acp_adapter.messages import ToolSpec
from acp_adapter.pool.choose import ModelRequest
from acp_adapter.pool.describe import model_list, model_parameters
from acp_adapter.pool.route import learns
from acp_adapter.project.lookup import list_for_model
from acp_adapter.project.profiles import Profile
from acp_adapter.settings.settings import Settings
from acp_adapter.subagents.checks.items import ITEM
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.subagents.specs import SpawnOptions, SubagentSpec, Task, new_specs, resumed_spec
from acp_adapter.text import as_title
from acp_adapter.tools.arguments import Arguments
from acp_adapter.tools.base import Action, Tool, ToolContext, ToolError
from protocol_schemas.model import Field

MAX_MEMBERS = 512
_MAX_ENUM = 32
_POOL_PARAMETERS = ("model", "provider", "thinking_effort")

_AGENT = """\
Hand a task to a subagent, which works in its own context and returns a report. It sees nothing of this conversation, \
so brief it fully: the goal, the paths and facts you know, constraints, and what to report. Several calls in one \
response run in parallel. Subagent types:
{profiles}"""
_CHOOSING = "Take the default model unless another's hint fits the task better."
_LEARNED = "With verify, give no model: past results pick the cheapest that passes. Otherwise: "
_SWARM = f"""\
Run one subagent per item (up to {MAX_MEMBERS}) in parallel, for the same task over many independent files or topics. \
Each sees only its own prompt. Reports come back in item order. Options are as for Agent."""


class _SharedArguments(Arguments):
    description: str = Field(description="A label of 3 to 5 words")
    subagent_type: str | None = None
    model: str | None = None
    provider: str | None = None
    thinking_effort: str | None = None
    isolation: Literal["worktree"] | None = Field(
        None, description="Work in a git worktree, applied only on success. For risky or overlapping edits"
    )
    verify: str | None = Field(
        None, description="A command that must pass, or the task is retried, then escalated. Makes a cheap model safe"
    )

    @property
    def title(self) -> str:
        return as_title(self.description) or "Subagent"

    @property
    def options(self) -> SpawnOptions:
        model = ModelRequest(self.model, self.provider, self.thinking_effort)
        verify = (self.verify or "").strip() or None  # a blank one would always pass
        return SpawnOptions(profile=self.subagent_type, model=model, isolated=bool(self.isolation), verify=verify)


class _AgentArguments(_SharedArguments):
    prompt: str = Field(pattern=r"\S")
    resume: str | None = Field(None, description="An agent_id to continue, with its history and model")
    run_in_background: bool = Field(False, description="Return at once; the report reaches you when ready")


class _SwarmArguments(_SharedArguments):
    prompt_template: str = Field("", description="The brief, with {{item}} where each item goes. Works in verify too")
    items: list[str] = Field([], fail_fast=True)
    resume_agent_ids: dict[str, str] = Field({}, description="agent_id to its next prompt")


def delegation_specs(
    settings: Settings, profiles: Mapping[str, Profile], caller: str, session_default: str | None
) -> tuple[ToolSpec, ToolSpec]:
    models = model_list(settings, caller, session_default)
    kinds = list_for_model(profiles.values()).text
    # Both tools would repeat a long list of names, which the description has already.
    names = {"enum": list(profiles)} if len(profiles) <= _MAX_ENUM else {}
    chosen = {"subagent_type": {"type": "string", **names}, **model_parameters(settings)}
    choosing = _LEARNED + _CHOOSING if learns(settings, session_default) else _CHOOSING
    agent = "\n\n".join(filter(None, [_AGENT.format(profiles=kinds), models and choosing, models]))
    swarm = "\n\n".join(filter(None, [_SWARM, models]))
    return (
        ToolSpec("Agent", agent, _parameters(_AgentArguments, chosen, explain_shared=True)),
        ToolSpec("AgentSwarm", swarm, _parameters(_SwarmArguments, chosen, explain_shared=False)),
    )


def delegation_tools(specs: tuple[ToolSpec, ToolSpec], context: DelegationContext) -> tuple[Tool, Tool]:
    """What runs subagents is imported at the first call, since the first request needs only the specs."""

    def action(call_id: str, title: str, members: list[SubagentSpec], *, swarm: bool, background: bool) -> Action:
        from acp_adapter.subagents.delegation import Delegation
        from acp_adapter.subagents.run import SpawnCall

        return Delegation(SpawnCall(context, call_id, members, swarm=swarm, background=background), title).action()

    async def prepare_agent(call_id: str, given: Json, _: ToolContext) -> Action:
        call, settings = _AgentArguments.parse(given), context.settings()
        if call.resume:
            specs = [resumed_spec(context, settings, call.options, call.resume, call.title, call.prompt)]
        else:
            specs = new_specs(context, settings, call.options, [Task(call.title, call.prompt)])
        return action(call_id, call.title, specs, swarm=False, background=call.run_in_background)

    async def prepare_swarm(call_id: str, given: Json, _: ToolContext) -> Action:
        call, settings = _SwarmArguments.parse(given), context.settings()
        _check_swarm(call)
        tasks = [Task(as_title(item), call.prompt_template.replace(ITEM, item), item) for item in call.items]
        specs = new_specs(context, settings, call.options, tasks) if tasks else []
        specs += [
            resumed_spec(context, settings, call.options, id_, None, to) for id_, to in call.resume_agent_ids.items()
        ]
        return action(call_id, call.title, specs, swarm=True, background=False)

    return Tool(specs[0], prepare_agent, "delegates"), Tool(specs[1], prepare_swarm, "delegates")


def _parameters(arguments: type[_SharedArguments], chosen: Json, *, explain_shared: bool) -> Json:
    """Every request pays for these, so what the two tools share is explained once."""
    schema = arguments.parameters()
    properties = {name: rule for name, rule in schema["properties"].items() if name not in _POOL_PARAMETERS} | chosen
    for name in () if explain_shared else properties.keys() & _SharedArguments.model_fields.keys():
        properties[name] = {key: value for key, value in properties[name].items() if key != "description"}
    return schema | {"properties": properties}


def _check_swarm(call: _SwarmArguments) -> None:
    size = len(call.items) + len(call.resume_agent_ids)
    if size == 0:
        raise ToolError("Give items with a prompt_template, or resume_agent_ids.")
    if size > MAX_MEMBERS:
        raise ToolError(f"A swarm has at most {MAX_MEMBERS} members, and this has {size}. Split it, or group items.")
    if call.items and ITEM not in call.prompt_template:
        raise ToolError(f"prompt_template must hold {ITEM}, or every member would get the same task.")
    if not all(text.strip() for text in (*call.items, *call.resume_agent_ids.values())):
        raise ToolError("An item or a resume prompt is empty. Fill it in or leave it out.")
