"""The Write and Edit tools. Each supplies a function from a file's bytes to new bytes, and they share the rest."""

import re
from collections.abc import Awaitable, Callable
from os.path import lexists

from acp_adapter.events import Card, Display, Location
from acp_adapter.keys import WITHHELD
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.system import file_key
from acp_adapter.tools.arguments import Arguments, define
from acp_adapter.tools.base import Action, Outcome, ToolContext, ToolError
from acp_adapter.tools.diffs import first_changed_line, show_change
from acp_adapter.tools.disputed_files import AskingFiles
from acp_adapter.tools.paths import Target, locate, suggestion
from acp_adapter.tools.read import require_read, require_text
from acp_adapter.tools.replacement import replaced
from acp_adapter.workspace.disk import digest, is_utf8, plain, styled_like, write_lock

# It is given None for a file that does not exist.
Rewrite = Callable[[bytes | None], Awaitable[bytes]]

_STYLE_IS_KEPT = "A file keeps its line endings and BOM: change those with a command."

# A model may write a note such as "rest unchanged" in place of a part of the file.
_THINGS = r"(?:code|file|contents?|functions?|methods?|class(?:es)?|imports?|implementation|tests?|lines|sections?)"
_SAME = r"(?:unchanged|(?:the )?same(?: as before)?|as before|as is|omitted|(?:goes |go )?here|for brevity)"
_SUBJECT = r"(?:rest|remainder|remaining|existing|previous|original|other|everything else|unchanged)"
_NOTE = rf"""(?x)
    (?:(?:keep|the|all)\ )* {_SUBJECT} (?:\ \w+){{0,6}}? (?:\ {_SAME.replace(" ", "[ ]")})+
    | (?:keep\ )? (?:the\ )? (?:rest|remainder)\ of\ (?:\w+\ ){{0,2}}{_THINGS}
    | keep\ (?:the\ |all\ )? {_SUBJECT}\ {_THINGS}
    | (?:{_THINGS}\ )? (?:unchanged|same\ as\ before|omitted\ for\ brevity)
"""
_NOTE_WITH_ELLIPSIS = rf"(?:\w+ ){{0,2}}(?:{_SUBJECT}|same|omitted)(?: \w+){{0,6}}"
_ONLY_DOTS = r"(?:#|//|/\*|<!--) ?(?:\.\.\.|…)\W*"
_MAX_NOTE_BYTES = 120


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

    async def rewrite(before: bytes | None) -> bytes:
        if before:
            require_text(before, target)
            _require_same_encoding(before, content, target)
            require_read(before, existed, target, context)
            _refuse_elision(before, content)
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

    async def rewrite(before: bytes | None) -> bytes:
        if before is None:
            advice = await suggestion(target, context) or "Find it with Glob, or create it with Write."
            raise ToolError(f"{target.label} does not exist. {advice}")
        require_text(before, target)
        _require_same_encoding(before, new, target)
        after = replaced(before, old, new, arguments.replace_all, context.secrets())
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
        card = _card(title, target, before, await rewrite(before))
    return Action(card, lambda: _apply(title, target, rewrite, context), access_requests)


async def _apply(title: str, target: Target, rewrite: Rewrite, context: ToolContext) -> Outcome:
    from acp_adapter.tools.syntax import new_syntax_error

    key = file_key(target.real)
    files, changes = context.workspace.files, context.changes
    if changes:
        await changes.before_edit()
    async with write_lock(target.real):
        before = await _current(target, context)
        after = await rewrite(before)
        path = target.checked_path()
        saved = await (changes.write(files, path, before, after) if changes else files.write(path, after))
    # An edit does not count as reading the rest of the file.
    knows_all = not before or context.seen.get(key) == digest(before)
    note = "" if plain(saved) == plain(after) else " The editor reformatted it: Read it before the next Edit."
    if error := new_syntax_error(target.real, before, saved):
        note += f" {context.without_keys(error)}"
    return Outcome(
        content=f"{'Created' if before is None else 'Updated'} {target.label}.{note}",
        card=_card(title, target, before, after),
        seen={key: digest(saved)} if knows_all else {},
        changed=(str(target.real),),
    )


async def _current(target: Target, context: ToolContext) -> bytes | None:
    snapshot = await AskingFiles(context).read(target.checked_path())
    if snapshot and snapshot.conflict:
        raise ToolError(f"{target.label} was not changed. {snapshot.conflict}")
    return snapshot.data if snapshot else None


def _card(title: str, target: Target, before: bytes | None, after: bytes) -> Card:
    location = Location(target.given, first_changed_line(before or b"", after))
    return Card(title, "edit", show_change(target.given, before, after), (location,))


def _refuse_placeholder(before: bytes, after: bytes) -> None:
    if after.count(WITHHELD.encode()) > before.count(WITHHELD.encode()):
        raise ToolError(
            f"{WITHHELD} stands for a secret that you cannot see, which would be lost. "
            "Use Edit around it, or ask the user to fill it in."
        )


def _refuse_elision(before: bytes, content: bytes) -> None:
    if note := elision_note(before, content):
        raise ToolError(
            f'Nothing was written: "{note}" would take the place of text that the file holds, which would be lost. '
            "Write the whole file, or use Edit, which can also add such a line."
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


def elision_note(before: bytes, after: bytes) -> str | None:
    """The new line that stands in for what `after` has lost, if there is one."""
    old_lines, new_lines = ({line.strip() for line in data.splitlines()} for data in (before, after))
    if len(new_lines) >= len(old_lines) and len(old_lines - new_lines) * 3 < len(old_lines):
        return None
    added = (line for line in sorted(new_lines - old_lines) if len(line) <= _MAX_NOTE_BYTES)
    lost_most = len(new_lines) * 2 < len(old_lines)
    texts = (line.decode(errors="replace") for line in added)
    return next((text for text in texts if _is_note(text) or (lost_most and re.fullmatch(_ONLY_DOTS, text))), None)


def _is_note(line: str) -> bool:
    if not re.match(r"#|//|/\*|\{/\*|<!--|--|;|[(\[<]|\.\.\.\W|…|(?i:(the )?rest )", line):
        return False
    words = " ".join(re.findall(r"\w+", line.lower()))
    has_ellipsis = re.search(r"\.\.\.(?!\w+[,)\]}])|…", line)  # In `[...rest]` the dots are an operator.
    return bool(re.fullmatch(_NOTE, words) or (has_ellipsis and re.fullmatch(_NOTE_WITH_ELLIPSIS, words)))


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
