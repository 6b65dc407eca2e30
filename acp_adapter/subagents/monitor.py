"""A subagent's line to the user, and what can be learned by watching it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from msgspec.structs import replace

from acp_adapter.events import (
    Event,
    Notice,
    PermissionOption,
    PermissionRequest,
    Subagent,
    TextDelta,
    ThoughtDelta,
    ToolStarted,
    ToolUpdated,
    as_markdown,
)
from acp_adapter.host import Host, HostWrapper
from acp_adapter.subagents.context import DelegationContext

_STOP_SWARM = PermissionOption("stop_swarm", "Reject, and stop the swarm", "reject_always")


class SubagentMonitor(HostWrapper):
    def __init__(
        self,
        crew: DelegationContext,
        child: Subagent,
        changed: Callable[[], None],
        stop_swarm: Callable[[], None] | None,
    ) -> None:
        self._parent: Host = crew.main.context.host
        super().__init__(self._parent.child(child))
        self._noticed = crew.noticed
        self._changed = changed
        self._stop_swarm = stop_swarm
        self._pending: set[str] = set()
        self._pending_since = 0.0
        self._waited = 0.0
        self.subject = child
        self.activity = "Queued"
        self.steps: deque[str] = deque(maxlen=10)
        self.only_read = True  # none of its calls can have changed a file

    @property
    def waited(self) -> float:
        """Seconds spent `off_the_clock`, or with a call awaiting permission, its turn to ask included."""
        return self._waited + (anyio.current_time() - self._pending_since if self._pending else 0)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        self._set_pending("", True)
        try:
            yield
        finally:
            self._set_pending("", False)

    def doing(self, activity: str) -> None:
        if activity != self.activity:
            self.activity = activity
            self._changed()

    def emit(self, event: Event) -> None:
        match event:
            case TextDelta():
                self.doing("Writing")
            case ThoughtDelta():
                self.doing("Thinking")
            case ToolStarted(call_id, card=card):
                self.steps.append(card.title)
                self.only_read &= card.kind in ("read", "search", "think")
                self.doing(card.title)
                self._set_pending(call_id, event.status == "pending")
            case ToolUpdated(call_id, status):
                self._set_pending(call_id, status == "pending")
            case Subagent():
                self.subject = event
            case Notice():
                self._notice(event)
                return
        self.inner.emit(event)

    async def ask(self, question: PermissionRequest) -> PermissionOption | None:
        answers = (*question.answers, _STOP_SWARM) if self._stop_swarm else question.answers
        activity = self.activity
        self.doing(f"Asking: {question.card.title}")
        answer = await self.inner.ask(replace(question, answers=answers))
        self.doing(activity)
        if answer == _STOP_SWARM and self._stop_swarm:
            self._stop_swarm()
        return answer

    def _notice(self, notice: Notice) -> None:
        self.doing(notice.text)
        if notice.retracts:  # its own text is about to repeat
            self.inner.emit(TextDelta(f"\n\n> {as_markdown(notice.text)}\n\n"))
        if notice.text not in self._noticed:
            self._noticed.add(notice.text)
            self._parent.emit(notice)

    def _set_pending(self, call_id: str, pending: bool) -> None:
        self._waited, self._pending_since = self.waited, anyio.current_time()
        (self._pending.add if pending else self._pending.discard)(call_id)
