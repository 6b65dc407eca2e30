"""Write and Edit. Each is a function from a file's bytes to new bytes; the rest is shared."""

import re
from codecs import BOM_UTF8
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
from acp_adapter.workspace.disk import digest, is_utf8, plain, write_lock

# Takes None for a file that does not exist.
Rewrite = Callable[[bytes | None], bytes]

_LINE_END = rb"(?:\r\n|(?<!\r)\n)"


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
    content = arguments.content.encode()
    known = context.seen.get(file_key(target.real))

    def rewrite(before: bytes | None) -> bytes:
        nonlocal known
        now = "" if before is None else digest(before)
        if now and known not in (None, now):
            raise ToolError(f"{target.label} has changed since you last saw it. Read it again, and keep that change.")
        known = now  # what the user is shown must still hold after the answer
        return content if before is None else _overwritten(before, content, target)

    verb = "Overwrite" if lexists(target.real) else "Write"
    return await _action("Write", verb, target, rewrite, show_change(target.given, None, content), context)


async def _prepare_edit(call_id: str, arguments: EditArguments, context: ToolContext) -> Action:
    target = locate(arguments.path, context.workspace)
    old, new = plain(arguments.old_string.encode()), plain(arguments.new_string.encode())
    if not old:
        raise ToolError("old_string is empty. Give the text to replace, or create the file with Write.")
    if old == new:
        raise ToolError("old_string and new_string are the same, so there is nothing to change.")

    def rewrite(before: bytes | None) -> bytes:
        if before is None:
            raise ToolError(f"{target.label} does not exist. Find it with Glob, or create it with Write.")
        require_text(before, target)
        _require_same_encoding(before, new, target)
        return replaced(before, old, new, arguments.replace_all)

    return await _action("Edit", "Edit", target, rewrite, show_change(target.given, old, new), context)


async def _action(
    tool: str, verb: str, target: Target, rewrite: Rewrite, sketch: tuple[Display, ...], context: ToolContext
) -> Action:
    """A file that is not free to read is left unopened until the answer, and the card shows `sketch`."""
    title = f"{verb} {target.label}"
    edit, read = AccessRequest(tool, "edit", target.given), AccessRequest("Read", "read", target.given)
    if context.permissions.would_ask(read, context):
        card = Card(title, "edit", sketch, (Location(target.given),))
        access_requests = (
            (edit, read) if tool == "Edit" else (edit,)
        )  # whether an edit matches tells what the file holds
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
    # An edit beside somebody else's change must not count as having seen that change.
    informed = before is None or context.seen.get(key, digest(before)) == digest(before)
    note = "" if plain(saved) == plain(after) else " The editor reformatted it: Read it before the next Edit."
    return Outcome(
        content=f"{'Created' if before is None else 'Updated'} {target.label}.{note}",
        card=_card(title, target, before, after),
        seen={key: digest(saved)} if informed else {},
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


def _overwritten(before: bytes, content: bytes, target: Target) -> bytes:
    """`content` in the file's own style: Read shows neither a BOM nor line endings."""
    if content.count(WITHHELD.encode()) > before.count(WITHHELD.encode()):
        raise ToolError(f"{WITHHELD} stands for a real key in {target.label}, which would be lost. Use Edit around it.")
    _require_same_encoding(before, content, target)
    if b"\r" not in content and before.count(b"\r\n") * 2 > before.count(b"\n"):
        content = content.replace(b"\n", b"\r\n")
    return BOM_UTF8 + content.removeprefix(BOM_UTF8) if before.startswith(BOM_UTF8) else content


def _require_same_encoding(before: bytes, added: bytes, target: Target) -> None:
    if not (added.isascii() or is_utf8(before)):
        raise ToolError(f"{target.label} is not UTF-8, so only ASCII can be put in it. Convert it with iconv first.")


def replaced(data: bytes, old: bytes, new: bytes, everywhere: bool) -> bytes:
    pattern = re.compile(_LINE_END.join(map(re.escape, old.split(b"\n"))))
    first = pattern.search(data)
    if not first:
        raise ToolError(f"old_string is not in the file. {_advice(data, old)}")
    if not everywhere and (second := pattern.search(data, first.start() + 1)):
        one, two = (data.count(b"\n", 0, match.start()) + 1 for match in (first, second))
        raise ToolError(
            f"old_string matches more than once, first in lines {one} and {two}. "
            "Add the lines around it to make it unique, or set replace_all."
        )
    if b"\r\n" not in data:
        return data.replace(old, new)
    return pattern.sub(lambda match: new.replace(b"\n", _line_end_at(data, match.start())), data)


def _line_end_at(data: bytes, position: int) -> bytes:
    end = data.find(b"\n", position)
    return b"\r\n" if data.endswith(b"\r", 0, end if end >= 0 else data.rfind(b"\n")) else b"\n"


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
