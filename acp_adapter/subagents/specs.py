"""Turns a call's arguments into one spec for each subagent, and refuses a bad call before anything starts."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.problems import listing
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.pool.choose import ExternalAgent, ModelRequest, ModelSelection, choose, escalations, recall
from acp_adapter.pool.route import is_routed, learned_route
from acp_adapter.project.profiles import Profile, find_profile
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.settings import Settings
from acp_adapter.subagents.checks.command import check_request
from acp_adapter.subagents.checks.items import ITEM, with_item
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.text import as_title
from acp_adapter.tools.base import ToolError
from acp_adapter.workspace.interfaces import Workspace

_UNCHANGED = "a resumed subagent keeps its own model, effort and type; start a new one to change them"


class SpawnOptions(Struct, frozen=True, kw_only=True):
    """What a call asks of all its subagents alike."""

    profile: str | None
    model: ModelRequest
    isolated: bool
    verify: str | None


class Task(Struct, frozen=True):
    """What one subagent is to do."""

    title: str
    prompt: str
    item: str | None = None  # for a member of a swarm


class SubagentSpec(Struct, frozen=True, kw_only=True):
    """All that is decided about a subagent before it starts."""

    agent_id: str = ""
    title: str = ""
    prompt: str = ""
    item: str | None = None
    settings: Settings
    caller: Binding  # the main model at the spawn
    profile: Profile
    selections: tuple[ModelSelection, ...] = ()  # the model, then each that it escalates to
    isolated: bool
    verify: str | None
    routed: ModelRequest | None = None  # the request, if the learned route picks the models
    resumed: bool = False
    note: str = ""  # tells the caller which of its options were not followed

    @property
    def edits_in_place(self) -> bool:
        return not (self.isolated or self.profile.read_only)

    @property
    def access_requests(self) -> list[AccessRequest]:
        """The commands that will run with no model asking for them."""
        launches = [shlex.join(s.target.command) for s in self.selections if isinstance(s.target, ExternalAgent)]
        setup = self.settings.file.subagent.worktree_setup if self.isolated else None
        checks = [check_request(self.verify)] if self.verify else []
        return [AccessRequest("Bash", "command", line) for line in (*launches, setup) if line] + checks


def new_specs(
    context: DelegationContext, settings: Settings, options: SpawnOptions, tasks: Sequence[Task]
) -> list[SubagentSpec]:
    profile = _profile(context, options.profile or "coder")
    requested = replace(
        options.model,
        profile_model=profile.model_among(settings.offered),
        profile_effort=profile.effort,
        session_default=context.session_default(),
    )
    caller, ids = context.parent.binding(), [f"a{os.urandom(4).hex()}" for _ in tasks]
    spec = SubagentSpec(
        settings=settings, caller=caller, profile=profile, isolated=options.isolated, verify=options.verify
    )
    if options.verify and is_routed(settings, requested):
        # This is for the first card. Each subagent is routed again when it starts, as more is known by then.
        spec = replace(spec, agent_id=ids[0], routed=requested)
        spec = replace(spec, selections=route_now(context, spec))
    else:
        spec = replace(spec, selections=_fixed_route(context, spec, choose(settings, requested, caller)))
    return [_assigned(context, spec, agent_id, task) for agent_id, task in zip(ids, tasks, strict=True)]


def route_now(context: DelegationContext, spec: SubagentSpec) -> tuple[ModelSelection, ...]:
    """The models that get the task in turn, given what the record says at this moment."""
    if not spec.routed:
        return spec.selections
    record, gateway = context.recorder.track_record(spec.profile.name), context.factory.gateway
    return learned_route(spec.settings, spec.routed, spec.caller, record, spec.agent_id, gateway.is_unreachable)


def resumed_spec(
    context: DelegationContext, settings: Settings, options: SpawnOptions, agent_id: str, title: str | None, prompt: str
) -> SubagentSpec:
    """With no `title` it goes by its item, or else by the title that it had."""
    history = context.parent.conversation.of(agent_id).history
    if not (before := history.last_run):
        raise ToolError(f'There is no subagent "{agent_id[:100]}". Use an agent_id from a result, or start anew.')
    caller = context.parent.binding()
    selection = recall(settings, before.model, caller)
    # The check stays, or else work that failed it would be applied just by being resumed.
    verify = options.verify or (None if history.completed else before.verify)
    profile, isolated = _profile(context, before.profile), options.isolated or before.isolated
    spec = SubagentSpec(settings=settings, caller=caller, profile=profile, isolated=isolated, verify=verify)
    unchanged = (
        options.model.model in (None, selection.name, before.model.target)
        and options.model.effort in (None, before.model.effort)
        and options.profile in (None, before.profile)
    )
    note = "" if unchanged else _UNCHANGED
    spec = replace(spec, selections=_fixed_route(context, spec, selection), resumed=True, note=note)
    task = Task(title or as_title(before.item or before.child.title), prompt, before.item)
    return _assigned(context, spec, agent_id, task, filled_in=not options.verify)


def _assigned(
    context: DelegationContext, spec: SubagentSpec, agent_id: str, task: Task, *, filled_in: bool = False
) -> SubagentSpec:
    """A stored check is `filled_in` already, and must not be again: its item may itself hold the placeholder."""
    profile, verify = spec.profile, spec.verify
    for target in (each.target for each in spec.selections):
        if isinstance(target, ExternalAgent) and _limits_tools(profile):
            raise ToolError(
                f'"{target.name}" is another program, so the limits of the "{profile.name}" profile cannot be '
                "enforced on it. Choose another model or subagent_type."
            )
    if verify and ITEM in verify and not filled_in:
        if task.item is None:
            raise ToolError(f"verify holds {ITEM}, but this subagent has no item. Write the command out in full.")
        verify = with_item(verify, task.item)
    if verify and spec.isolated:
        _refuse_check_of_original(verify, context.local)
    return replace(spec, agent_id=agent_id, title=task.title, prompt=task.prompt, item=task.item, verify=verify)


def _profile(context: DelegationContext, name: str) -> Profile:
    if not (profile := find_profile(context.profiles, name)):
        hint = did_you_mean(name, context.profiles) or "."
        raise ToolError(f'There is no subagent_type "{name[:100]}"{hint} Use one of: {listing(context.profiles)}.')
    return profile


def _fixed_route(context: DelegationContext, spec: SubagentSpec, first: ModelSelection) -> tuple[ModelSelection, ...]:
    """With no check, escalation is only for a model that gets stuck, so one that cannot be had refuses no call."""
    if spec.verify:
        return escalations(spec.settings, first, spec.caller)
    may_launch = not _limits_tools(spec.profile) and context.parent.tool_context.permissions.mode != "plan"
    with suppress(Failure):
        _, *later = escalations(spec.settings, first, spec.caller)
        return first, *takewhile(lambda each: may_launch or not isinstance(each.target, ExternalAgent), later)
    return (first,)


def _limits_tools(profile: Profile) -> bool:
    return bool(profile.read_only or profile.tools is not None or profile.withheld)


def _refuse_check_of_original(verify: str, workspace: Workspace) -> None:
    for folder in (workspace.cwd, workspace.roots[0]):
        if re.search(rf"(?<![\w./-]){re.escape(str(folder))}(?![\w.-])", verify):
            raise ToolError(
                f"verify names {folder}, so it would check the original files and not the subagent's. "
                "It runs in the worktree's copy of that folder: use relative paths."
            )
