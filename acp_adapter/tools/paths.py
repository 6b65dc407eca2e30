"""Resolves the path in a tool call to a file on disk, and suggests others if there is none."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.patterns import lazy_pattern
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.text import valid_utf8
from acp_adapter.tools.base import ToolContext, ToolError
from acp_adapter.workspace.interfaces import Workspace
from acp_adapter.workspace.search import find_files

_MAX_PATH = 4096
# Not every editor escapes # and ? in a name, so only a line or symbol suffix is cut off.
_POSITION_SUFFIX = lazy_pattern(r"(\?(symbol|column)=[^/#]*)?(#L\d[\dL:-]*)?$")

_MAX_OFFERED = 3
_MAX_PARTS = 12
_MAX_ENTRIES = 5000
_MAX_NAMESAKES = 100
_SEARCH_SECONDS = 2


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


async def suggestion(target: Target, context: ToolContext) -> str:
    """A sentence that names the likeliest paths that the agent may read without asking, or "".

    None of them is ever used in the target's place, because it may be another file.
    """
    from difflib import SequenceMatcher

    workspace, wanted = context.workspace, Path(os.path.normpath(target.given))
    root = workspace.root_of(wanted) or workspace.cwd
    parts = (wanted.relative_to(root) if wanted.is_relative_to(root) else wanted).parts[-_MAX_PARTS:]
    # Models put folders that do not exist in front of a path, so each tail of it is tried.
    found = {path for start in range(len(parts)) if (path := _respelt(root, parts[start:]))}
    with suppress(Failure), anyio.move_on_after(_SEARCH_SECONDS):
        namesakes = await find_files(root, root, [f"**/{glob.escape(wanted.name)}"], _MAX_NAMESAKES)
        found.update(root / name for name in namesakes)
    readable = (
        valid_utf8(label(str(path), workspace))
        for path in sorted(found - {wanted})
        if not context.permissions.would_ask(AccessRequest("Glob", "read", str(path)), context)
    )
    best = sorted(readable, key=lambda name: -SequenceMatcher(None, name, target.label).ratio())[:_MAX_OFFERED]
    return f"Did you mean {' or '.join(best)}?" if best else ""


def _respelt(folder: Path, parts: Sequence[str]) -> Path | None:
    """Walks down from `folder`, taking the most similar entry wherever a part does not exist."""
    from difflib import get_close_matches

    for part in parts:
        if not os.path.lexists(folder / part):
            try:
                with os.scandir(folder) as entries:
                    names = {entry.name.casefold(): entry.name for entry in islice(entries, _MAX_ENTRIES)}
            except OSError:
                return None
            stem = Path(part).stem.casefold()
            close = get_close_matches(part.casefold(), names, n=1, cutoff=0.8)
            if not (close := close or sorted(name for name in names if Path(name).stem == stem)):
                return None
            part = names[close[0]]
        folder /= part
    return folder
