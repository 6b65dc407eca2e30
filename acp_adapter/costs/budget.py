"""The soft budget of one turn, and the question that extends it."""

import os

import anyio

from acp_adapter.costs.report import format_cost
from acp_adapter.errors import Failure
from acp_adapter.events import Card, PermissionOption, PermissionRequest, ToolStarted, ToolUpdated
from acp_adapter.host import Host
from acp_adapter.messages import Text


class OverBudget(Failure):
    """No further request may be made. Nothing is lost, and the work can be resumed."""


class TurnAllowance:
    def __init__(self, host: Host, questions: anyio.Lock) -> None:
        self.spent = 0.0
        self._host = host
        self._questions = questions
        self._granted_at = 0.0  # what had been spent when the user last said to go on
        self._refusal = ""
        self._paused = 0.0
        self._open: tuple[float, anyio.Event] | None = None  # when the question in hand came up, and its end

    @property
    def paused_seconds(self) -> float:
        return self._paused + (anyio.current_time() - self._open[0] if self._open else 0.0)

    def covers(self, limit: float | None) -> bool:
        """Whether the turn may go on unasked. Raises once the user has stopped it."""
        if self._refusal:
            raise OverBudget(self._refusal)
        return not self._open and (not limit or round(self.spent - self._granted_at, 9) < limit)

    async def ask(self, limit: float | None) -> None:
        """Ask, or wait for whoever is asking. If that agent is cancelled there is no answer, so check again."""
        if self._open:
            await self._open[1].wait()
            return
        closed = anyio.Event()
        self._open = anyio.current_time(), closed
        try:
            async with self._questions:
                await self._settle(format_cost(limit))
        finally:
            self._paused, self._open = self.paused_seconds, None
            closed.set()

    async def _settle(self, limit: str) -> None:
        if await self._goes_on(limit):
            self._granted_at = self.spent
        else:
            self._refusal = (
                f"This turn stopped after spending {format_cost(self.spent)}; budget.turn_usd is {limit}. "
                "The work so far is kept: prompt again to go on."
            )

    async def _goes_on(self, limit: str) -> bool:
        call_id = f"budget-{os.urandom(6).hex()}"
        detail = Text(f"All agents are paused, because budget.turn_usd is {limit}. Stopping keeps the work so far.")
        card = Card(f"This turn has spent {format_cost(self.spent)}. Go on?", content=(detail,))
        go_on = PermissionOption("continue", f"Spend up to {limit} more", "allow_once")
        self._host.emit(ToolStarted(call_id, "Budget", card, {}))
        answer = None
        try:
            answer = await self._host.ask(
                PermissionRequest(call_id, card, (go_on, PermissionOption("stop", "Stop here", "reject_once")))
            )
        finally:
            self._host.emit(ToolUpdated(call_id, "completed" if answer == go_on else "failed"))
        return answer == go_on
