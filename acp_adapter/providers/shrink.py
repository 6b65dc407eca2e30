"""Makes a smaller copy of an image, for a provider that would refuse the original."""

from base64 import b64decode, b64encode
from contextlib import suppress
from functools import lru_cache
from io import BytesIO

import PIL.Image
import PIL.ImageOps

from acp_adapter.messages import Image

_LONG_EDGE = 2000  # Claude refuses more in a request with over 20 images, and over 8,000 in any request.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_UNDECODABLE = (OSError, ValueError, SyntaxError)


def has_too_many_pixels(data: bytes) -> bool:
    try:
        return max(PIL.Image.open(BytesIO(data), formats=_FORMATS).size) > _LONG_EDGE
    except PIL.Image.DecompressionBombError:
        return True
    except _UNDECODABLE:  # The provider may still be able to read it.
        return False


def within_limits(image: Image, max_base64: int) -> Image:
    """The image, or a smaller copy if it has too many bytes or pixels."""
    if len(image.base64) > max_base64 or has_too_many_pixels(b64decode(image.base64)):
        return _cached_copy(image) or image
    return image


@lru_cache(maxsize=32)
def _cached_copy(image: Image) -> Image | None:
    """An image in the history is needed again at every prompt."""
    return smaller_copy(b64decode(image.base64))


def smaller_copy(data: bytes) -> Image | None:
    """Always the same bytes, so that a cached prefix holds. None if the image cannot be decoded."""
    output = BytesIO()
    try:
        picture = _blendable(PIL.Image.open(BytesIO(data), formats=_FORMATS))
        picture.thumbnail((_LONG_EDGE, _LONG_EDGE))
        with suppress(Exception):  # This turns the picture, then rewrites the metadata, which fails in many ways.
            PIL.ImageOps.exif_transpose(picture, in_place=True)
        upright = picture.convert("RGBA")
        on_white = PIL.Image.alpha_composite(PIL.Image.new("RGBA", upright.size, "white"), upright)
        on_white.convert("RGB").save(output, "JPEG", quality=85)
    except (*_UNDECODABLE, PIL.Image.DecompressionBombError):
        return None
    return Image("image/jpeg", b64encode(output.getvalue()).decode())


def _blendable(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Pillow clips 16-bit grey to white, and shrinks a palette's pixels by dropping some, with the text in them."""
    if picture.mode == "I;16":
        return picture.point(lambda level: level / 256).convert("L")
    return picture.convert("RGBA") if picture.mode in ("1", "P") else picture
