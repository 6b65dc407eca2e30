"""From a call's arguments to orders that can run. Whatever can be refused is refused here, before anything starts."""

import os
import re
import shlex
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.errors import did_you_mean
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.pool.choose import ExternalAgent, ModelRequest, ModelSelection, choose, escalate, recall
from acp_adapter.project.profiles import Profile
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.settings import Settings
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.tools.base import ToolError
from acp_adapter.workspace.interfaces import Workspace

_UNCHANGED = "a resumed subagent keeps its own model, effort and type; start a new one to change them"


class SpawnOptions(Struct, frozen=True, kw_only=True):
    """What a call asks of all its subagents alike."""

    profile: str | None
    wish: ModelRequest
    isolated: bool
    verify: str | None


class SubagentSpec(Struct, frozen=True, kw_only=True):
    agent_id: str = ""
    title: str = ""
    prompt: str = ""
    settings: Settings
    caller: Binding  # the main model at the spawn
    profile: Profile
    picks: tuple[ModelSelection, ...]  # the model, then each that it escalates to
    isolated: bool
    verify: str | None
    remark: str = ""

    @property
    def access_requests(self) -> list[AccessRequest]:
        """The commands that will run with no model asking for them."""
        launches = [shlex.join(p.target.command) for p in self.picks if isinstance(p.target, ExternalAgent)]
        setup = self.settings.file.subagent.worktree_setup if self.isolated else None
        return [AccessRequest("Bash", "command", line) for line in (*launches, setup, self.verify) if line]


def new_specs(
    crew: DelegationContext, settings: Settings, terms: SpawnOptions, tasks: Iterable[tuple[str, str]]
) -> list[SubagentSpec]:
    """One for each title and prompt."""
    profile = _profile(crew, terms.profile or "coder")
    wish = replace(
        terms.wish, profile_model=profile.model, profile_effort=profile.effort, session_default=crew.session_default()
    )
    order = _order(crew, settings, terms, profile, choose(settings, wish, crew.main.binding()))
    return [replace(order, agent_id=f"a{os.urandom(4).hex()}", title=title, prompt=prompt) for title, prompt in tasks]


def resumed_spec(
    crew: DelegationContext, settings: Settings, terms: SpawnOptions, agent_id: str, title: str, prompt: str
) -> SubagentSpec:
    history = crew.main.conversation.of(agent_id).history
    if not (before := history.assigned):
        raise ToolError(f'There is no subagent "{agent_id[:100]}". Use an agent_id from a result, or start anew.')
    pick = recall(settings, before.model, crew.main.binding())
    # Or work that failed its check would pass, and land, just by being resumed.
    verify = terms.verify or (None if history.completed else before.verify)
    kept = replace(terms, isolated=terms.isolated or before.isolated, verify=verify)
    order = _order(crew, settings, kept, _profile(crew, before.profile), pick)
    wish = terms.wish
    differs = wish.model not in (None, pick.name, before.model.target) or wish.effort not in (None, before.model.effort)
    remark = _UNCHANGED if differs or terms.profile not in (None, before.profile) else ""
    return replace(order, agent_id=agent_id, title=title, prompt=prompt, remark=remark)


def _profile(crew: DelegationContext, name: str) -> Profile:
    if name not in crew.profiles:
        hint = did_you_mean(name, crew.profiles) or "."
        raise ToolError(f'There is no subagent_type "{name[:100]}"{hint} Use one of: {", ".join(crew.profiles)}.')
    return crew.profiles[name]


def _order(
    crew: DelegationContext, settings: Settings, terms: SpawnOptions, profile: Profile, pick: ModelSelection
) -> SubagentSpec:
    if terms.isolated and terms.verify:
        _refuse_check_of_original(terms.verify, crew.local)
    picks, caller = [pick], crew.main.binding()
    while terms.verify and (stronger := escalate(settings, picks[-1], caller)):
        picks.append(stronger)
    for target in (each.target for each in picks):
        if isinstance(target, ExternalAgent) and (profile.read_only or profile.tools is not None or profile.withheld):
            raise ToolError(
                f'"{target.name}" is another program, so the limits of the "{profile.name}" profile cannot be '
                "enforced on it. Choose another model or subagent_type."
            )
    isolated, verify = terms.isolated, terms.verify
    return SubagentSpec(
        settings=settings, caller=caller, profile=profile, picks=(*picks,), isolated=isolated, verify=verify
    )


def _refuse_check_of_original(verify: str, workspace: Workspace) -> None:
    for folder in (workspace.cwd, workspace.roots[0]):
        if re.search(rf"(?<![\w./-]){re.escape(str(folder))}(?![\w.-])", verify):
            raise ToolError(
                f"verify names {folder}, so it would check the original files and not the subagent's. "
                "It runs in the worktree's copy of that folder: use relative paths."
            )
