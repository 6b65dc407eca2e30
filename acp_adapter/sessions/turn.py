"""The handle on a running turn."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import anyio
from anyio.abc import TaskGroup

from acp_adapter.errors import Failure, describe, first_cause
from acp_adapter.events import StopReason, TurnEnded

_Work = Callable[[], Coroutine[Any, Any, object]]


class Turn:
    """The work that one prompt or slash command starts. A session runs one turn at a time.

    Front ends use `id`, `wait`, `cancel`, `is_command` and `command_failed`. The rest is for the session.
    """

    def __init__(self, turn_id: str, *, joinable: bool) -> None:
        self.id = turn_id
        self.joinable = joinable  # whether a prompt that comes now would still reach the model
        self.is_command = not joinable  # It runs a built-in slash command, and no prompt.
        self.command_failed = False  # The turn still ends as usual, with the reason as the slash command's answer.
        self.done = anyio.Event()
        self._scope = anyio.CancelScope()
        self._tasks: TaskGroup | None = None
        self._early_work: list[_Work] = []
        self._result: StopReason | Exception = "cancelled"
        self._awaited = False

    async def wait(self) -> StopReason:
        """Return why the turn stopped, or raise what made it fail.

        The first caller owns the turn: cancelling its wait cancels the turn as well.
        """
        is_owner, self._awaited = not self._awaited, True
        try:
            await self.done.wait()
        finally:
            if is_owner and not self.done.is_set():
                await self.stop()
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    def cancel(self) -> None:
        self.joinable = False
        self._scope.cancel()

    async def stop(self) -> None:
        """Cancel the turn, and wait until it has cleaned up."""
        self.cancel()
        with anyio.CancelScope(shield=True):
            await self.done.wait()

    def start_soon(self, work: _Work) -> None:
        """Run more work inside the turn, which does not end before it."""
        if self._tasks:
            self._tasks.start_soon(work)
        else:
            self._early_work.append(work)

    async def run(self, work: Callable[[TaskGroup], Awaitable[StopReason]]) -> TurnEnded:
        try:
            with self._scope:
                async with anyio.create_task_group() as self._tasks:
                    for early in self._early_work:
                        self.start_soon(early)
                    try:
                        self._result = await work(self._tasks)
                    finally:
                        self.joinable = False
        except ExceptionGroup as group:
            self._result = first_cause(group)
        if self._scope.cancel_called and isinstance(self._result, str | Failure):
            self._result = "cancelled"
        if isinstance(self._result, Exception):
            return TurnEnded(self.id, "failed", describe(self._result))
        return TurnEnded(self.id, self._result)
