"""Reads an MCP server's list of tools and its results. A part that is malformed is left out, and the rest is kept."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from acp_adapter.jsontext import Json, dumps
from acp_adapter.messages import Image, ToolSpec
from acp_adapter.tools.images import sendable_image

_MAX_IMAGES = 10


class McpToolSpec(ToolSpec, frozen=True):
    only_reads: bool  # The server says so. That spares a checkpoint, but never a question.


class McpResult(Struct, frozen=True):
    text: str
    images: tuple[Image, ...]
    failed: bool


def read_tools(page: Json) -> Iterator[McpToolSpec]:
    for tool in _list_in(page, "tools"):
        match tool:
            case {"execution": {"taskSupport": "required"}}:  # We cannot run tasks, so every call would fail.
                continue
            case {"name": str(name), "inputSchema": dict(schema)}:
                hints = tool.get("annotations")
                only_reads = isinstance(hints, dict) and hints.get("readOnlyHint") is True
                yield McpToolSpec(name, str(tool.get("description") or ""), schema, only_reads)


async def read_result(result: Json) -> McpResult:
    parts = [await _part(block) for block in _list_in(result, "content")]
    texts = [part for part in parts if isinstance(part, str)]
    images = [part for part in parts if isinstance(part, Image)]
    if not texts and (structured := result.get("structuredContent")) is not None:
        texts.append(dumps(structured).decode())
    if len(images) > _MAX_IMAGES:
        texts.append(f"[Only the first {_MAX_IMAGES} of {len(images)} images are shown.]")
    return McpResult("\n".join(texts), tuple(images[:_MAX_IMAGES]), result.get("isError") is True)


async def _part(block: Any) -> str | Image:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": str(text)}}:
            return f"{uri}:\n{text}"
        case {"type": "resource_link", "name": name, "uri": uri}:
            return f"{name}: {uri}"
        case {"type": "image", "data": str(data)} | {"type": "resource", "resource": {"blob": str(data)}}:
            with suppress(ValueError):
                if image := await sendable_image(b64decode(data)):
                    return image
    kind = block.get("type") if isinstance(block, dict) else None
    return f"[A part of type {kind} is left out: it is too large, or not text, PNG, JPEG, GIF or WebP.]"


def _list_in(result: Json, key: str) -> list[Any]:
    return found if isinstance(found := result.get(key), list) else []
