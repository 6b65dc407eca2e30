"""What a client sends to an agent, validated. Unknown fields are ignored, and null is absent."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic_core import CoreConfig, CoreSchema, core_schema

from protocol_schemas.model import AfterValidator, Field, Model


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def without_nulls(data: Any) -> Any:
    return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Incoming(Model):
    model_config = CoreConfig(strict=True)

    @classmethod
    def model_key(cls, name: str) -> str:
        return camel_case(name)

    @classmethod
    def model_schema(cls) -> CoreSchema:
        return core_schema.no_info_before_validator_function(without_nulls, super().model_schema())


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError("must be an absolute path")
    return str(Path(path))


AbsolutePath = Annotated[str, AfterValidator(_absolute)]


class TextBlock(Incoming):
    type: Literal["text"]
    text: str


class ImageBlock(Incoming):
    type: Literal["image"]
    data: str
    mime_type: str


class ResourceLinkBlock(Incoming):
    type: Literal["resource_link"]
    uri: str
    name: str


class ResourceContents(Incoming):
    uri: str
    mime_type: str = ""
    text: str | None = None
    blob: str | None = None


class ResourceBlock(Incoming):
    type: Literal["resource"]
    resource: ResourceContents


ContentBlock = TextBlock | ImageBlock | ResourceLinkBlock | ResourceBlock


class Initialize(Incoming):
    protocol_version: int = Field(ge=0)
    client_capabilities: Any = None  # a malformed one offers nothing, and Lua sends an empty one as []

    def offers(self, *path: str) -> bool:
        """Whether the client advertised a capability, as `true` or as an object."""
        found: Any = self.client_capabilities
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found is True or isinstance(found, dict)


class Authenticate(Incoming):
    method_id: str


class NamedValue(Incoming):
    name: str
    value: str


class McpServer(Incoming):
    type: Literal["stdio", "http", "sse"] = "stdio"
    name: str
    command: str | None = None
    args: list[str] = []
    env: list[NamedValue] = []
    url: str | None = None
    headers: list[NamedValue] = []

    def model_check(self) -> Self:
        if not (self.command if self.type == "stdio" else self.url):
            raise ValueError("needs a command" if self.type == "stdio" else "needs a url")
        return self


class SystemPrompt(Incoming):
    mode: Literal["append", "override"]
    content: list[TextBlock] = Field(min_length=1)


class OpenSession(Incoming):
    """`session/new`, `load`, `resume` and `fork`."""

    cwd: AbsolutePath
    additional_directories: list[AbsolutePath] = []
    mcp_servers: list[McpServer] = []
    system_prompt: SystemPrompt | None = None
    session_id: str | None = None  # all but `new` need it
    cursor_id: str | None = None


class ListSessions(Incoming):
    cwd: AbsolutePath | None = None
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}-[0-9]{1,18}$")


class AboutSession(Incoming):
    session_id: str


class SetTitle(AboutSession):
    title: str


class SetMode(AboutSession):
    mode_id: str


class SetConfigOption(AboutSession):
    config_id: str
    value: str


class Prompt(AboutSession):
    prompt: list[ContentBlock] = Field(fail_fast=True)
