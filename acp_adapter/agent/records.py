"""The records of a conversation's append-only log. They are stored, under the rule in `messages`."""

from acp_adapter.events import Card, Input, PlanEntry, Subagent, SubagentEnded, UsageChanged
from acp_adapter.messages import AssistantMessage, Content, ToolResult, ToolSpec, Value
from acp_adapter.pool.choose import StoredSelection


class PrefixRecord(Value, frozen=True, tag="Prefix"):
    """What every request from here on starts with."""

    system: str
    tools: tuple[ToolSpec, ...]


class UserRecord(Value, frozen=True, tag="Said"):
    """By the user, or by the main agent to a subagent."""

    content: tuple[Input, ...]
    aside: str = ""  # for the model alone: where an image was saved, or a skill's text


class NoteRecord(Value, frozen=True, tag="Note"):
    """From us, for the model alone."""

    text: str
    lasting: bool = False  # outlives compaction, until another such note takes its place


class PlanModeRecord(Value, frozen=True, tag="Planning"):
    """Plan mode began or ended."""

    on: bool


class AssistantRecord(Value, frozen=True, tag="Replied"):
    message: AssistantMessage
    took: int  # how many waiting messages the model had seen; more may have come while it spoke
    window: int


class ToolResultRecord(Value, frozen=True, tag="Returned"):
    result: ToolResult
    card: Card
    asked: bool = False
    seen: dict[str, str] = {}
    changed: tuple[str, ...] = ()
    plan: tuple[PlanEntry, ...] | None = None
    ongoing: bool = False  # its work goes on in the background, until it is `BackgroundResultRecord`


class BackgroundResultRecord(Value, frozen=True, tag="Reported"):
    """The end of a call whose work went on in the background."""

    returned: ToolResultRecord


class ActionRecord(Value, frozen=True, tag="Performed"):
    """A call that no model of ours made, such as a check or another agent's tool. Only the user sees it."""

    name: str
    returned: ToolResultRecord


class CompactionRecord(Value, frozen=True, tag="Compacted"):
    """Stands in for all earlier messages, and for the first `took` waiting ones."""

    summary: str
    content: tuple[Content, ...]
    took: int


class WithdrawalRecord(Value, frozen=True, tag="Withdrawn"):
    """The model refused. What it was last told, and all since, is no longer sent: it would refuse for ever."""


class SlashCommandRecord(Value, frozen=True, tag="Commanded"):
    """A slash command and its answer, which no model sees."""

    line: str
    answer: str


class SpawnRecord(Value, frozen=True, tag="Spawned"):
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


class ExternalSessionRecord(Value, frozen=True, tag="Linked"):
    """The session that another ACP agent keeps for this conversation."""

    agent: str
    session_id: str
    cost: float = 0.0  # that session's own running total, in USD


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
    | SlashCommandRecord
    | SpawnRecord
    | SubagentRunRecord
    | ExternalSessionRecord
    | UsageChanged
    | SubagentEnded
)
