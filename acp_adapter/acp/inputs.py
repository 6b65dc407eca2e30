"""Validates ACP requests, and converts them to our own types."""

import os
from base64 import b64decode
from pathlib import Path
from typing import TypeVar

from pydantic_core import ValidationError

from acp_adapter.config.schema import McpServerConfig
from acp_adapter.events import Input, Resource
from acp_adapter.jsontext import Json
from acp_adapter.messages import Image, Text
from acp_adapter.rpc.errors import INVALID_PARAMS, RpcError
from acp_adapter.sessions.setup import Setup, SystemPrompt
from acp_adapter.tools.images import MAX_IMAGE_BYTES, MAX_IMAGE_MIB, media_type_of
from protocol_schemas import requests

Params = TypeVar("Params", bound=requests.Incoming)


def invalid(field: str, reason: str) -> RpcError:
    return RpcError(INVALID_PARAMS, f"Invalid params: {field}: {reason[:1000]}", {"field": field})


def validated(model: type[Params], params: Json) -> Params:
    try:
        return model.model_validate(params)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise invalid(".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")) from None


def setup_of(request: requests.OpenSession) -> Setup:
    for field, folders in (("cwd", [request.cwd]), ("additionalDirectories", request.additional_directories)):
        for folder in folders:
            if not os.path.isdir(folder):
                raise invalid(field, f"{folder} is not a folder")
    return Setup(
        cwd=Path(request.cwd),
        extra_directories=tuple(request.additional_directories),
        mcp_servers={server.name: _mcp_server(server) for server in request.mcp_servers},
        system_prompt=_system_prompt(request.system_prompt) if request.system_prompt else None,
    )


def session_id_of(request: requests.OpenSession) -> str:
    if request.session_id is None:
        raise invalid("sessionId", "Field required")
    return request.session_id


def prompt_of(request: requests.Prompt) -> tuple[Input, ...]:
    parts = map(_input, request.prompt)
    if content := tuple(part for part in parts if not isinstance(part, Text) or part.text.strip()):
        return content
    raise invalid("prompt", "it is empty")


def _input(block: requests.ContentBlock) -> Input:
    if isinstance(block, requests.TextBlock):
        return Text(block.text)
    if isinstance(block, requests.ImageBlock):
        return _image(block.mime_type, block.data)
    if isinstance(block, requests.ResourceLinkBlock):
        return Resource(block.uri, block.name)
    resource = block.resource
    if resource.blob and resource.mime_type.startswith("image/"):
        return _image(resource.mime_type, resource.blob)
    return Resource(resource.uri, resource.uri.rpartition("/")[2], resource.text)


def _image(media_type: str, data: str) -> Image:
    """Editors guess the type from a file's name, and providers refuse an image whose bytes say otherwise."""
    data = "".join(data.split())
    try:
        decoded = b64decode(data, validate=True)
    except ValueError:
        decoded = b""
    if not decoded:
        raise invalid("prompt", "an image's data is not base64")
    if len(decoded) > MAX_IMAGE_BYTES:
        raise invalid("prompt", f"an image is over the limit of {MAX_IMAGE_MIB} MiB; attach a smaller copy")
    return Image(media_type_of(decoded) or media_type, data)


def _system_prompt(prompt: requests.SystemPrompt) -> SystemPrompt:
    return SystemPrompt("\n\n".join(block.text for block in prompt.content), replaces=prompt.mode == "override")


def _mcp_server(server: requests.McpServer) -> McpServerConfig:
    if server.type == "stdio":
        env = {variable.name: variable.value for variable in server.env}
        return McpServerConfig.model_construct(command=server.command, args=server.args, env=env)
    headers = {header.name: header.value for header in server.headers}
    return McpServerConfig.model_construct(url=server.url, headers=headers, transport=server.type)
