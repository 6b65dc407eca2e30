"""The host of one subagent, which passes its events on and tracks its activity for its card and its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

import anyio
from msgspec.structs import replace

from acp_adapter.events import (
    Card,
    Event,
    Notice,
    PermissionOption,
    PermissionRequest,
    Subagent,
    TextDelta,
    ThoughtDelta,
    ToolStarted,
    ToolUpdated,
    UsageChanged,
    Verbatim,
)
from acp_adapter.host import Host, HostWrapper
from acp_adapter.subagents.authorship import OUR_CALLS, FileAuthor
from acp_adapter.subagents.context import DelegationContext
from acp_adapter.text import as_quote, as_title

_STOP_SWARM = PermissionOption("stop_swarm", "Reject, and stop the swarm", "reject_always")
_KEPT_STEPS = 10
_STEP_LENGTH = 120


class SubagentMonitor(HostWrapper):
    """Tracks what a subagent is doing and how long it has waited, from the events that pass through."""

    def __init__(
        self,
        context: DelegationContext,
        subagent: Subagent,
        author: FileAuthor,
        on_change: Callable[[], None],
        stop_swarm: Callable[[], None] | None,
    ) -> None:
        self._parent: Host = context.parent.tool_context.host
        super().__init__(self._parent.child(subagent))
        self._notices_given = context.notices_given
        self.on_change = on_change
        self._stop_swarm = stop_swarm
        self._pending: set[str] = set()  # the ids of calls that wait for permission, and "" in `clock_paused`
        self._pending_since = 0.0
        self._waited = 0.0
        self.subagent = subagent
        self.activity = "Queued"
        self.steps = LastSteps()
        self.author = author
        self.delays = ProviderDelays()

    @property
    def waited(self) -> float:
        """The seconds that the timeout leaves out: in `clock_paused`, or while a call waited for permission."""
        return self._waited + (anyio.current_time() - self._pending_since if self._pending else 0)

    @contextmanager
    def clock_paused(self) -> Iterator[None]:
        self._set_pending("", True)
        try:
            yield
        finally:
            self._set_pending("", False)

    def set_activity(self, activity: str) -> None:
        if activity != self.activity:
            self.activity = activity
            self.on_change()

    def emit(self, event: Event) -> None:
        self.steps.observe(event)
        self.author.observe(event)
        self.delays.observe(event)
        match event:
            case TextDelta():
                self.set_activity("Writing")
            case ThoughtDelta():
                self.set_activity("Thinking")
            case ToolStarted(call_id, card=card):
                self.set_activity(card.title)
                self._set_pending(call_id, event.status == "pending")
            case ToolUpdated(call_id, status):
                self._set_pending(call_id, status == "pending")
            case Subagent():
                self.subagent = event
            case Notice():
                self._notice(event)
                return
        self.inner.emit(event)

    async def ask(self, question: PermissionRequest) -> PermissionOption | None:
        answers = (*question.answers, _STOP_SWARM) if self._stop_swarm else question.answers
        activity = self.activity
        self.set_activity(f"Asking: {question.card.title}")
        answer = await self.inner.ask(replace(question, answers=answers))
        self.set_activity(activity)
        if answer == _STOP_SWARM and self._stop_swarm:
            self._stop_swarm()
        return answer

    def _notice(self, notice: Notice) -> None:
        self.set_activity(notice.text)
        if notice.retracts:  # A retry is about to repeat its text, so the break is marked.
            self.inner.emit(TextDelta(as_quote(notice.text)))
        if notice.text not in self._notices_given:
            self._notices_given.add(notice.text)
            self._parent.emit(notice)

    def _set_pending(self, call_id: str, pending: bool) -> None:
        self._waited, self._pending_since = self.waited, anyio.current_time()
        (self._pending.add if pending else self._pending.discard)(call_id)


class ProviderDelays:
    """The time that went on requests with no answer, on the waits between them, and on the present silence."""

    def __init__(self) -> None:
        self._lost = 0.0
        self._sent: float | None = None  # when the request began that has no answer yet
        self._heard = 0.0

    @property
    def seconds(self) -> float:
        return self._lost + (0 if self._sent is None else anyio.current_time() - self._heard)

    def sending(self) -> None:
        now = anyio.current_time()
        if self._sent is not None:
            self._lost += now - self._sent
        self._sent = self._heard = now

    def observe(self, event: Event) -> None:
        match event:
            case TextDelta() | ThoughtDelta():
                self._heard = anyio.current_time()
            case UsageChanged() | ToolStarted():  # These follow an answer.
                self._sent = None


class LastSteps:
    """A subagent's latest tool calls, so that the result of one that failed can say what went wrong."""

    def __init__(self) -> None:
        self._steps: dict[str, str] = {}  # by call id

    def observe(self, event: Event) -> None:
        match event:
            case ToolStarted(call_id, name, card, arguments) if name not in OUR_CALLS:
                # A call that could not be prepared has only the tool's name for a title.
                target = next(filter(None, map(arguments.get, ("path", "file_path", "command", "pattern"))), "")
                self._steps[call_id] = as_title(f"{name} {target}" if card.title == name else card.title, _STEP_LENGTH)
                if len(self._steps) > _KEPT_STEPS:
                    del self._steps[next(iter(self._steps))]
            case ToolUpdated(call_id, "failed", card) if call_id in self._steps:
                self._steps[call_id] += f" (failed{_error(card)})"

    def __str__(self) -> str:
        runs = ((step, len(list(same))) for step, same in groupby(self._steps.values()))
        return "; ".join(step if count == 1 else f"{step} x{count}" for step, count in runs)


def _error(card: Card | None) -> str:
    """A command's output ends with its error, and a tool's message starts with it."""
    texts = [part.text.strip() for part in card.content if isinstance(part, Verbatim)] if card else []
    if not (card and texts and texts[-1]):
        return ""
    lines = texts[-1].splitlines()
    return f": {as_title(' '.join(lines[-2:]) if card.kind == 'execute' else lines[0], _STEP_LENGTH)}"
