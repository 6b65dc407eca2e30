"""The Read tool, which gives a page of a text file, a folder's entries or an image."""

import os
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Set
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import anyio

from acp_adapter.events import Card, Location
from acp_adapter.keys import redact_cut_keys
from acp_adapter.messages import Content, Image, Text
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.system import file_key
from acp_adapter.tools.arguments import Arguments, define
from acp_adapter.tools.base import Action, Outcome, ToolContext, ToolError
from acp_adapter.tools.images import MAX_IMAGE_BYTES, MAX_IMAGE_MIB, media_type_of, sendable_image
from acp_adapter.tools.paths import Target, locate, suggestion
from acp_adapter.workspace.disk import TooLarge, digest, explained, open_regular
from protocol_schemas.model import Field

SNIFF_BYTES = 8000
_CHUNK_BYTES = 1 << 20
_NEXT_OFFSET = re.compile(r"\[.* offset=(\d+)\.\]")  # It matches the note that ends a page when more follows.


class ReadArguments(Arguments):
    path: str
    offset: int = Field(1, ge=0, description="First line, from 1")
    limit: int = Field(2000, ge=1, description="Lines")


async def _prepare(call_id: str, arguments: ReadArguments, context: ToolContext) -> Action:
    target = locate(arguments.path, context.workspace)
    line = arguments.offset if 1 < arguments.offset < 1 << 31 else None
    card = Card(f"Read {target.label}", "read", locations=(Location(target.given, line),))
    return Action(card, lambda: _read(target, arguments, context), (AccessRequest("Read", "read", target.given),))


async def _read(target: Target, arguments: ReadArguments, context: ToolContext) -> Outcome:
    path = target.checked_path()
    if os.path.isdir(path):
        return Outcome(content=await _show(_listing(path), target, arguments, context))
    try:
        snapshot = await context.workspace.files.read(path)
    except TooLarge:
        with explained("read", path), open_regular(path) as file:
            return Outcome(content=await _show(file, target, arguments, context))
    if snapshot is None:
        advice = await suggestion(target, context) or "Find the file with Glob."
        raise ToolError(f"{target.label} does not exist. {advice}")
    content = await _show(BytesIO(snapshot.data), target, arguments, context)
    key = file_key(path)
    seen = _progress(context.seen.get(key, ""), digest(snapshot.data), arguments.offset, content[0])
    if snapshot.conflict:
        content += (Text(f"[{snapshot.conflict}]"),)
    return Outcome(content=content, seen={key: seen})


def _progress(earlier: str, version: str, first: int, shown: Content) -> str:
    """The file's digest once the agent has read all of this version. Until then, `digest:first unread line`."""
    if earlier == version:
        return version
    unread = int(earlier.partition(":")[2]) if earlier.startswith(f"{version}:") else 1
    if first > unread:
        return f"{version}:{unread}"
    more = isinstance(shown, Text) and _NEXT_OFFSET.fullmatch(shown.text.rpartition("\n")[2])
    return f"{version}:{max(unread, int(more[1]))}" if more else version


def require_read(before: bytes, existed: bool, target: Target, context: ToolContext) -> None:
    """Write replaces everything, so the agent must have seen everything that the file holds now."""
    seen, version = context.seen.get(file_key(target.real), ""), digest(before)
    if existed and not seen:
        raise ToolError(f"{target.label} exists, and you have not read it. Read it first, and keep what is needed.")
    if seen.startswith(f"{version}:"):
        rest = f"Read the rest from offset={seen.partition(':')[2]}"
        raise ToolError(f"You have read only part of {target.label}. {rest}, or change it with Edit.")
    if seen != version:
        raise ToolError(f"{target.label} has changed since you last saw it. Read it again, and keep that change.")


def _listing(folder: Path) -> BinaryIO:
    """Read lists folders because Glob lists only files, and a read-only agent has no `ls`."""
    with explained("read", folder), os.scandir(bytes(folder)) as entries:
        names = sorted(entry.name + b"/" * os.path.isdir(entry) for entry in entries)
    return BytesIO(b"\n".join([f"[This is a directory. Entries: {len(names)}.]".encode(), *names]))


async def _show(file: BinaryIO, target: Target, arguments: ReadArguments, context: ToolContext) -> tuple[Content, ...]:
    start = file.read(SNIFF_BYTES)
    if media_type_of(start):
        return (await _image(file, target, context),)
    require_text(start, target)
    file.seek(len(BOM_UTF8) if start.startswith(BOM_UTF8) else 0)
    first = max(arguments.offset, 1)
    await _skip_lines(file, first - 1)
    text = numbered_lines(file, first, arguments.limit, context.output_limit, context.secrets())
    return (Text(text or ("[The file is empty.]" if first == 1 else f"[The file ends before line {first}.]")),)


def require_text(data: bytes, target: Target) -> None:
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise ToolError(f"{target.label} is UTF-16, not UTF-8. Use a command, such as iconv -f UTF-16 -t UTF-8.")
    if b"\0" in data[:SNIFF_BYTES]:
        raise ToolError(f"{target.label} is a binary file. Use a command that knows its format.")


async def _image(file: BinaryIO, target: Target, context: ToolContext) -> Image:
    if not context.sees_images:
        raise ToolError(f"{target.label} is an image, which you cannot see. Give its path to a subagent that can.")
    file.seek(0)
    if image := await sendable_image(file.read(MAX_IMAGE_BYTES + 1)):
        return image
    why = f"is damaged, has too many pixels or is over {MAX_IMAGE_MIB} MiB"
    raise ToolError(f"{target.label} is an image that {why}. Read a smaller copy.")


async def _skip_lines(file: BinaryIO, count: int) -> None:
    while count and (chunk := file.read(_CHUNK_BYTES)):
        if (lines := chunk.count(b"\n")) >= count:
            file.seek(-len(chunk.split(b"\n", count)[-1]), 1)
            return
        count -= lines
        await anyio.lowlevel.checkpoint()


def numbered_lines(file: BinaryIO, first: int, limit: int, size: int, secrets: Set[str] = frozenset()) -> str:
    """Gives the numbered lines that fit in `size`. Only a line that is longer than that by itself is cut."""
    rows: list[str] = []
    room = size
    while line := file.readline(size + 1):
        number = first + len(rows)
        text = line.removesuffix(b"\n").removesuffix(b"\r").decode(errors="replace")
        room -= len(line) + len(str(number)) + 1
        if rows and (room < 0 or len(rows) == limit):
            rows.append(f"[More follows. Continue with offset={number}.]")
            break
        rows.append(f"{number}\t{text}")
        if len(line) > size and not line.endswith(b"\n"):
            rows[-1] = redact_cut_keys(rows[-1], secrets, shortest=3)
            rows.append(
                f"[Line {number} is cut: see its rest with a command. Later lines start at offset={number + 1}.]"
            )
            break
    return "\n".join(rows)


READ = define(
    "Read",
    "Read a text file as numbered lines, view an image or list a folder. Paths may be relative.",
    ReadArguments,
    _prepare,
    "reads",
)
