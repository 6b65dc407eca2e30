"""The Glob and Grep tools."""

import os
from functools import cache
from pathlib import Path
from typing import Literal

from acp_adapter.events import Card, Verbatim
from acp_adapter.patterns import expand_braces
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.text import list_names, valid_utf8
from acp_adapter.tools.arguments import Arguments, define
from acp_adapter.tools.base import Action, Outcome, ToolContext, ToolError
from acp_adapter.tools.paths import Target, label, locate, suggestion
from acp_adapter.tools.read import SNIFF_BYTES, require_text
from acp_adapter.workspace.disk import explained, open_regular
from acp_adapter.workspace.search import Grep, Match, find_files
from protocol_schemas.model import Field

_MAX_RESULTS = 500
_LINE_CHARACTERS = 300
_CARD_CHARACTERS = 2000
_ONE_LINE = "Grep matches within one line: search for one of the lines."
_NOT_UTF8 = (
    "[Matches may be missing from files that are not UTF-8: {}. "
    r"There, only a wildcard matches a letter beyond ASCII: write . for such a letter, and \S for \w.]"
)


class GlobArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=4096)
    path: str = Field(".", description="Folder")


class GrepArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=4096)
    path: str = Field(".", description="File or folder")
    glob: str = Field("**", max_length=4096, description="Only these files, such as *.py")
    context: int = Field(0, ge=0, le=_MAX_RESULTS, description="Lines around a match")
    files_only: bool = False
    before: int = Field(0, ge=0, le=_MAX_RESULTS, exclude=True)
    after: int = Field(0, ge=0, le=_MAX_RESULTS, exclude=True)
    ignore_case: bool = Field(False, exclude=True)
    limit: int = Field(0, ge=0, exclude=True)
    output_mode: Literal["content", "files_with_matches", "count"] = Field("content", exclude=True)


async def _prepare_glob(call_id: str, arguments: GlobArguments, context: ToolContext) -> Action:
    target, globs = _scope(arguments.path, arguments.pattern, context)
    title = f"Find {arguments.pattern}{_within(arguments.path)}"

    async def run() -> Outcome:
        folder = await _existing(target, context)
        if not folder.is_dir():
            raise ToolError(f"{target.label} is not a folder. Give its folder as path.")
        names = await find_files(folder, context.workspace.root_of(folder), globs, _MAX_RESULTS + 1)
        return _outcome(title, [_shown(target.given, name, context) for name in names], context)

    return Action(Card(title, "search"), run, (AccessRequest("Glob", "read", target.given),))


async def _prepare_grep(call_id: str, arguments: GrepArguments, context: ToolContext) -> Action:
    target, globs = _scope(arguments.path, arguments.glob, context)
    title = f"Search for {arguments.pattern[:200]}{_within(arguments.path)}"
    if "\n" in arguments.pattern:
        raise ToolError(f"pattern has a line break. {_ONE_LINE}")

    async def run() -> Outcome:
        rows = await _grep(target, arguments, globs, context)
        if not rows and r"\n" in arguments.pattern.replace("\\\\", ""):
            rows = [f"No matches. {_ONE_LINE}"]
        return _outcome(title, rows, context, min(arguments.limit or _MAX_RESULTS, _MAX_RESULTS))

    return Action(Card(title, "search"), run, (AccessRequest("Grep", "read", target.given),))


async def _grep(target: Target, arguments: GrepArguments, globs: list[str], context: ToolContext) -> list[str]:
    path = await _existing(target, context)
    grep = Grep(path, context.workspace.root_of(path), "(?i)" * arguments.ignore_case + arguments.pattern, globs)
    rows: dict[tuple[str, int], str] = {}  # by file and line
    undecodable: set[str] = set()
    if not path.is_dir():  # Git would silently skip a file that is not text.
        with explained("read", path), open_regular(path) as file:
            require_text(file.read(SNIFF_BYTES), target)

    @cache
    def heading(name: str) -> str | None:
        if not path.is_dir():  # Permission was given for this very file.
            return target.label
        return None if context.permissions.hides(path / name, context) else _shown(target.given, name, context)

    def take_line(match: Match) -> bool:
        if (name := heading(match.path)) and not (match.is_context and (match.path, match.line) in rows):
            text = context.without_keys(match.text).removeprefix("\ufeff").removesuffix("\r")
            text = text[:_LINE_CHARACTERS] + "…" * (len(text) > _LINE_CHARACTERS)
            rows[match.path, match.line] = ("-" if match.is_context else ":").join((name, str(match.line), text))
        return len(rows) <= _MAX_RESULTS

    def take_file(file: str, count: int) -> bool:
        if name := heading(file):
            rows.setdefault((file, 0), f"{name}:{count}" if arguments.output_mode == "count" else name)
        return len(rows) <= _MAX_RESULTS

    def take_undecodable(file: str, line: int) -> bool:
        if (name := heading(file)) and (file, line) not in rows and (file, 0) not in rows:
            undecodable.add(name)
        return len(undecodable) <= _MAX_RESULTS

    if arguments.files_only or arguments.output_mode != "content":
        await grep.counts(take_file)
    else:
        await grep.lines(take_line, arguments.before or arguments.context, arguments.after or arguments.context)
    if len(rows) <= _MAX_RESULTS:
        await grep.undecodable_lines(take_undecodable)
    notes = [_NOT_UTF8.format(list_names(sorted(undecodable)))] if undecodable else []
    return [*rows.values(), *notes]


def _scope(path: str, glob: str, context: ToolContext) -> tuple[Target, list[str]]:
    """Gives the folder to search and the globs. A glob's leading folders join the folder, which needs permission."""
    start = locate(path, context.workspace)
    if glob.startswith("!"):
        raise ToolError("A glob cannot exclude files. Name those that you want, such as {src,lib}/**/*.py.")
    if "/" not in glob:
        # Models also write alternatives with no braces. A name may hold a comma, so the whole is tried too.
        return start, [
            f"**/{name}" for each in expand_braces(glob) for name in {each, *map(str.strip, each.split(","))} if name
        ]
    glob = os.path.expanduser(glob) if glob.startswith("~/") else glob
    folder = "/" if glob.startswith("/") else start.given
    parts = [part for part in (glob + "**" if glob.endswith("/") else glob).split("/") if part]
    while len(parts) > 1 and os.path.isdir(inner := os.path.join(folder, parts[0])):
        folder = inner
        del parts[0]
    globs = expand_braces("/".join(parts))
    if any(each.startswith("/") or ".." in each.split("/") for each in globs):
        raise ToolError("A glob cannot leave the folder that is searched. Give that folder as path.")
    return locate(folder, context.workspace), globs


async def _existing(target: Target, context: ToolContext) -> Path:
    path = target.checked_path()
    if not (os.path.isdir(path) or os.path.isfile(path)):
        advice = await suggestion(target, context) or "Check the path with Glob."
        raise ToolError(f"There is no folder or regular file at {target.label}. {advice}")
    return path


def _within(path: str) -> str:
    return "" if path == "." else f" in {path}"


def _shown(folder: str, name: str, context: ToolContext) -> str:
    return valid_utf8(label(os.path.join(folder, name), context.workspace))


def _outcome(title: str, rows: list[str], context: ToolContext, limit: int = _MAX_RESULTS) -> Outcome:
    whole = "\n".join(rows[:limit])
    text = whole if len(whole) <= context.output_limit else whole[: context.output_limit].rpartition("\n")[0]
    if len(rows) > limit or text != whole:
        text += "\n[There are more. Narrow the pattern or the path to see them.]"
    text = text or "No matches. Ignored files are searched only if path names them or their folder."
    return Outcome(content=text, card=Card(title, "search", (Verbatim(text[:_CARD_CHARACTERS]),)))


GLOB = define(
    "Glob",
    "List files by name, such as src/**/*.{ts,tsx}. A pattern with no slash matches at any depth. Honours .gitignore.",
    GlobArguments,
    _prepare_glob,
    "reads",
)
GREP = define(
    "Grep",
    "Find lines by Perl-style regex; start with (?i) to ignore case. Gives path:line:text. "
    "Skips ignored, binary and secret files.",
    GrepArguments,
    _prepare_grep,
    "reads",
)
