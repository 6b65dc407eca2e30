"""The events and questions that a front end receives, independent of any protocol.

A class with a `tag` is also stored in the database, so its tag and its field names must never change.
"""

from typing import Literal

from acp_adapter.jsontext import Json
from acp_adapter.messages import Image, Stop, Text, Value

ToolKind = Literal["read", "edit", "search", "execute", "fetch", "think", "switch_mode", "other"]
ToolStatus = Literal["pending", "in_progress", "completed", "failed"]
OptionId = Literal["model", "thinking", "mode", "subagent_model"]
Status = Literal["completed", "failed", "cancelled", "timed_out", "max_steps", "over_budget"]
StopReason = Stop | Literal["max_steps", "looping", "cancelled", "over_budget"]


class Event(Value, frozen=True):
    """Something that has happened in a session. A front end ignores the kinds that it has no use for."""


class Verbatim(Value, frozen=True, tag="Verbatim"):
    """Text that must not be read as Markdown, such as a command's output."""

    text: str


class Diff(Value, frozen=True, tag="Diff"):
    path: str
    old: str | None  # None for a new file
    new: str


class Terminal(Value, frozen=True, tag="Terminal"):
    """A terminal in the editor. It closes when its command ends, so a finished call never shows one."""

    id: str


class SubagentLink(Value, frozen=True, tag="ChildLink"):
    agent_id: str


Display = Text | Image | Verbatim | Diff | Terminal | SubagentLink


class Location(Value, frozen=True, tag="Location"):
    path: str
    line: int | None = None


class Card(Value, frozen=True, tag="Card"):
    """How a tool call looks to the user."""

    title: str
    kind: ToolKind = "other"
    content: tuple[Display, ...] = ()
    locations: tuple[Location, ...] = ()


class PlanEntry(Value, frozen=True, tag="PlanEntry"):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Choice(Value, frozen=True):
    """One entry of a list that the user picks from."""

    value: str
    label: str
    description: str = ""


class Option(Value, frozen=True):
    """A setting of the session that the user can change, such as its model."""

    id: OptionId
    label: str
    current: str
    choices: tuple[Choice, ...]


class Command(Value, frozen=True):
    """A slash command that the user can type."""

    name: str
    description: str
    hint: str = ""


class Subagent(Event, frozen=True, tag="Child"):
    """Describes a running subagent. Its host receives it as an event when its model or folder changes."""

    agent_id: str
    title: str
    model: str
    effort: str | None
    cwd: str | None = None  # only where it differs from the parent's

    @property
    def label(self) -> str:
        return f"[{self.title} · {self.model}]"


class Resource(Value, frozen=True, tag="Resource"):
    """Something that the user attached: a link, or a link with its text."""

    uri: str
    name: str = ""
    text: str | None = None


Input = Text | Image | Resource


class TurnStarted(Event, frozen=True):
    turn_id: str  # the message id of the prompt that started it


class TurnEnded(Event, frozen=True):
    turn_id: str
    stop: StopReason | Literal["failed"]
    error: str = ""


class PromptStored(Event, frozen=True):
    """Gives the id of a prompt that the front end has just submitted, and so need not be shown."""

    message_id: str


class UserPrompt(Event, frozen=True):
    """A prompt that the front end has not seen: one from the stored log, or one sent to a subagent."""

    content: tuple[Input, ...]
    message_id: str = ""


class TextDelta(Event, frozen=True):
    text: str
    message_id: str = ""  # empty for text that belongs to no stored message


class ThoughtDelta(Event, frozen=True):
    text: str
    message_id: str = ""
    retracts: bool = False  # The text streamed so far has turned out to be the start of this thought.


class ToolStarted(Event, frozen=True):
    call_id: str
    name: str
    card: Card
    arguments: Json
    status: ToolStatus = "pending"
    asked: bool = False  # in a replay: the user was asked about this call

    @property
    def delegates(self) -> bool:
        """Whether it starts subagents. Its card then shows the task, and its title follows their progress."""
        return self.name in ("Agent", "AgentSwarm")


class ToolUpdated(Event, frozen=True):
    call_id: str
    status: ToolStatus
    card: Card | None = None  # replaces the whole card


class PlanChanged(Event, frozen=True):
    entries: tuple[PlanEntry, ...]


class UsageChanged(Event, frozen=True, tag="UsageChanged"):
    used: int
    window: int
    cost: float | None


class Notice(Event, frozen=True):
    text: str
    severity: Literal["info", "warning", "error"] = "warning"
    retracts: bool = False  # the text streamed so far is abandoned, and the reply starts again


class CompactionChanged(Event, frozen=True):
    """The conversation is being summarised, or that has ended."""

    compaction_id: str
    status: Literal["in_progress", "completed", "failed", "cancelled"]
    summary: str = ""


class ModeChanged(Event, frozen=True):
    mode: str


class OptionsChanged(Event, frozen=True):
    options: tuple[Option, ...]


class CommandsChanged(Event, frozen=True):
    commands: tuple[Command, ...]


class TitleChanged(Event, frozen=True):
    title: str


class SubagentEnded(Event, frozen=True, tag="ChildEnded"):
    status: Status
    cause: str = ""


class SubagentInterrupted(Event, frozen=True):
    """In a replay: the subagent's log stops in the middle of its work, so how that ended is not known."""


class PermissionOption(Value, frozen=True):
    id: str
    label: str
    kind: Literal["allow_once", "allow_always", "reject_once", "reject_always"]
    feedback: str = ""  # what the user typed with a refusal, in a front end that allows it


class PermissionRequest(Value, frozen=True):
    """A question about a tool call that has been announced with `ToolStarted`."""

    call_id: str
    card: Card
    answers: tuple[PermissionOption, ...]
