"""Finds the tool that a model meant, when it garbles the name or uses another agent's name for it."""

import re
from collections.abc import Collection

from acp_adapter.tools.coercion import fold_name

_OTHER_NAMES = {
    "Read": ("readfile", "view", "viewfile", "openfile", "ls", "listdir", "listdirectory"),
    "Write": ("writefile", "writetofile", "createfile"),
    "Edit": ("editfile", "multiedit", "strreplace", "strreplacefile", "replace"),
    "Glob": ("findfiles",),
    "Grep": ("grepsearch", "searchfilecontent", "rg"),
    "Bash": ("shell", "runshellcommand", "runcommand", "executecommand", "executebash", "execcommand"),
    "Job": ("bashoutput",),
    "TodoList": ("todowrite", "settodolist", "writetodos", "updateplan"),
    "FetchURL": ("webfetch", "fetch"),
    "Agent": ("task",),
    "AgentSwarm": (),
}
_GARBLED = r"""(?x)
    (?: [\s"'`] | <[^<>]*> | \[TOOL_CALLS] | <?function= | to= | (?:functions?|tools?|default_api)[.:/] )*+
    (?P<name>[\w.-]+)
    (?: [\s"'`>] | :\d+ | \(\) | <\|channel\|>\w* | <\|constrain\|>\w* | <[^<>]*>? | \[ARGS] )*+
"""


def tools_meant(name: str, tools: Collection[str]) -> list[str]:
    """Each of `tools` that the name could stand for. A name that is only similar stands for none."""
    if name in tools:
        return [name]
    if not (match := re.fullmatch(_GARBLED, name[:200])):
        return []
    if match["name"] in tools:
        return [match["name"]]
    key = fold_name(match["name"].replace(".", "_"))
    # A built-in tool that this agent lacks must not pass for an MCP tool of the same name.
    if (same := [tool for tool in tools if fold_name(tool) == key]) or key in map(fold_name, _OTHER_NAMES):
        return same
    return [tool for tool in tools if key in _OTHER_NAMES.get(tool, ()) or key in _short_mcp_names(tool)]


def _short_mcp_names(tool: str) -> tuple[str, ...]:
    """`mcp__server__tool` without its prefix, and without its server too."""
    parts = tool.split("__", 2)
    return (fold_name(parts[1] + parts[2]), fold_name(parts[2])) if len(parts) == 3 else ()
