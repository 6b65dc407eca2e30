"""A session's MCP servers. They start in the background, and a dead or slow one does not block the session."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Set
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from acp_adapter.events import Notice
from acp_adapter.jsontext import Json
from acp_adapter.mcp.tool import McpResult, McpToolSpec, ToolNames, as_tool
from acp_adapter.tools.base import Tool, ToolError

if TYPE_CHECKING:
    from acp_adapter.config.schema import McpServerConfig
    from acp_adapter.mcp.client import McpConnection

_FIRST_PROMPT_SECONDS = 4  # after the servers are launched
_RESTART_SECONDS = 30

_log = logging.getLogger(__name__)


class McpServers:
    def __init__(
        self,
        servers: Mapping[str, McpServerConfig],
        cwd: Path,
        hidden: Callable[[], Set[str]],
        tasks: TaskGroup,
        notify: Callable[[Notice], None],
    ) -> None:
        self._servers: list[_Server] = []
        self._lifetime = anyio.CancelScope()
        self._names = ToolNames()
        self._listed: list[list[McpToolSpec]] = []
        self._tools: tuple[Tool, ...] = ()
        self._waited = anyio.Event()

        async def keep_running() -> None:
            with self._lifetime:
                async with anyio.create_task_group() as own:
                    self._servers = [_Server(name, each, cwd, hidden, own, notify) for name, each in servers.items()]
                    await self._start()
                    await anyio.sleep_forever()

        tasks.start_soon(keep_running)

    def stop(self) -> None:
        self._lifetime.cancel()

    async def tools(self) -> tuple[Tool, ...]:
        """The tools of all servers. The tuple stays the same object until a server changes its list."""
        if not self._waited.is_set():
            await self._waited.wait()
        for server in self._servers:
            server.report_if_slow()
        if (listed := [server.specs for server in self._servers]) != self._listed:
            self._listed = listed
            self._tools = tuple(
                as_tool(self._names.of(server.name, spec.name), spec, partial(server.call, spec.name))
                for server in self._servers
                for spec in server.specs
            )
        return self._tools

    async def _start(self) -> None:
        await anyio.to_thread.run_sync(import_module, "acp_adapter.mcp.client", abandon_on_cancel=True)
        for server in self._servers:
            server.start()
        with anyio.move_on_after(_FIRST_PROMPT_SECONDS):
            for server in self._servers:
                await server.settled.wait()
        self._waited.set()


class _Server:
    """One MCP server. If it stops, its tools stay listed to keep the prompt cache, and calling one restarts it."""

    def __init__(
        self,
        name: str,
        config: McpServerConfig,
        cwd: Path,
        hidden: Callable[[], Set[str]],
        tasks: TaskGroup,
        notify: Callable[[Notice], None],
    ) -> None:
        self.name = name
        self.specs: list[McpToolSpec] = []
        self.settled = anyio.Event()  # the latest start has succeeded or failed
        self._config = config
        self._cwd = cwd
        self._hidden = hidden
        self._tasks = tasks
        self._notify = notify
        self._connection: McpConnection | None = None
        self._cause = ""
        self._reported: set[str] = set()

    def start(self) -> None:
        from acp_adapter.mcp.client import McpConnection

        self.settled = anyio.Event()
        self._connection = McpConnection(self._config, self._cwd, self._hidden())
        self._tasks.start_soon(self._run, self._connection, self.settled)

    def report_if_slow(self) -> None:
        if not self.settled.is_set():
            self._report("slow", "has not answered yet. If it does, its tools will be there from the next prompt.")

    async def call(self, tool: str, arguments: Json) -> McpResult:
        if self.settled.is_set() and not (self._connection and self._connection.is_open):
            self.start()
        with anyio.move_on_after(_RESTART_SECONDS):
            await self.settled.wait()
        if not (self._connection and self._connection.is_open):
            raise ToolError(f'The MCP server "{self.name}" is down: {self._cause}. Go on without it.')
        return await self._connection.call(tool, arguments)

    async def _run(self, connection: McpConnection, settled: anyio.Event) -> None:
        def on_tools(specs: list[McpToolSpec]) -> None:
            self.specs = specs
            settled.set()

        self._cause = await connection.serve(on_tools)
        _log.warning("The MCP server %r is down: %s", self.name, self._cause)
        if self.specs:
            self._report("down", f"stopped: {self._cause}. It is started again when one of its tools is called.")
        else:
            self._report("down", f"is skipped: {self._cause}. Check its settings, then open a new session.")
        settled.set()

    def _report(self, kind: str, text: str) -> None:
        if kind not in self._reported:
            self._reported.add(kind)
            self._notify(Notice(f'The MCP server "{self.name}" {text}'))
