"""What another agent sends to us as its client, validated. Only what we use is named."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from protocol_schemas.requests import camel_case, without_nulls


class Incoming(BaseModel):
    model_config = ConfigDict(alias_generator=camel_case, defer_build=True, strict=True)
    _without_nulls = model_validator(mode="before")(staticmethod(without_nulls))


class SessionCapabilities(Incoming):
    resume: dict[str, Any] | None = None


class AgentCapabilities(Incoming):
    load_session: bool = False
    session_capabilities: SessionCapabilities = Field(default_factory=SessionCapabilities)


class Initialized(Incoming):
    protocol_version: int
    agent_capabilities: AgentCapabilities = Field(default_factory=AgentCapabilities)


class Selectable(Incoming):
    """A value, or a group of them."""

    value: str | None = None
    name: str = ""
    options: list["Selectable"] = Field([])


class ConfigOption(Incoming):
    id: str
    category: str = ""
    current_value: Any = None
    options: list[Selectable] = Field([])


class ListedModel(Incoming):
    model_id: str
    name: str = ""


class Models(Incoming):
    """How agents offered models before there were config options."""

    current_model_id: str = ""
    available_models: list[ListedModel] = Field([])


class SessionState(Incoming):
    config_options: list[ConfigOption] = Field([])
    models: Models | None = None


class NewSession(SessionState):
    session_id: str


Count = Annotated[int, Field(ge=0, lt=2**48)]


class Tokens(Incoming):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_read_tokens: Count = 0
    cached_write_tokens: Count = 0


class Prompted(Incoming):
    stop_reason: str
    usage: Tokens | None = None


class Block(Incoming):
    text: str = ""  # other kinds of content have none


class Chunk(Incoming):
    session_update: Literal["agent_message_chunk", "agent_thought_chunk"]
    content: Block


class ToolContent(Incoming):
    type: str
    content: Block | None = None
    path: str = ""
    old_text: str | None = None
    new_text: str = ""


class Location(Incoming):
    path: str
    line: Count | None = None


class ToolCall(Incoming):
    """A field that is absent keeps its earlier value."""

    tool_call_id: str
    title: str = ""
    kind: str = "other"
    status: str = "pending"
    content: list[ToolContent] = Field([])
    locations: list[Location] = Field([])
    raw_input: Any = None


class ToolCallUpdate(ToolCall):
    session_update: Literal["tool_call", "tool_call_update"]


class PlanEntry(Incoming):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Plan(Incoming):
    session_update: Literal["plan"]
    entries: list[PlanEntry]


class Cost(Incoming):
    amount: float = Field(ge=0, allow_inf_nan=False)
    currency: str


class Usage(Incoming):
    session_update: Literal["usage_update"]
    used: Count
    size: Count
    cost: Cost | None = None


class Notice(Incoming):
    session_update: Literal["notice"]
    title: str


class SessionUpdate(Incoming):
    session_id: str
    update: Chunk | ToolCallUpdate | Plan | Usage | Notice = Field(discriminator="session_update")


class PermissionOption(Incoming):
    option_id: str
    kind: str


class PermissionRequest(Incoming):
    tool_call: ToolCall
    options: list[PermissionOption]
