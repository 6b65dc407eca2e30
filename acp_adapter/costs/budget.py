"""The caps on spending, and the reservations that keep them when many requests run at once.

A request's cost is known only when it ends, so it reserves an estimate while it runs. Another may start only while
what is spent and what is reserved are together under every cap. Otherwise it waits for a reservation to end. A cap is
therefore passed only by the last request that started, as long as no request costs more than it reserved.

Estimates assume the longest answer that the request allows, because short answers so far say nothing of the next:
agents read first and write later. They do not pile up, since each is replaced by the real cost as its request ends.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from acp_adapter.costs.ledger import Ledger, Tally
from acp_adapter.costs.report import format_cost
from acp_adapter.errors import Failure
from acp_adapter.events import Card, PermissionOption
from acp_adapter.host import Host, ask_on_card
from acp_adapter.messages import Prompt, Text, Usage
from acp_adapter.providers.binding import DEFAULT_OUTPUT, Binding

if TYPE_CHECKING:
    from acp_adapter.config.schema import BudgetSection
    from acp_adapter.providers.errors import ProviderError

LONGEST_ANSWER = 128_000  # tokens; assumed of a model whose output limit is not known
UNKNOWN_AGENT_USD = 3.0  # A long answer from a dear model, assumed of another agent until it reports a cost.

_NEXT_STEP = {
    "session": "raise the cap in the config to go on, or start a new session",
    "subagent": "resuming it grants the same amount again",
}


class OverBudget(Failure):
    """No further request may be made. Nothing is lost, and the work can be resumed."""


class Reservation(Struct, frozen=True):
    """What one running request may cost."""

    within_limit: float  # for the turn's cap, which only asks, and so trusts a server to obey our output limit
    most: float  # for the session's hard cap, which trusts only the model's own limit
    external: bool = False  # Another agent holds it, and may do so for as long as its whole task takes.


class _Reserved(Struct):
    """The running total of some reservations."""

    count: int = 0
    within_limit: float = 0.0
    most: float = 0.0

    def add(self, reservation: Reservation, times: int) -> None:
        self.count += times
        self.within_limit += times * reservation.within_limit
        self.most += times * reservation.most


class TurnBudget:
    """Decides whether the agents of one turn may send another request, and asks the user at the turn's cap."""

    def __init__(self, ledger: Ledger, caps: Callable[[], BudgetSection], host: Host, questions: anyio.Lock) -> None:
        self.ledger = ledger
        self.tally = Tally()
        self.unmetered: set[str] = set()  # models that answered without token counts
        self._caps = caps
        self._host = host
        self._questions = questions
        self._reserved = _Reserved()
        self._reserved_by_us = _Reserved()  # without what other ACP agents hold
        self._dearest: dict[str, float] = {}  # the highest charge so far, by model
        self._changed = anyio.Event()
        self._granted_at = 0.0  # what had been spent when the user was last asked, and agreed
        self._refusal = ""
        self._paused = 0.0
        self._asking_since: float | None = None

    @property
    def paused_seconds(self) -> float:
        """How long the turn has waited at its question, the current wait included."""
        return self._paused + (0.0 if self._asking_since is None else anyio.current_time() - self._asking_since)

    def allows(self, subagent: Tally | None, binding: Binding | None) -> bool:
        """Whether a request may start now; if not, `wait` and ask again. Raises `OverBudget` if it never may.

        `subagent` is the spending of the subagent that would send it, or None for the main agent.
        """
        caps = self._caps()
        self._enforce("session", caps.session_usd, self.ledger.tally, binding)
        if subagent:  # It sends one request at a time, so its own cap needs no reservations.
            self._enforce("subagent", caps.subagent_usd, subagent, binding)
        if self._refusal:
            raise OverBudget(self._refusal)
        # The user is waiting for the main agent, so another agent's long task does not hold it up.
        held = self._reserved if subagent else self._reserved_by_us
        return not (
            self._asking_since is not None
            or _reached(caps.session_usd, self.ledger.tally.spent + held.most)
            or _reached(caps.turn_usd, self.tally.spent - self._granted_at + held.within_limit)
        )

    async def wait(self) -> None:
        """Wait for a reservation to end, or for the user's answer."""
        cap = self._caps().turn_usd
        # The question waits for the requests in flight, so that it states what was really spent.
        settled = not self._reserved_by_us.count
        if self._asking_since is not None or not settled or not _reached(cap, self.tally.spent - self._granted_at):
            await self._changed.wait()
            return
        self._asking_since = anyio.current_time()
        try:
            async with self._questions:
                await self._ask(format_cost(cap))
        finally:  # If this agent was cancelled there is no answer, and the next one asks.
            self._paused, self._asking_since = self.paused_seconds, None
            self._wake_waiters()

    def fit(self, binding: Binding, prompt: Prompt) -> Binding:
        """The binding to send the prompt with. A stricter budget lowers its output limit, or raises."""
        return binding

    def settle(self, binding: Binding, prompt: Prompt, outcome: Usage | ProviderError | None) -> None:
        """Tells a stricter budget of a charged request's final usage, or of an error that came before any answer."""

    def answer_was_cut(self) -> None:
        """A stricter budget raises `OverBudget` if the limit that cut it was its own."""

    def estimate_request(self, binding: Binding, tokens: int) -> Reservation:
        """For a prompt of `tokens`, of which none is cached."""
        if not (price := binding.price):
            return Reservation(0.0, 0.0)
        least = self._dearest.get(binding.name, 0.0)
        most = binding.max_output or min(binding.window, binding.listed_output or LONGEST_ANSWER, LONGEST_ANSWER)
        limit = min(most, binding.max_output or DEFAULT_OUTPUT) if binding.limits_output else most
        return Reservation(
            max(least, price.uncached_cost(tokens, limit)), max(least, price.uncached_cost(tokens, most))
        )

    def estimate_agent(self, name: str) -> Reservation:
        """For what another agent spends until it next reports its cost."""
        cost = self._dearest.get(name, UNKNOWN_AGENT_USD)
        return Reservation(cost, cost, external=True)

    def learn(self, name: str, cost: float) -> None:
        """Note a charge, which is the least that later requests to this model reserve."""
        self._dearest[name] = max(cost, self._dearest.get(name, 0.0))

    @contextmanager
    def reserve(self, reservation: Reservation) -> Iterator[None]:
        """Enter this with no checkpoint after `allows`, and charge the request before leaving it."""
        self._hold(reservation, 1)
        try:
            yield
        finally:
            self._hold(reservation, -1)
            self._wake_waiters()

    def _hold(self, reservation: Reservation, times: int) -> None:
        self._reserved.add(reservation, times)
        if not reservation.external:
            self._reserved_by_us.add(reservation, times)

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _enforce(self, who: str, cap: float | None, tally: Tally, binding: Binding | None) -> None:
        if cap is None:
            return
        key = f"budget.{who}_usd"
        if _reached(cap, tally.spent):
            raise OverBudget(
                f"This {who} has spent {_describe(tally)}, and {key} is {format_cost(cap)}. "
                f"The work so far is kept: {_NEXT_STEP[who]}."
            )
        if binding and binding.price is None:
            raise OverBudget(
                f"{binding.name} has no known price, so {key} cannot be kept. "
                "Give it a price in the config, or choose another model."
            )
        if binding and binding.name in self.unmetered:
            raise OverBudget(
                f"{binding.name} answered with no token counts, so {key} cannot be kept. "
                "Remove that cap, or choose another model."
            )

    async def _ask(self, cap: str) -> None:
        stated = self.tally.spent
        detail = f"All agents are paused, because budget.turn_usd is {cap}. Stopping keeps the work so far."
        if self._reserved.count:
            detail += " Other ACP agents pause when they next report a cost, which this figure does not include."
        card = Card(f"This turn has spent {_describe(self.tally)}. Go on?", content=(Text(detail),))
        go_on = PermissionOption("continue", f"Spend up to {cap} more", "allow_once")
        stop = PermissionOption("stop", "Stop here", "reject_once")
        if await ask_on_card(self._host, "Budget", card, (go_on, stop)) == go_on:
            self._granted_at = stated
        else:
            self._refusal = (
                f"This turn stopped after spending {_describe(self.tally)}; budget.turn_usd is {cap}. "
                "The work so far is kept: prompt again to go on."
            )


def _reached(cap: float | None, amount: float) -> bool:
    return cap is not None and round(amount, 9) >= cap  # Unrounded, ten times 0.1 falls short of 1.


def _describe(tally: Tally) -> str:
    known = format_cost(tally.known_cost)
    if not tally.estimated_cost:
        return known
    return f"{known}, plus about {format_cost(tally.estimated_cost)} that providers did not report"
