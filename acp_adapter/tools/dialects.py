"""Translates the arguments that models learned from other agents into ours. None of these is advertised."""

import json
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from acp_adapter.jsontext import Json
from acp_adapter.messages import ToolSpec
from acp_adapter.tools.base import ToolError
from acp_adapter.tools.coercion import Coercion
from acp_adapter.tools.names import fold_name
from acp_adapter.tools.shell import MAX_TIMEOUT_SECONDS

_COMMENTS = dict.fromkeys(("description", "explanation", "instruction", "justification", "reason"))
_FOLDER = "directory dir_path"
_FILE_TYPES = {
    **{name: f"*.{name}" for name in ("go", "java", "json", "css", "html", "php", "sql", "toml", "swift", "lua")},
    **dict.fromkeys(("py", "python"), "*.{py,pyi}"),
    **dict.fromkeys(("js", "javascript"), "*.{js,jsx,mjs,cjs,vue}"),
    **dict.fromkeys(("ts", "typescript"), "*.{ts,tsx,mts,cts}"),
    **dict.fromkeys(("rs", "rust"), "*.rs"),
    **dict.fromkeys(("rb", "ruby"), "*.rb"),
    **dict.fromkeys(("md", "markdown"), "*.{md,mdx,markdown}"),
    "c": "*.{c,h}",
    "cpp": "*.{cpp,cc,cxx,hpp,hh,h}",
    "yaml": "*.{yaml,yml}",
}


class _Dialect(Struct, frozen=True):
    """How other agents call one of our tools."""

    aliases: Mapping[str, str | None] = {}  # From a folded name to ours, or to None if it changes nothing.
    translate: Callable[[Json], None] | None = None  # It rewrites, in place, what needs more than a new name.


def repair_arguments(given: Json, spec: ToolSpec) -> Json:
    """The arguments as the tool declares them. Raises `ToolError` for some that could mean two things."""
    dialect = _DIALECTS.get(spec.name)
    coercion = Coercion(spec.parameters, {**_COMMENTS, **dialect.aliases} if dialect else {})
    arguments = dict(coercion.names(given))
    if dialect and dialect.translate:
        dialect.translate(arguments)
        arguments = coercion.names(arguments)
    return coercion.types(arguments)


def _as(kind: str, value: Any) -> Any:
    return Coercion({}, {}).value(value, {"type": kind})


def _read(arguments: Json) -> None:
    match _as("array", arguments.get("view_range")):
        case [first, last] if arguments.keys().isdisjoint(("offset", "end_line")):
            del arguments["view_range"]
            arguments |= {"offset": first, "end_line": last}
    first, last = _as("integer", arguments.get("offset", 1)), _as("integer", arguments.get("end_line"))
    if isinstance(first, int) and isinstance(last, int) and "limit" not in arguments:
        del arguments["end_line"]
        if last != -1:  # That is the end of the file.
            arguments["limit"] = last - max(first, 1) + 1


def _write(arguments: Json) -> None:
    """Some servers parse any argument that looks like JSON, so a JSON file's text arrives as a value."""
    if isinstance(content := arguments.get("content"), dict | list):
        if not str(arguments.get("path")).endswith((".json", ".jsonc", ".ipynb")):
            raise ToolError("content must be the file's text, as one string.")
        arguments["content"] = json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def _edit(arguments: Json) -> None:
    match _as("array", arguments.get("edits")):
        case [dict() as only] if only.keys().isdisjoint(arguments):
            del arguments["edits"]
            arguments |= only
        case [_, _, *_]:
            raise ToolError("Edit takes one old_string and new_string. Make one call for each; they run in order.")


def _grep(arguments: Json) -> None:
    if _as("boolean", arguments.get("multiline")) is False:
        del arguments["multiline"]
    if isinstance(exact := _as("boolean", arguments.get("case_sensitive")), bool) and "ignore_case" not in arguments:
        del arguments["case_sensitive"]
        arguments["ignore_case"] = not exact
    if "glob" not in arguments and (glob := _FILE_TYPES.get(str(arguments.get("type")))):
        del arguments["type"]
        arguments["glob"] = glob


def _bash(arguments: Json) -> None:
    match arguments.get("command"):
        case ["bash" | "sh" | "/bin/bash" | "/bin/sh", "-c" | "-lc", str() as script]:
            arguments["command"] = script
    if isinstance(command := arguments.get("command"), str) and isinstance(folder := arguments.get("cwd"), str):
        del arguments["cwd"]
        if command and folder not in ("", ".", "./"):
            arguments["command"] = f"cd -- {shlex.quote(folder)} || exit; {command}"
    timeout = _as("number", arguments.get("timeout"))
    # A number such as 7200 is more likely too many seconds, and stays an error.
    if isinstance(timeout, int | float) and timeout > MAX_TIMEOUT_SECONDS and timeout % 1000 == 0:
        arguments["timeout"] = timeout // 1000
    elif timeout is None and isinstance(milliseconds := _as("integer", arguments.get("timeout_ms")), int):
        del arguments["timeout_ms"]
        arguments["timeout"] = -(-milliseconds // 1000)


def _delegate(arguments: Json) -> None:
    arguments.setdefault("description", "")  # It is only a label.


def _aliases(*ignored: str, **others: str) -> dict[str, str | None]:
    """Each keyword is our name, and its value lists the others. An empty list only makes the name known."""
    renamed = {fold_name(other): name for name, names in others.items() for other in (name, *names.split())}
    return {**dict.fromkeys(map(fold_name, ignored)), **renamed}


_DIALECTS = {
    "Read": _Dialect(
        _aliases(
            path=_FOLDER,
            offset="start_line line_start line_offset",
            end_line="line_end",
            limit="n_lines",
            view_range="",
        ),
        _read,
    ),
    "Write": _Dialect({}, _write),
    "Edit": _Dialect(_aliases(edits=""), _edit),
    "Glob": _Dialect(_aliases(pattern="glob glob_pattern", path=_FOLDER)),
    "Grep": _Dialect(
        _aliases(
            "-n",
            pattern="query",
            path=_FOLDER,
            glob="include include_pattern file_pattern",
            context="-C context_lines",
            files_only="-l",
            before="-B before_context",
            after="-A after_context",
            ignore_case="-i case_insensitive",
            limit="head_limit max_results",
            output_mode="",
            multiline="",
            case_sensitive="",
            type="",
        ),
        _grep,
    ),
    "Bash": _Dialect(
        _aliases(run_in_background="background is_background", cwd=f"workdir {_FOLDER}", timeout_ms=""), _bash
    ),
    "Job": _Dialect(_aliases(id="job_id bash_id shell_id task_id")),
    "TodoList": _Dialect(_aliases("activeForm", "id", "priority", todos="items plan", content="title step task")),
    "FetchURL": _Dialect(_aliases("prompt")),
    "Agent": _Dialect(_aliases(prompt="task instruction", subagent_type="agent_type"), _delegate),
    "AgentSwarm": _Dialect(_aliases(prompt_template="prompt template", subagent_type="agent_type"), _delegate),
}
