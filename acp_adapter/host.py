"""The interface that a front end implements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from acp_adapter.errors import Failure
from acp_adapter.events import Choice, Event, PermissionOption, PermissionRequest, Subagent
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
