"""What an agent sends to a client. These are plain dictionaries, which cost nothing to build or to import."""

from typing import Any, Literal, NotRequired, TypedDict


class TextContent(TypedDict):
    type: Literal["text"]
    text: str


class ImageContent(TypedDict):
    type: Literal["image"]
    data: str
    mimeType: str


class ResourceLink(TypedDict):
    type: Literal["resource_link"]
    uri: str
    name: str


class EmbeddedResource(TypedDict):
    type: Literal["resource"]
    resource: dict[Literal["uri", "text"], str]


ContentBlock = TextContent | ImageContent | ResourceLink | EmbeddedResource


class BlockContent(TypedDict):
    type: Literal["content"]
    content: ContentBlock


class DiffContent(TypedDict):
    type: Literal["diff"]
    path: str
    oldText: str | None
    newText: str


class TerminalContent(TypedDict):
    type: Literal["terminal"]
    terminalId: str


class SessionContent(TypedDict):
    type: Literal["session"]
    sessionId: str


ToolCallContent = BlockContent | DiffContent | TerminalContent | SessionContent


class Location(TypedDict):
    path: str
    line: NotRequired[int]


class ToolCall(TypedDict, total=False):
    sessionUpdate: Literal["tool_call", "tool_call_update"]  # absent inside a permission request
    toolCallId: str
    name: str
    title: str
    kind: str
    status: str
    content: list[ToolCallContent]
    locations: list[Location]
    rawInput: dict[str, Any]
    _meta: dict[str, Any]


ChunkKind = Literal["user_message_chunk", "agent_message_chunk", "agent_thought_chunk"]


class Chunk(TypedDict):
    sessionUpdate: ChunkKind
    content: ContentBlock
    messageId: NotRequired[str]


class Compaction(TypedDict):
    sessionUpdate: Literal["compaction_update"]
    compactionId: str
    status: str
    summary: NotRequired[list[ContentBlock]]


class PlanEntry(TypedDict):
    content: str
    priority: Literal["high", "medium", "low"]
    status: str


class Plan(TypedDict):
    sessionUpdate: Literal["plan"]
    entries: list[PlanEntry]


class Cost(TypedDict):
    amount: float
    currency: Literal["USD"]


class Usage(TypedDict):
    sessionUpdate: Literal["usage_update"]
    used: int
    size: int
    cost: NotRequired[Cost]


class Notice(TypedDict):
    sessionUpdate: Literal["notice"]
    severity: str
    title: str


class SelectOption(TypedDict):
    value: str
    name: str
    description: NotRequired[str]


class ConfigOption(TypedDict):
    type: Literal["select"]
    id: str
    name: str
    category: NotRequired[str]
    currentValue: str
    options: list[SelectOption]


class ConfigOptions(TypedDict):
    sessionUpdate: Literal["config_option_update"]
    configOptions: list[ConfigOption]


class CurrentMode(TypedDict):
    sessionUpdate: Literal["current_mode_update"]
    currentModeId: str


class AvailableCommand(TypedDict):
    name: str
    description: str
    input: NotRequired[dict[Literal["hint"], str]]


class AvailableCommands(TypedDict):
    sessionUpdate: Literal["available_commands_update"]
    availableCommands: list[AvailableCommand]


class SessionInfo(TypedDict):
    sessionUpdate: Literal["session_info_update"]
    title: str


class WorkState(TypedDict):
    state: Literal["running", "requires_action", "idle"]
    stopReason: NotRequired[str]
    error: NotRequired[dict[Literal["code", "message"], int | str]]


class Subagent(TypedDict):
    sessionUpdate: Literal["subagent_update"]
    sessionId: str
    title: NotRequired[str]
    capabilities: NotRequired[dict[Literal["cancel"], dict[str, Any]]]
    state: NotRequired[WorkState]
    cwd: NotRequired[str | None]


class SessionMessage(TypedDict):
    sessionUpdate: Literal["session_message"]
    messageId: str
    senderSessionId: str
    recipientSessionId: str
    content: list[ContentBlock]


SessionUpdate = (
    Chunk
    | ToolCall
    | Compaction
    | Plan
    | Usage
    | Notice
    | ConfigOptions
    | CurrentMode
    | AvailableCommands
    | SessionInfo
    | Subagent
    | SessionMessage
)
