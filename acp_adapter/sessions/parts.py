"""The parts that live as long as a session, wired together."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from acp_adapter.agent.conversation import MAIN, Conversation
from acp_adapter.agent.loop import Agent
from acp_adapter.agent.prompt import MAIN_ROLE, describe_place, describe_project, paragraphs
from acp_adapter.config.home import home
from acp_adapter.config.schema import McpServerConfig
from acp_adapter.costs.account import Account
from acp_adapter.costs.budget import TurnBudget
from acp_adapter.costs.ledger import Ledger
from acp_adapter.events import Notice
from acp_adapter.gateway.caller import Caller
from acp_adapter.gateway.gateway import Gateway
from acp_adapter.host import Host
from acp_adapter.permissions.authorization import Permissions
from acp_adapter.permissions.rules import idle_rules
from acp_adapter.project.instructions import load_instructions
from acp_adapter.project.profiles import load_profiles
from acp_adapter.project.skills import load_skills
from acp_adapter.providers import catalog
from acp_adapter.sessions.options import Options
from acp_adapter.sessions.setup import Setup
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store.sessions import StoredSession
from acp_adapter.tools.base import Tool, ToolContext
from acp_adapter.tools.builtin import BUILTIN
from acp_adapter.tools.jobs import Jobs
from acp_adapter.workspace.local import local_workspace

if TYPE_CHECKING:
    from acp_adapter.mcp.servers import McpServers


class Shared(Struct, frozen=True):
    """What all the sessions of a process have in common."""

    source: ConfigSource
    gateway: Gateway


def config_warnings(settings: Settings) -> list[str]:
    tools = [*(tool.spec.name for tool in BUILTIN), "Agent", "AgentSwarm"]
    return [*settings.warnings, *idle_rules(settings.file.permission.rules, tools)]


def scratch_folder(session_id: str) -> Path:
    return home() / "scratch" / session_id


class Parts:
    def __init__(
        self, shared: Shared, stored: StoredSession, setup: Setup, settings: Settings, host: Host, tasks: TaskGroup
    ) -> None:
        self.shared, self.stored, self.host = shared, stored, host
        self.options = Options(stored, settings)
        self._warned: set[str] = set()
        state, private, questions = self.options.state, (home(), shared.source.path), anyio.Lock()
        self.conversation = Conversation(stored, MAIN, lambda: self.options.settings.secrets)
        self.ledger, self._questions = Ledger(stored), questions
        self.permissions = Permissions(state.mode, settings.file.permission.rules, questions, private)
        self.local = local_workspace(setup.cwd, [Path(extra) for extra in setup.extra_directories], self._key_variables)
        self.context = ToolContext(
            workspace=host.workspace(self.local),
            host=host,
            permissions=self.permissions,
            jobs=Jobs(tasks),
            scratch=scratch_folder(stored.id),
            inherited_scratch=tuple(map(scratch_folder, state.ancestors)),
            seen=self.conversation.history.seen,
            secrets=lambda: self.options.settings.secrets,
        )
        self._warn_about(settings)
        self.skills = load_skills(setup.cwd, home(), private, self.warn)
        self.profiles = load_profiles(setup.cwd, home(), private, self.warn)
        client = state.system_prompt
        role, addition = (client.text, "") if client and client.replaces else (MAIN_ROLE, client.text if client else "")
        instructions = load_instructions(setup.cwd, private, self.warn)
        self.project = paragraphs(describe_project(instructions, self.skills.values()), addition)
        self.place = describe_place(setup.cwd, setup.extra_directories)
        self.system = paragraphs(role, self.project, self.place)
        self._setup, self._tasks = setup, tasks
        self._mcp: McpServers | None = None
        self._mcp_wanted: dict[str, McpServerConfig] = {}
        self._start_mcp()

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.host.emit(Notice(text))

    def current_settings(self) -> Settings:
        """Take up any edit of the config. Raises if the file is broken now."""
        settings = self.shared.source.current()
        if settings is not self.options.settings:
            self.options.settings = settings
            self.permissions.rules = settings.file.permission.rules
            self._warn_about(settings)
        return settings

    def cost(self) -> float | None:
        """Rounded, since the last digits of a sum depend on its order, which a reload changes."""
        return self.ledger.cost and round(self.ledger.cost, 9)

    async def tools(self) -> tuple[Tool, ...]:
        self._start_mcp()
        return BUILTIN + await self._mcp.tools() if self._mcp else BUILTIN

    async def warm_up(self) -> None:
        """Import what the first prompt needs, while the user is still typing it."""
        for module in ("acp_adapter.providers.transport", "httpcore"):
            if module not in sys.modules:
                await anyio.to_thread.run_sync(import_module, module, abandon_on_cancel=True)
        await self._load_prices()

    async def main_agent(self) -> Agent:
        options = self.options
        await self._load_prices()
        budget = TurnBudget(self.ledger, lambda: options.settings.file.budget, self.host, self._questions)
        return Agent(
            self.conversation,
            self.context,
            binding=options.binding,
            gateway=self.shared.gateway,
            caller=Caller(Account(budget, options.binding)),
            attempts=options.settings.file.loop_control.max_attempts_per_step,
            cost=self.cost,
        )

    async def _load_prices(self) -> None:
        if self.options.settings.needs_catalog and not catalog.loaded():
            await anyio.to_thread.run_sync(catalog.load, abandon_on_cancel=True)

    def _warn_about(self, settings: Settings) -> None:
        for warning in config_warnings(settings):
            self.warn(warning)

    def _key_variables(self) -> frozenset[str]:
        return self.options.settings.key_variables

    def _start_mcp(self) -> None:
        """Start the servers of the config and the editor; again, if an edit has changed them."""
        servers = {**self.options.settings.file.mcp_servers, **self._setup.mcp_servers}
        if servers == self._mcp_wanted:
            return
        from acp_adapter.mcp.servers import McpServers

        if self._mcp:
            self._mcp.stop()
        self._mcp_wanted = servers
        self._mcp = McpServers(servers, self._setup.cwd, self._key_variables, self._tasks, self.host.emit)
