"""The Write and Edit tools. Each supplies a function from a file's bytes to new bytes, and they share the rest."""

import re
from collections.abc import Callable
from os.path import lexists

from acp_adapter.events import Card, Display, Location
from acp_adapter.keys import WITHHELD
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.system import file_key
from acp_adapter.tools.arguments import Arguments, define
from acp_adapter.tools.base import Action, Outcome, ToolContext, ToolError
from acp_adapter.tools.diffs import first_changed_line, show_change
from acp_adapter.tools.paths import Target, locate
from acp_adapter.tools.read import require_text
from acp_adapter.workspace.disk import digest, is_utf8, plain, styled_like, write_lock

# It is given None for a file that does not exist.
Rewrite = Callable[[bytes | None], bytes]

_LINE_END = rb"(?:\r\n|(?<!\r)\n)"
_TWO_BYTE_CHARACTER = re.compile(rb"[\x81-\xfe][0-9\x40-\xfe]")
_STYLE_IS_KEPT = "A file keeps its line endings and BOM: change those with a command."


class WriteArguments(Arguments):
    path: str
    content: str


class EditArguments(Arguments):
    path: str
    old_string: str
    new_string: str
    replace_all: bool = False


async def _prepare_write(call_id: str, arguments: WriteArguments, context: ToolContext) -> Action:
    target = locate(arguments.path, context.workspace)
    if arguments.path.endswith("/"):
        raise ToolError("path ends in a slash. Name a file: its folders are made as needed.")
    content, existed = arguments.content.encode(), lexists(target.real)

    def rewrite(before: bytes | None) -> bytes:
        if before:
            require_text(before, target)
            _require_same_encoding(before, content, target)
            _require_read(before, existed, target, context)
        after = _in_style_of(before, content, target) if before else content
        _refuse_placeholder(before or b"", after)
        return after

    verb = "Overwrite" if existed else "Write"
    return await _action("Write", verb, target, rewrite, show_change(target.given, None, content), context)


async def _prepare_edit(call_id: str, arguments: EditArguments, context: ToolContext) -> Action:
    target = locate(arguments.path, context.workspace)
    old, new = plain(arguments.old_string.encode()), plain(arguments.new_string.encode())
    if not old:
        raise ToolError("old_string is empty. Give the text to replace, or create the file with Write.")
    if old == new:
        raise ToolError(f"old_string and new_string are the same, so there is nothing to change. {_STYLE_IS_KEPT}")

    def rewrite(before: bytes | None) -> bytes:
        if before is None:
            raise ToolError(f"{target.label} does not exist. Find it with Glob, or create it with Write.")
        require_text(before, target)
        _require_same_encoding(before, new, target)
        after = replaced(before, old, new, arguments.replace_all)
        _refuse_placeholder(before, after)
        return after

    return await _action("Edit", "Edit", target, rewrite, show_change(target.given, old, new), context)


async def _action(
    tool: str, verb: str, target: Target, rewrite: Rewrite, preview: tuple[Display, ...], context: ToolContext
) -> Action:
    """A file that is not free to read is left unopened until the answer, and the card shows `preview`."""
    title = f"{verb} {target.label}"
    edit, read = AccessRequest(tool, "edit", target.given), AccessRequest("Read", "read", target.given)
    if context.permissions.would_ask(read, context):
        card = Card(title, "edit", preview, (Location(target.given),))
        # Whether an edit matches reveals what the file holds.
        access_requests = (edit, read) if tool == "Edit" else (edit,)
    else:
        context.permissions.raise_if_denied(access_requests := (edit,), context)
        before = await _current(target, context)
        card = _card(title, target, before, rewrite(before))
    return Action(card, lambda: _apply(title, target, rewrite, context), access_requests)


async def _apply(title: str, target: Target, rewrite: Rewrite, context: ToolContext) -> Outcome:
    key = file_key(target.real)
    async with write_lock(target.real):
        before = await _current(target, context)
        after = rewrite(before)
        saved = await context.workspace.files.write(target.confirm(), after)
    # An edit does not count as reading the rest of the file.
    knows_all = not before or context.seen.get(key) == digest(before)
    note = "" if plain(saved) == plain(after) else " The editor reformatted it: Read it before the next Edit."
    return Outcome(
        content=f"{'Created' if before is None else 'Updated'} {target.label}.{note}",
        card=_card(title, target, before, after),
        seen={key: digest(saved)} if knows_all else {},
        changed=(str(target.real),),
    )


async def _current(target: Target, context: ToolContext) -> bytes | None:
    snapshot = await context.workspace.files.read(target.confirm())
    if snapshot and snapshot.conflict:
        raise ToolError(f"{target.label} was not changed. {snapshot.conflict}")
    return snapshot.data if snapshot else None


def _card(title: str, target: Target, before: bytes | None, after: bytes) -> Card:
    location = Location(target.given, first_changed_line(before or b"", after))
    return Card(title, "edit", show_change(target.given, before, after), (location,))


def _require_read(before: bytes, existed: bool, target: Target, context: ToolContext) -> None:
    """Write replaces everything, so the agent must have seen everything that the file holds now."""
    seen, version = context.seen.get(file_key(target.real), ""), digest(before)
    if existed and not seen:
        raise ToolError(f"{target.label} exists, and you have not read it. Read it first, and keep what is needed.")
    if seen.startswith(f"{version}:"):
        rest = f"Read the rest from offset={seen.partition(':')[2]}"
        raise ToolError(f"You have read only part of {target.label}. {rest}, or change it with Edit.")
    if seen != version:
        raise ToolError(f"{target.label} has changed since you last saw it. Read it again, and keep that change.")


def _refuse_placeholder(before: bytes, after: bytes) -> None:
    if after.count(WITHHELD.encode()) > before.count(WITHHELD.encode()):
        raise ToolError(
            f"{WITHHELD} stands for a secret that you cannot see, which would be lost. "
            "Use Edit around it, or ask the user to fill it in."
        )


def _in_style_of(before: bytes, content: bytes, target: Target) -> bytes:
    """Gives `content` the file's BOM and line endings, because Read shows neither."""
    if content.startswith(b"#!"):  # With a BOM or CRLF, the system cannot run a script.
        return content
    after = styled_like(before, content)
    if after == before != content:
        raise ToolError(f"{target.label} already has this text, so nothing was changed. {_STYLE_IS_KEPT}")
    return after


def _require_same_encoding(before: bytes, added: bytes, target: Target) -> None:
    if not (added.isascii() or is_utf8(before)):
        raise ToolError(f"{target.label} is not UTF-8, so only ASCII can be put in it. Convert it with iconv first.")


def replaced(data: bytes, old: bytes, new: bytes, everywhere: bool) -> bytes:
    """Replaces `old` with `new`. Both have LF line endings, and `data` may have either kind."""
    pattern = re.compile(_LINE_END.join(map(re.escape, old.split(b"\n"))))
    first = pattern.search(data)
    if not first:
        raise ToolError(f"old_string is not in the file. {_advice(data, old)}")
    if not is_utf8(data):
        _require_whole_characters(data, pattern)
    if not everywhere and (second := pattern.search(data, first.start() + 1)):
        one, two = (data.count(b"\n", 0, match.start()) + 1 for match in (first, second))
        raise ToolError(
            f"old_string matches more than once, first in lines {one} and {two}. "
            "Add the lines around it to make it unique, or set replace_all."
        )
    if b"\r\n" not in data:
        return data.replace(old, new)
    new_with_crlf, line_end, is_crlf = new.replace(b"\n", b"\r\n"), -1, False

    def with_the_lines_ending(match: re.Match[bytes]) -> bytes:
        nonlocal line_end, is_crlf
        if match.start() > line_end:  # Each line is searched once, however many matches it has.
            found = data.find(b"\n", match.start())
            line_end = found if found >= 0 else len(data)
            is_crlf = data.endswith(b"\r", 0, found if found >= 0 else data.rfind(b"\n"))
        return new_with_crlf if is_crlf else new

    return pattern.sub(with_the_lines_ending, data)


def _require_whole_characters(data: bytes, pattern: re.Pattern[bytes]) -> None:
    """In Shift-JIS, GBK and Big5, the second byte of a character can look like an ASCII letter or a backslash."""
    for match in pattern.finditer(data):
        if (start := match.start()) and _TWO_BYTE_CHARACTER.match(data, start - 1):
            line = data.count(b"\n", 0, start) + 1
            raise ToolError(
                f"The file is not UTF-8, and the match in line {line} may start inside a character. "
                "Match more of the text around it, or convert the file with iconv first."
            )


def _advice(data: bytes, old: bytes) -> str:
    for stand_in in (WITHHELD, "\ufffd"):
        if stand_in.encode() in old:
            return f"{stand_in} stands for text that you cannot see: match only what is beside it."
    if b"".join(old.split()) in b"".join(data.split()):
        return "It differs only in whitespace: copy the indentation and line breaks exactly."
    return "Read the file again and copy the text exactly, without line numbers."


WRITE = define(
    "Write",
    "Create a file, with its folders, or replace all of one. Read an existing file first, and prefer Edit for it.",
    WriteArguments,
    _prepare_write,
    "edits",
)
EDIT = define(
    "Edit",
    "Replace text in a file. Copy old_string exactly, with its indentation and without Read's line numbers. "
    "It must match once, unless replace_all: add nearby lines to make it unique. "
    "Several Edits in one reply run in order.",
    EditArguments,
    _prepare_edit,
    "edits",
)
