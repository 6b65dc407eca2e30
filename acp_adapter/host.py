"""The interface that a front end implements, and the way to put a question of our own through it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from msgspec.structs import replace

from acp_adapter.errors import Failure
from acp_adapter.events import (
    Card,
    Choice,
    Event,
    PermissionOption,
    PermissionRequest,
    Subagent,
    ToolStarted,
    ToolUpdated,
    Verbatim,
)
from acp_adapter.messages import new_call_id
from acp_adapter.workspace.interfaces import Workspace


class NoPicker(Failure):
    """The front end cannot show a list to choose from."""


class Host(Protocol):
    """Carries one agent's events and questions to the user, in the order they were given."""

    def emit(self, event: Event) -> None:
        """Show an event. This never waits, so it is safe during a cancellation."""

    async def drain(self) -> None:
        """Wait while the front end is far behind. Whatever emits many events calls this, to bound memory."""

    async def ask(self, question: PermissionRequest) -> PermissionOption | None:
        """One of the question's answers, or None if nobody gave one."""

    async def pick(self, title: str, choices: Sequence[Choice]) -> str | None:
        """The chosen value, or None if the user declined. May raise `NoPicker`."""

    def child(self, child: Subagent) -> Host:
        """Announce a subagent, and return the host for its events. The last of them is `SubagentEnded`."""

    def workspace(self, local: Workspace) -> Workspace:
        """`local`, with the front end's own files and terminal in place of ours where it has them."""


class HostWrapper:
    """Passes everything on to another host. A subclass overrides what it wants to see or change."""

    def __init__(self, inner: Host) -> None:
        self.inner = inner

    def emit(self, event: Event) -> None:
        self.inner.emit(event)

    async def drain(self) -> None:
        await self.inner.drain()

    async def ask(self, question: PermissionRequest) -> PermissionOption | None:
        return await self.inner.ask(question)

    async def pick(self, title: str, choices: Sequence[Choice]) -> str | None:
        return await self.inner.pick(title, choices)

    def child(self, child: Subagent) -> Host:
        return self.inner.child(child)

    def workspace(self, local: Workspace) -> Workspace:
        return self.inner.workspace(local)


async def ask_on_card(
    host: Host,
    name: str,
    card: Card,
    answers: tuple[PermissionOption, ...],
    *,
    ask: Callable[[PermissionRequest], Awaitable[PermissionOption | None]] | None = None,
    finish: Callable[[str, PermissionOption | None], None] | None = None,
) -> PermissionOption | None:
    """Ask a question that belongs to no tool call. ACP asks only about calls, so it is shown as a call of `name`.

    `ask` stands in for `host.ask`. The card always ends, and then shows the answer. To store the card as well, pass
    `finish`, which gets the call's id and the answer, and ends the card itself.
    """
    call_id, answer = new_call_id(), None
    host.emit(ToolStarted(call_id, name, card, {}))
    try:
        answer = await (ask or host.ask)(PermissionRequest(call_id, card, answers))
    finally:
        if finish:
            finish(call_id, answer)
        else:
            allowed = answer and answer.kind in ("allow_once", "allow_always")
            shown = replace(card, content=(Verbatim(answer.label),)) if answer else None
            host.emit(ToolUpdated(call_id, "completed" if allowed else "failed", shown))
    return answer
