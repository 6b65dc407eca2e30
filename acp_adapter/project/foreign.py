"""Reports what a project has set up for another agent and cannot have here, with what to do about it."""

import json
import os
from collections.abc import Collection, Iterable

from acp_adapter.project.files import ProjectFiles, UnusableFile
from acp_adapter.project.front_matter import Document
from acp_adapter.project.report import LoadReport
from acp_adapter.tools.names import NOT_BUILT_IN, fold_name

_SETTINGS = (".claude/settings.json", ".claude/settings.local.json", ".codex/config.toml")


def report_missing_tools(names: Iterable[str], report: LoadReport) -> None:
    kind = (
        "Profiles, skills or commands name tools that are not built in. "
        "To get one, add an MCP server that has it under [mcp_servers] in your config"
    )
    for name in names:
        if fold_name(name) in NOT_BUILT_IN:
            report.problems.add(kind, name)


def report_ignored_fields(document: Document, name: str, keys: Iterable[str], report: LoadReport) -> None:
    kind = (
        "Some fields of profiles, skills or commands are ignored. A command runs on the main model unless its text "
        "asks for a profile, and hooks and MCP servers come only from your config"
    )
    if ignored := [key for key in keys if document.fields.get(key.lower()) not in (None, "", "inherit", [], {})]:
        report.problems.add(kind, f"{name} has {', '.join(ignored)}")


def report_mcp_servers(files: ProjectFiles, configured: Collection[str]) -> None:
    """Names the servers in `.mcp.json` that the user has not added. Nothing else of that file is used or shown."""
    for path in filter(os.path.lexists, (folder / ".mcp.json" for folder in files.folders)):
        with files.skipping(path):
            try:
                data = json.loads(files.read(path, own=False))
                names = list(data.get("mcpServers", data).keys())
            except (ValueError, AttributeError, RecursionError):
                raise UnusableFile("it is not a JSON table of servers") from None
            kind = (
                "The servers in this project's .mcp.json were not started, since a repository cannot launch commands. "
                "If you trust one, copy its command, args and env, or its url, to [mcp_servers.NAME] in your config"
            )
            for name in names:
                if name not in configured:
                    files.report.problems.add(kind, name[:100])


def report_settings(files: ProjectFiles) -> None:
    for path in filter(os.path.lexists, (folder / name for folder in files.folders for name in _SETTINGS)):
        files.report.skipped(path, "permissions, hooks and variables come only from your own config")
