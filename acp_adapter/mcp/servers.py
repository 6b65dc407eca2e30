"""A session's MCP servers. They start in the background, and a dead or slow one does not block the session."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from acp_adapter.config.schema import McpServerConfig
from acp_adapter.jsontext import Json
from acp_adapter.mcp.channel import ServerSetup
from acp_adapter.mcp.client import Catalog, McpConnection
from acp_adapter.mcp.results import McpResult
from acp_adapter.mcp.tool import ToolNames, as_tool, describe_server
from acp_adapter.settings.secrets import secrets_in
from acp_adapter.settings.settings import Settings
from acp_adapter.tools.base import Tool, ToolError

_FIRST_PROMPT_SECONDS = 4  # A prompt waits for the servers until this long after their launch.
_RESTART_SECONDS = 30

_log = logging.getLogger(__name__)


class McpServers:
    """Starts the servers, and offers the tools of them all under unique names."""

    def __init__(
        self,
        configs: Mapping[str, McpServerConfig],
        cwd: Path,
        settings: Callable[[], Settings],
        tasks: TaskGroup,
        warn: Callable[[str], None],
    ) -> None:
        withhold = settings().mcp_tokens.add
        setups = (ServerSetup(*each, cwd, lambda: settings().key_variables, withhold) for each in configs.items())
        self._servers = [_Server(setup, tasks, warn) for setup in setups]
        self._names = ToolNames()
        self._listed: list[Catalog] = []
        self._tools: tuple[Tool, ...] = ()
        self._deadline = anyio.current_time() + _FIRST_PROMPT_SECONDS
        for server in self._servers:
            server.start()

    def stop(self) -> None:
        for server in self._servers:
            server.stop()

    def retry_hosted(self) -> None:
        """Connect again to the hosted servers that are down, as is worth doing after a sign-in."""
        self._deadline = anyio.current_time() + _FIRST_PROMPT_SECONDS
        for server in self._servers:
            if server.is_hosted and server.is_down:
                server.start()

    async def tools(self) -> tuple[Tool, ...]:
        """The tools of all servers. The tuple stays the same object until a server changes its list."""
        for server in self._servers:
            await server.wait_for_start(self._deadline)
        if (listed := [server.catalog for server in self._servers]) != self._listed:
            self._listed = listed
            self._tools = tuple(tool for server in self._servers for tool in server.tools(self._names))
        return self._tools


class _Server:
    """One MCP server. If it stops, its tools stay listed to keep the prompt cache, and calling one restarts it."""

    def __init__(self, setup: ServerSetup, tasks: TaskGroup, warn: Callable[[str], None]) -> None:
        self.catalog = Catalog()
        self._setup, self._name = setup, setup.name
        self._tasks = tasks
        self._warn = warn
        self._connection = McpConnection(setup)
        self._settled = anyio.Event()  # The latest start has succeeded or failed.
        self._running = anyio.CancelScope()
        self._cause = ""
        self._reported: set[str] = set()

    @property
    def is_hosted(self) -> bool:
        return bool(self._setup.config.url)

    @property
    def is_down(self) -> bool:
        return self._settled.is_set() and not self._connection.is_open

    def start(self) -> None:
        config = self._setup.config
        for secret in secrets_in(config.env) | secrets_in(config.headers):  # An editor's are not in the config.
            self._setup.withhold(secret)
        self._connection, self._settled, self._running = McpConnection(self._setup), anyio.Event(), anyio.CancelScope()
        self._tasks.start_soon(self._run, self._connection, self._settled, self._running)

    def stop(self) -> None:
        self._running.cancel()

    async def wait_for_start(self, deadline: float) -> None:
        if not self._settled.is_set():
            with anyio.CancelScope(deadline=deadline):
                await self._settled.wait()
        if not self._settled.is_set():
            self._report("slow", "has not answered yet. If it does, its tools will be there from the next prompt.")

    def tools(self, names: ToolNames) -> list[Tool]:
        instructions = describe_server(self._name, self.catalog.instructions)
        return [
            as_tool(names.of(self._name, spec.name), spec, instructions, partial(self._call, spec.name))
            for spec in self.catalog.tools
        ]

    async def _call(self, tool: str, arguments: Json) -> McpResult:
        if self.is_down:
            self.start()
        with anyio.move_on_after(_RESTART_SECONDS):
            await self._settled.wait()
        if not self._connection.is_open:
            raise ToolError(f'The MCP server "{self._name}" is down: {self._cause}. Go on without it.')
        return await self._connection.call(tool, arguments)

    async def _run(self, connection: McpConnection, settled: anyio.Event, running: anyio.CancelScope) -> None:
        def on_catalog(catalog: Catalog) -> None:
            self.catalog = catalog
            settled.set()

        with running:
            self._cause = await connection.serve(on_catalog)
            _log.warning("The MCP server %r is down: %s", self._name, self._cause)
            if self.catalog.tools:
                self._report("down", f"stopped: {self._cause}. It is started again when one of its tools is called.")
            else:
                then = "send another prompt" if "mcp login" in self._cause else "open a new session"
                self._report("down", f"is skipped: {self._cause}. Once that is fixed, {then}.")
            settled.set()

    def _report(self, kind: str, text: str) -> None:
        if kind not in self._reported:
            self._reported.add(kind)
            self._warn(f'The MCP server "{self._name}" {text}')
