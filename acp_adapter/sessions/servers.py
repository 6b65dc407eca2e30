"""Keeps a session's MCP servers in step with the config."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from acp_adapter.config.schema import McpServerConfig
from acp_adapter.sessions.options import Options
from acp_adapter.sessions.setup import Setup
from acp_adapter.tasks import import_in_thread
from acp_adapter.tools.base import Tool

if TYPE_CHECKING:
    from acp_adapter.mcp.servers import McpServers


class SessionServers:
    """The servers of the config and of the editor. A session with none imports nothing of MCP."""

    def __init__(self, setup: Setup, options: Options, tasks: TaskGroup) -> None:
        self._setup, self._options, self._tasks = setup, options, tasks
        self._running: McpServers | None = None
        self._tokens = frozenset[str]()  # those that were known at the last attempt to connect
        self.configs: dict[str, McpServerConfig] = {}

    async def launch(self) -> None:
        """Get the servers' processes going, so that they load while the session reads its project's files."""
        self._start()
        if self._running:
            await anyio.sleep(0.001)  # Their tasks need two turns of the event loop, and any sleep gives that many.

    def _start(self) -> None:
        """Start the servers, or restart them if the config has changed them."""
        options = self._options
        configs = {**options.settings.file.mcp_servers, **self._setup.mcp_servers}
        if configs == self.configs:
            return
        from acp_adapter.mcp.servers import McpServers

        if self._running:
            self._running.stop()
        self.configs = configs
        self._running = McpServers(configs, self._setup.cwd, lambda: options.settings, self._tasks, options.warn)
        self._tokens = options.settings.mcp_tokens.current()

    async def tools(self) -> tuple[Tool, ...]:
        self._start()
        if not self._running:
            return ()
        if (tokens := self._options.settings.mcp_tokens.current()) != self._tokens:
            self._tokens = tokens
            self._running.retry_hosted()
        await import_in_thread("acp_adapter.providers.transport")  # The servers go on starting meanwhile.
        return await self._running.tools()
