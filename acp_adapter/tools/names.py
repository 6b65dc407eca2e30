"""Knows other agents' names for tools, and finds the tool that a call, a hook or a profile means by a name."""

import re
from collections.abc import Collection

# All names below are in the form that `fold_name` gives.
_LISTS_A_FOLDER = ("ls", "listdir", "listdirectory")
_OTHER_NAMES = {
    "Read": ("readfile", "readmediafile", "view", "viewfile", "openfile", *_LISTS_A_FOLDER),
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
# A subagent has no use for these, or gets the same from our tools.
NOT_NEEDED = frozenset(
    {
        *("agent", "agentswarm", "task", "skill", "slashcommand", "toolsearch", "lookup", "askuserquestion"),
        *("todoread", "taskcreate", "taskupdate", "tasklist", "taskget", "taskoutput", "taskstop"),
        *("bashoutput", "killbash", "killshell", "enterplanmode", "exitplanmode"),
    }
)
NOT_BUILT_IN = frozenset({"websearch", "searchweb", "notebookread", "notebookedit", "lsp"})
_GARBLED = r"""(?x)
    (?: [\s"'`] | <[^<>]*> | \[TOOL_CALLS] | <?function= | to= | (?:functions?|tools?|default_api)[.:/] )*+
    (?P<name>[\w.-]+)
    (?: [\s"'`>] | :\d+ | \(\) | <\|channel\|>\w* | <\|constrain\|>\w* | <[^<>]*>? | \[ARGS] )*+
"""


def fold_name(name: str) -> str:
    """The same for `old_string`, `oldString` and `old-string`. A flag keeps its case, since `-c` is not `-C`."""
    if len(name) == 2 and name.startswith("-"):
        return name[1]
    return re.sub(r"[\s_-]", "", name).casefold()


def tool_in_profile(name: str, tools: Collection[str]) -> str | None:
    """The one of `tools` that a profile gives or withholds by this name."""
    if fold_name(name) in _LISTS_A_FOLDER:  # Read would allow more than to list.
        return "Glob"
    return None if fold_name(name) in NOT_NEEDED else next(iter(tools_meant(name, tools)), None)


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
