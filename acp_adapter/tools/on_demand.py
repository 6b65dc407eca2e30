"""Decides what an agent is told of its tools. Many MCP tools are listed by name, and described when it asks.

A description arrives as a tool result and the call goes through one general tool, so the tool list never changes and
the provider's cache is kept. The runner unwraps such a call first, so rules, questions and hooks see the real tool.
"""

from collections.abc import Sequence
from typing import NoReturn

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.jsontext import Json, dumps
from acp_adapter.messages import ToolCall, ToolSpec
from acp_adapter.tools.base import Tool, ToolContext, ToolError
from acp_adapter.tools.coercion import Coercion
from acp_adapter.tools.keyword_search import best_matches, search_tool

DESCRIBE, CALL = "McpDescribe", "McpCall"
MAX_SCHEMA_BYTES = 30_000  # MCP tools that take more than this, together, are listed by name.
_MAX_NAME_CHARACTERS = 10_000
_MAX_MATCHES = 5
_CALL_SPEC = ToolSpec(
    CALL,
    f"Call an MCP tool, once {DESCRIBE} has shown you its parameters.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
        "required": ["name", "arguments"],
    },
)


class Offer(Struct, frozen=True):
    """The tools that an agent's requests list, and the advice on them for its system prompt."""

    tools: tuple[Tool, ...]
    instructions: tuple[str, ...]


def offer(tools: Sequence[Tool]) -> Offer:
    instructions = tuple(dict.fromkeys(tool.instructions for tool in tools if tool.instructions))
    from_servers = [tool.spec for tool in tools if _is_from_server(tool)]
    if len(dumps(from_servers)) <= MAX_SCHEMA_BYTES:
        return Offer(tuple(tools), instructions)
    own = (tool for tool in tools if not _is_from_server(tool))
    return Offer((*own, _describe_tool(from_servers), Tool(_CALL_SPEC, _explain_usage, "runs")), instructions)


def unwrapped(call: ToolCall) -> ToolCall:
    """The call that a call of `McpCall` stands for."""
    coercion = Coercion(_CALL_SPEC.parameters, {"tool": "name", "toolname": "name", "args": "arguments"})
    try:
        given = coercion.types(coercion.names(call.arguments))
    except ToolError as error:
        return replace(call, fault=call.fault or str(error))
    name, arguments = given.get("name"), given.get("arguments") or {}
    if isinstance(name, str) and isinstance(arguments, dict) and given.keys() <= {"name", "arguments"}:
        return replace(call, name=name, arguments=arguments)
    return call


async def _explain_usage(call_id: str, arguments: Json, context: ToolContext) -> NoReturn:
    """Only a call that could not be unwrapped gets here."""
    raise ToolError(f"{CALL} takes an MCP tool's name, and all of that tool's arguments as one object in arguments.")


def _is_from_server(tool: Tool) -> bool:
    return tool.spec.name.startswith("mcp__")


def _describe_tool(specs: Sequence[ToolSpec]) -> Tool:
    names = ", ".join(spec.name for spec in specs)
    if len(names) > _MAX_NAME_CHARACTERS:
        names = f"{names[:_MAX_NAME_CHARACTERS].rpartition(', ')[0]}, and more that keywords will find"
    description = f"Get the description and parameters of MCP tools, by names or keywords. The tools are: {names}"
    return search_tool(DESCRIBE, description, "Describe MCP tools:", lambda query: _describe(specs, query))


def _describe(specs: Sequence[ToolSpec], query: str) -> str:
    words = set(query.replace(",", " ").split())
    named = [spec for spec in specs if spec.name in words]
    matches = named or best_matches(specs, query)
    shown = named or matches[:_MAX_MATCHES]
    parts = [f"## {spec.name}\n{spec.description}\nParameters: {dumps(spec.parameters).decode()}" for spec in shown]
    if others := matches[len(shown) :]:
        parts.append(f"{len(others):,} more match, such as {', '.join(spec.name for spec in others[:20])}.")
    return "\n\n".join(parts)
