"""Runs checks and subagents in a trial's copies, with the parts that a session uses and nobody to ask."""

import math
import os

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.agent.calls import CallLog
from acp_adapter.agent.conversation import MAIN, Conversation
from acp_adapter.agent.loop import AgentFactory
from acp_adapter.agent.prompt import describe_place, describe_project
from acp_adapter.config.home import home
from acp_adapter.config.schema import PermissionRule
from acp_adapter.costs.account import Account
from acp_adapter.costs.ledger import Ledger
from acp_adapter.costs.recorder import AttemptRecorder
from acp_adapter.errors import Failure
from acp_adapter.events import Notice, PermissionRequest, Subagent
from acp_adapter.gateway.gateway import Gateway
from acp_adapter.host import Host, HostWrapper
from acp_adapter.jsontext import Json
from acp_adapter.permissions.authorization import Permissions
from acp_adapter.pool.choose import ModelSelection
from acp_adapter.project.files import ProjectFiles
from acp_adapter.project.instructions import Instructions
from acp_adapter.project.profiles import BUILT_IN
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store.attempts import StoredAttempt
from acp_adapter.store.database import Database
from acp_adapter.store.sessions import StoredSession
from acp_adapter.subagents.checks.command import CheckResult, run_check
from acp_adapter.subagents.checks.original_tree import command_leaves_copy, names_original
from acp_adapter.subagents.context import DelegationContext, Parent
from acp_adapter.subagents.member import Member
from acp_adapter.subagents.run import SpawnCall, SubagentRun
from acp_adapter.subagents.specs import SubagentSpec
from acp_adapter.tools.base import Action, Tool, ToolContext, ToolError
from acp_adapter.tools.builtin import BUILTIN
from acp_adapter.tools.hooks import Hooks
from acp_adapter.tools.jobs import Jobs
from acp_adapter.trial.budget import HardBudget
from acp_adapter.trial.copy import Copy
from acp_adapter.trial.plan import TrialPlan
from acp_adapter.workspace.machine import Machine

# A check may take this much longer than with the commit's own change, since a solution or the machine may be slower.
_SLOWDOWN = 10
_GRACE_SECONDS = 15


class TimedCheck(Struct, frozen=True):
    """A run of the check with no model's work."""

    result: CheckResult
    limit: int  # in seconds, for later runs on this commit


class Workers:
    """What a trial has in place of a session. Its subagents share one budget, and `stored` holds their logs."""

    def __init__(
        self,
        plan: TrialPlan,
        source: ConfigSource,
        stored: StoredSession,
        gateway: Gateway,
        machine: Machine,
        host: Host,
        tasks: TaskGroup,
    ) -> None:
        self._plan, self._source, self._gateway, self._tasks = plan, source, gateway, tasks
        self._machine = machine
        self._host, settings = _Unattended(host), plan.settings
        self._conversation = Conversation(stored, MAIN, lambda: settings.secrets)
        self._calls = CallLog(self._conversation, self._host)
        self._private = (home(), source.path)
        self.budget = HardBudget(Ledger(stored), settings.file.budget, self._host, plan.options.budget)
        self._recorder = _Recorder(stored.database, str(plan.repository.top), self.budget)
        self._account = Account(self.budget, lambda: plan.main)
        # Commands run unasked. The user's other allowances are dropped, since they could open their own tree.
        restrictions = [rule for rule in settings.rules if rule.decision != "allow"]
        self._rules = [*restrictions, PermissionRule(decision="allow", pattern="Bash")]
        # The user's guards hold here too. Their other hooks, such as notifications, are about work that they keep.
        guards = [hook for hook in settings.file.hooks if hook.event == "PreToolUse"]
        self._hooks = Hooks(lambda: guards, stored.id, plan.cwd, lambda text: host.emit(Notice(text)))

    async def check(self, copy: Copy, label: str, limit: int | None) -> TimedCheck:
        """If no `limit` is known yet, the usual one for checks applies, and this run sets it."""
        context = await self._prepare(copy)
        context.check_seconds = limit or context.check_seconds
        start = anyio.current_time()
        result = await run_check(self._plan.options.verify, self._calls, context, label)
        generous = math.ceil((anyio.current_time() - start) * _SLOWDOWN) + _GRACE_SECONDS
        return TimedCheck(result, limit or min(generous, context.check_seconds))

    async def solve(self, copy: Copy, model: ModelSelection, task: str, title: str, prompt: str, limit: int) -> Member:
        """Give one model the task, with a retry. It is recorded under an id that begins with `task`."""
        plan, tool_context = self._plan, await self._prepare(copy)
        tool_context.before_check, tool_context.check_seconds = await copy.mark_start(plan.roles), limit
        spec = SubagentSpec(
            agent_id=f"{task}-{os.urandom(4).hex()}",
            title=title,
            prompt=prompt,
            settings=plan.settings,
            caller=plan.main,
            profile=next(profile for profile in BUILT_IN if profile.name == "coder"),
            selections=(model,),
            isolated=False,
            verify=plan.options.verify,
        )
        call = SpawnCall(self._delegation(tool_context), spec.agent_id, [spec], swarm=False, background=False)
        run = SubagentRun.announce(call, spec)
        await run.run()
        return run.member

    async def _prepare(self, copy: Copy) -> ToolContext:
        """Set the copy up for work. Raises `Failure` if that fails, or if the check would leave the copy."""
        plan, settings = self._plan, self._plan.settings
        plain = copy.workspace(plan.cwd, lambda: settings.key_variables, self._machine)
        context = ToolContext(
            workspace=plain,
            host=self._host,
            permissions=Permissions(lambda: "default", lambda: self._rules, anyio.Lock(), self._private),
            jobs=Jobs(self._tasks),
            hooks=self._hooks,
            scratch=copy.top.with_name("scratch-" + copy.top.name),
            seen={},
            secrets=lambda: settings.secrets,
        )
        setup = settings.file.subagent.worktree_setup
        if setup and (result := await run_check(setup, self._calls, context, "Setup")).verdict != "passed":
            raise Failure(f"A copy could not be set up (subagent.worktree_setup). {result.report}")
        context.workspace = await copy.with_packages(plain, plan.options.verify)
        if command_leaves_copy(plan.options.verify, context.workspace):
            top = plan.repository.top
            raise Failure(f"--verify leads into {top}, and so would not test the copy. Use relative paths.")
        return context

    def _delegation(self, tool_context: ToolContext) -> DelegationContext:
        settings, cwd = self._plan.settings, tool_context.workspace.cwd
        instructions = Instructions(ProjectFiles(cwd, *self._private, lambda: self._rules))
        factory = AgentFactory(
            gateway=self._gateway,
            settings=lambda: settings,
            project=describe_project(instructions.text, ""),
            folder_instructions=instructions.for_file,
            place=describe_place(cwd, ()),
        )
        # The web and MCP servers are left out, since the finished commit may be public.
        tools = [
            tool for tool in BUILTIN if tool.spec.name != "FetchURL" and settings.file.tools.allows(tool.spec.name)
        ]
        return DelegationContext(
            parent=Parent(
                self._conversation, self._calls, tool_context, self._account, lambda: self._plan.main, lambda: None
            ),
            factory=factory,
            recorder=self._recorder,
            source=self._source,
            settings=lambda: settings,
            session_default=lambda: None,
            profiles={},
            tools=list(map(_kept_to_copy, tools)),
            local=tool_context.workspace,
            worktrees=tool_context.scratch,
            tasks=self._tasks,
        )


def _kept_to_copy(tool: Tool) -> Tool:
    """Refuses a command that names the user's tree. Only a sandbox also stops one that finds its own way there."""

    async def prepare(call_id: str, arguments: Json, context: ToolContext) -> Action:
        action = await tool.prepare(call_id, arguments, context)
        lines = (request.target for request in action.access_requests if request.access == "command")
        if any(names_original(line, context.workspace) for line in lines):
            raise ToolError(f"Refused. Work only in {context.workspace.roots[0]}.")
        return action

    return replace(tool, prepare=prepare)


class _Recorder(AttemptRecorder):
    """Stores a try whose only request broke off as one that was begun, so that a later run puts its model last."""

    def __init__(self, database: Database, project: str, budget: HardBudget) -> None:
        super().__init__(database, "", project)
        self._budget = budget

    def add(self, attempt: StoredAttempt, *, replacing: int | None = None) -> int:
        steps = attempt.steps or int(attempt.model in self._budget.unreported)
        return super().add(replace(attempt, steps=steps), replacing=replacing)


class _Unattended(HostWrapper):
    """Shows progress, and declines whatever would need a question, so that every model works under the same terms."""

    async def ask(self, question: PermissionRequest) -> None:
        return None

    def child(self, child: Subagent) -> Host:
        return _Unattended(self.inner.child(child))
