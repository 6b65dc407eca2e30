"""Wraps an MCP server's tool as a `Tool`, under a name that every provider accepts."""

import re
from collections.abc import Awaitable, Callable
from zlib import crc32

from msgspec import Struct

from acp_adapter.events import Card, Verbatim
from acp_adapter.jsontext import Json, dumps
from acp_adapter.messages import Image, Text, ToolSpec
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.tools.base import Action, Outcome, Tool, ToolContext
from acp_adapter.tools.output import clip

_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 4000


class McpToolSpec(ToolSpec, frozen=True):
    only_reads: bool  # The server says so. That spares a checkpoint, but never a question.


class McpResult(Struct, frozen=True):
    text: str
    images: tuple[Image, ...]
    failed: bool


class ToolNames:
    """Gives out valid, unique names. None is ever reused, so a permission cannot pass to another tool."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def of(self, server: str, tool: str) -> str:
        if (server, tool) not in self._given:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server}__{tool}")
            while len(name) > _LONGEST_NAME or name in self._taken:
                name = f"{name[: _LONGEST_NAME - 9]}_{crc32(dumps([server, tool, name])):08x}"
            self._given[server, tool] = name
            self._taken.add(name)
        return self._given[server, tool]


def as_tool(name: str, spec: McpToolSpec, call: Callable[[Json], Awaitable[McpResult]]) -> Tool:
    async def prepare(call_id: str, arguments: Json, context: ToolContext) -> Action:
        async def run() -> Outcome:
            async with context.recording(only_reads=spec.only_reads):
                return _outcome(name, await call(arguments), context)

        shown = (Verbatim(dumps(arguments).decode()),) if arguments else ()
        return Action(Card(name, content=shown), run, (AccessRequest(name, "mcp", name),))

    return Tool(ToolSpec(name, spec.description[:_LONGEST_DESCRIPTION], spec.parameters), prepare, "runs")


def _outcome(name: str, reply: McpResult, context: ToolContext) -> Outcome:
    whole = context.without_keys(reply.text) or ("" if reply.images else "[No output.]")
    text = clip(whole, context.output_limit, context.scratch)
    card = Card(name, content=(Verbatim(text), *reply.images) if text else reply.images)
    return Outcome(content=(Text(text), *reply.images) if text else reply.images, card=card, failed=reply.failed)
