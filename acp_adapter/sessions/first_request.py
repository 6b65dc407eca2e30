"""Gathers the tools that a new session's first request lists, so that a test of a model can send the same."""

from collections.abc import Callable, Mapping
from pathlib import Path

import anyio

from acp_adapter.config.home import home
from acp_adapter.config.schema import McpServerConfig
from acp_adapter.mcp.channel import ServerSetup
from acp_adapter.mcp.servers import McpServers
from acp_adapter.messages import ToolSpec
from acp_adapter.permissions.rules import turns_off
from acp_adapter.project.files import ProjectFiles
from acp_adapter.project.loader import Project
from acp_adapter.settings.settings import Settings
from acp_adapter.subagents.tools import delegation_specs
from acp_adapter.tools.builtin import BUILTIN
from acp_adapter.tools.on_demand import offer


async def session_tools(
    settings: Settings, config_path: Path, servers: Mapping[str, McpServerConfig], warn: Callable[[str], None]
) -> list[ToolSpec]:
    """The tools of a session in the current folder. The MCP `servers` are started, asked and stopped."""

    def is_on(name: str) -> bool:
        return settings.file.tools.allows(name) and not turns_off(settings.rules, name)

    cwd = Path.cwd()
    project = Project(ProjectFiles(cwd, home(), config_path, lambda: settings.rules), servers)
    setups = (
        ServerSetup(*each, cwd, lambda: settings.key_variables, settings.mcp_tokens.add) for each in servers.items()
    )
    async with anyio.create_task_group() as tasks:
        from_servers = await McpServers(setups, tasks, warn).tools()
        tasks.cancel_scope.cancel()
    offered = offer(project.with_lookup(tuple(tool for tool in (*BUILTIN, *from_servers) if is_on(tool.spec.name))))
    delegating = delegation_specs(settings, project.profiles, settings.default_model, None)
    return [*(tool.spec for tool in offered.tools), *(spec for spec in delegating if is_on(spec.name))]
