"""Keeps one MCP tool whose schema a server refuses from failing every request."""

import re

from msgspec.structs import replace

from acp_adapter.jsontext import dumps
from acp_adapter.messages import Prompt, ToolSpec
from acp_adapter.providers.errors import ProviderError

_BLAMES_SCHEMA = r"schema|function_?declarations|\btools\b\S*\.parameters|invalid_function_parameters"
_POSITIONS = (r"function_?declarations\[(\d{1,4})", r"\btools[.\[](\d{1,4})")
_ANY_OBJECT = {"type": "object", "additionalProperties": True}


class RefusedTools:
    """What one model's server has refused. A tool is tried again once its MCP server changes it."""

    def __init__(self) -> None:
        self._left_out: list[tuple[ToolSpec, str]] = []  # Each with the server's reason.
        self._as_text: tuple[ToolSpec, ...] = ()  # One of these was refused, and the server did not say which.
        self._told: set[tuple[str, str]] = set()

    def adjust(self, prompt: Prompt) -> Prompt:
        if not (self._left_out or self._as_text):
            return prompt
        left_out = [tool for tool, _ in self._left_out]
        kept = (tool for tool in prompt.tools if tool not in left_out)
        return replace(prompt, tools=tuple(_schema_as_text(tool) if tool in self._as_text else tool for tool in kept))

    def correct(self, sent: Prompt, error: ProviderError) -> bool:
        """Learn from the refusal of an adjusted prompt. Returns whether `adjust` now gives another one."""
        if error.kind != "rejected" or not error.says(_BLAMES_SCHEMA):
            return False
        from_servers = tuple(tool for tool in sent.tools if tool.name.startswith("mcp__"))
        if any(tool.parameters == _ANY_OBJECT for tool in from_servers) and self._as_text:
            self._as_text = ()  # That did not help, so the cause lies elsewhere.
            return False
        if not (blamed := _blamed(sent.tools, error)):
            self._as_text = from_servers
            return bool(from_servers)
        if blamed in from_servers:
            self._left_out.append((blamed, str(error)))
        return blamed in from_servers

    def take_warnings(self, model: str, prompt: Prompt) -> list[str]:
        """What `adjust` does to this prompt, for the user. It is told once for each prefix."""
        warnings = [
            f"{model} goes without the tool {tool.name}, whose schema its provider refuses: {reason}"
            for tool, reason in self._left_out
            if tool in prompt.tools
        ]
        if any(tool in prompt.tools for tool in self._as_text):
            warnings.append(f"{model} gets the MCP tools' schemas as text, since its provider refuses one of them.")
        untold = [text for text in warnings if (prompt.cache_key, text) not in self._told]
        self._told.update((prompt.cache_key, text) for text in untold)
        return untold


def _blamed(tools: tuple[ToolSpec, ...], error: ProviderError) -> ToolSpec | None:
    """The tool that the error gives by its position or its name."""
    for pattern in _POSITIONS:
        if (found := error.says(pattern)) and int(found[1]) < len(tools):
            return tools[int(found[1])]
    words = re.findall(r"mcp__[\w-]+", str(error))  # The reason has the tools' names taken out.
    return next((tool for tool in tools if tool.name in words), None)


def _schema_as_text(tool: ToolSpec) -> ToolSpec:
    return ToolSpec(tool.name, f"{tool.description}\nParameters: {dumps(tool.parameters).decode()}", _ANY_OBJECT)
