"""Recognises images from files, MCP servers and the editor, and makes them fit to send to a model."""

import re
from base64 import b64encode

import anyio

from acp_adapter.messages import Image

MAX_IMAGE_MIB = 20
MAX_IMAGE_BYTES = MAX_IMAGE_MIB << 20
_SENDABLE_BYTES = 3_750_000  # 5 MB in base64, the lowest limit among providers
_SIGNATURE = re.compile(rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF(?s:....)WEBP)")


def media_type_of(data: bytes) -> str | None:
    """Gives None unless the data starts like one of the formats that providers accept."""
    return f"image/{kind.lastgroup}" if (kind := _SIGNATURE.match(data)) else None


async def sendable_image(data: bytes) -> Image | None:
    """Shrinks the image if it must. Gives None for one that would make a provider refuse every later request."""
    if not (media_type := media_type_of(data)) or len(data) > MAX_IMAGE_BYTES:
        return None
    from acp_adapter.providers.shrink import has_too_many_pixels, smaller_copy

    if len(data) <= _SENDABLE_BYTES and not has_too_many_pixels(data):
        return Image(media_type, b64encode(data).decode())
    return await anyio.to_thread.run_sync(smaller_copy, data, abandon_on_cancel=True)
