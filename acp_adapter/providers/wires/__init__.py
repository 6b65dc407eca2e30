"""One codec per wire format. None does any I/O, and each is imported when its format is first used."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from acp_adapter.jsontext import Json
from acp_adapter.messages import Image, Message, Prompt
from acp_adapter.providers.binding import Binding, Endpoint, Wire
from acp_adapter.providers.decoder import Decoder

UNSIGNED_CALL = "skip_thought_signature_validator"  # Google takes this as the signature of another model's call.
# In two formats a tool's result holds only text, so its images go in a message of their own.
IMAGE_ONLY_RESULT = "The image follows."
IMAGES_HEADING = "Images from the tool results above:"
_BUDGETS = {"off": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}


class Codec(Struct, frozen=True, kw_only=True):
    """How to write one wire format's requests, where to send them, and how to read its answers."""

    turns: Callable[[Binding, list[Message]], list[Json]]  # It takes messages that are adapted to the binding.
    request: Callable[[Binding, Prompt, list[Any]], Json]  # Of its turns, all but the last three may be encoded.
    decoder: Callable[[], Decoder]
    path: str  # It may hold {model}.
    vertex_path: str = ""  # It replaces `path` on Vertex AI.
    models_path: str = "/models"
    version: str = ""  # It goes before a path, unless the base URL ends in a version.
    key_header: str = "authorization"
    headers: dict[str, str] = {}

    def path_for(self, binding: Binding) -> str:
        path = (binding.endpoint.is_vertex and self.vertex_path) or self.path
        return path.format(model=quote(binding.model.removeprefix("models/"), safe="/@"))

    def headers_for(self, endpoint: Endpoint) -> dict[str, str]:
        key = endpoint.api_key.strip()
        bearer = endpoint.bearer or self.key_header == "authorization"
        signed = {} if not key else {"authorization": f"Bearer {key}"} if bearer else {self.key_header: key}
        return self.headers | signed | {name.lower(): value.strip() for name, value in endpoint.headers.items()}


@cache
def codec_for(wire: Wire) -> Codec:
    codec: Codec = import_module(f"{__name__}.{wire}").CODEC
    return codec


def thinking_budget(effort: str) -> int:
    """Tokens to think with, for a model that takes a number instead of a level."""
    return _BUDGETS.get(effort, 24_576)


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"
