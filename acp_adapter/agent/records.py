"""The records of an agent's append-only log.

They are stored, so a tag or a stored field name never changes, and a new field has a default.
"""

from msgspec import field

from acp_adapter.events import Card, Input, PlanEntry, Subagent, SubagentEnded, ToolStatus, UsageChanged
from acp_adapter.messages import AssistantMessage, Content, ToolResult, ToolSpec, Value
from acp_adapter.pool.choose import StoredSelection


class PrefixRecord(Value, frozen=True, tag="Prefix"):
    """The system prompt and the tools, which open every request from here on."""

    system: str
    tools: tuple[ToolSpec, ...]


class UserRecord(Value, frozen=True, tag="Said"):
    """A prompt from the user, or from the main agent to a subagent."""

    content: tuple[Input, ...]
    # Only the model sees this. It says where an image was saved, or holds a skill's text.
    hidden_text: str = field(default="", name="aside")


class NoteRecord(Value, frozen=True, tag="Note"):
    """A message from this program that only the model sees."""

    text: str
    lasting: bool = False  # The latest lasting note survives compaction.


class PlanModeRecord(Value, frozen=True, tag="Planning"):
    """Plan mode began or ended."""

    on: bool


class AssistantRecord(Value, frozen=True, tag="Replied"):
    """A model's reply."""

    message: AssistantMessage
    # How many of the waiting messages were in the request. More may have arrived while the model replied.
    consumed: int = field(name="took")
    window: int


class ToolResultRecord(Value, frozen=True, tag="Returned"):
    """The end of a tool call: what the model reads, what the user sees, and what the call did."""

    result: ToolResult
    card: Card
    asked: bool = False  # The user was asked for permission.
    seen: dict[str, str] = {}  # A digest of each file that the call read or wrote, by path.
    changed: tuple[str, ...] = ()
    plan: tuple[PlanEntry, ...] | None = None
    # The call's work goes on, and a `BackgroundResultRecord` will end it.
    in_background: bool = field(default=False, name="ongoing")

    @property
    def status(self) -> ToolStatus:
        return "failed" if self.result.failed else "completed"


class BackgroundResultRecord(Value, frozen=True, tag="Reported"):
    """The end of a call whose work went on in the background."""

    tool_result: ToolResultRecord = field(name="returned")


class ActionRecord(Value, frozen=True, tag="Performed"):
    """A call that no model of ours made, such as a check or another agent's tool. Only the user sees it."""

    name: str
    tool_result: ToolResultRecord = field(name="returned")


class CompactionRecord(Value, frozen=True, tag="Compacted"):
    """A summary that replaces all earlier messages, and the first `consumed` waiting ones."""

    summary: str
    content: tuple[Content, ...]
    consumed: int = field(name="took")
    compaction_id: str = ""  # The id that the front end was given.


class WithdrawalRecord(Value, frozen=True, tag="Withdrawn"):
    """After a refusal, the last prompt and all that followed it are left out, or every request would be refused."""


class FilteredRecord(Value, frozen=True, tag="Filtered"):
    """A provider's content filter rejected these messages, so a placeholder is sent for each from here on."""

    indexes: tuple[int, ...]  # Their places in the request.
    summary: bool = False  # The summary of the last compaction goes too.


class SlashCommandRecord(Value, frozen=True, tag="Commanded"):
    """A slash command and its answer, which no model sees."""

    line: str
    answer: str


class EarlyEndRecord(Value, frozen=True, tag="EarlyEnd"):
    """What the user was told of a turn that failed or was stopped. No model sees it."""

    text: str


class SpawnRecord(Value, frozen=True, tag="Spawned"):
    """A tool call started or resumed a subagent."""

    call_id: str
    agent_id: str


class SubagentRunRecord(Value, frozen=True, tag="Assigned"):
    """In a subagent's log: it starts work for a call, or moves to another model or folder during it."""

    call_id: str
    child: Subagent
    model: StoredSelection
    profile: str
    isolated: bool = False
    verify: str | None = None
    item: str | None = None  # for a member of a swarm


class ExternalSessionRecord(Value, frozen=True, tag="Linked"):
    """The session that another ACP agent keeps for this conversation."""

    agent: str
    session_id: str
    cost: float = 0.0  # That session's running total, in USD.


Record = (
    PrefixRecord
    | UserRecord
    | NoteRecord
    | PlanModeRecord
    | AssistantRecord
    | ToolResultRecord
    | BackgroundResultRecord
    | ActionRecord
    | CompactionRecord
    | WithdrawalRecord
    | FilteredRecord
    | SlashCommandRecord
    | EarlyEndRecord
    | SpawnRecord
    | SubagentRunRecord
    | ExternalSessionRecord
    | UsageChanged
    | SubagentEnded
)
