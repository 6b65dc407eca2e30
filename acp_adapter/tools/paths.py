"""Resolves the path in a tool call to a file on disk."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct

from acp_adapter.tools.base import ToolError
from acp_adapter.workspace.interfaces import Workspace

_MAX_PATH = 4096
# Not every editor escapes # and ? in a name, so only a line or symbol suffix is cut off.
_POSITION_SUFFIX = re.compile(r"(\?(symbol|column)=[^/#]*)?(#L\d[\dL:-]*)?$")


class Target(Struct, frozen=True):
    """The file or folder that a call is about."""

    given: str  # It is absolute but keeps its links, because permissions check a link's name too.
    real: Path
    label: str  # short, for titles and results

    def checked_path(self) -> Path:
        """The real path, if it is still the one that permission was given for."""
        if os.path.realpath(self.given) != str(self.real):
            raise ToolError(f"{self.label} now leads somewhere else, since a link changed. Call the tool again.")
        return self.real


def locate(path: str, workspace: Workspace) -> Target:
    if not path or "\0" in path or len(path) > _MAX_PATH:
        raise ToolError(f"path must be a file's name: not empty, with no NUL, and at most {_MAX_PATH} characters.")
    if uri := re.match(r"file:(//(localhost)?|(?!//))(?=/)", path):  # Attached files are named by URI.
        return locate(unquote(_POSITION_SUFFIX.sub("", path[uri.end() :])), workspace)
    expanded = os.path.expanduser(path) if path.partition("/")[0] == "~" else path
    given = str(workspace.cwd / expanded)
    if workspace.view and (found := workspace.view.file_at(real := Path(os.path.realpath(given)))) != real:
        given = str(found)  # A path that a command printed must lead to the file that the command saw.
    return Target(given, Path(os.path.realpath(given)), label(given, workspace))


def label(path: str, workspace: Workspace) -> str:
    return "." if path == str(workspace.cwd) else path.removeprefix(f"{workspace.cwd}/")
