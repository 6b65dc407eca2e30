"""One model call, seen through: its place in line, its retries and its fail-overs."""

from __future__ import annotations

import logging
import random
from math import inf
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.gateway.notices import CallNotices
from acp_adapter.gateway.throttle import SHORT_WAIT
from acp_adapter.messages import AssistantMessage, Prompt, Usage
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.errors import Kind, ProviderError

if TYPE_CHECKING:
    from acp_adapter.gateway.caller import Caller
    from acp_adapter.gateway.limiter import Priority
    from acp_adapter.gateway.routes import Route
    from acp_adapter.host import Host
    from acp_adapter.providers.transport import Transport

log = logging.getLogger(__name__)

LONGEST_WAIT = 120.0  # seconds; a server that asks for more has failed
QUIET_RECONNECTS = 3
BYTES_PER_TOKEN = 4
OUTAGE_ATTEMPTS = 2  # before a fail-over


class Completion(Struct, frozen=True):
    message: AssistantMessage
    binding: Binding  # the model that answered


class ModelFailed(Failure):
    def __init__(self, kind: Kind, binding: Binding, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.binding = binding


class _Listener:
    """Passes one attempt's text on to the user, and keeps what is needed to charge for it."""

    def __init__(self, host: Host | None) -> None:
        self._host = host
        self.began = False  # The provider has started work, so it will bill for the prompt.
        self.received = 0  # bytes of text and thinking
        self.shown = False
        self.usage: Usage | None = None

    async def relay(self, deltas: list[TextDelta | ThoughtDelta]) -> None:
        self.began = True
        self.received += sum(len(delta.text.encode(errors="replace")) for delta in deltas)
        if self._host and deltas:
            self.shown = True
            for delta in deltas:
                self._host.emit(delta)
            await self._host.drain()

    def used(self, usage: Usage) -> None:
        self.usage = usage


class ModelCall:
    def __init__(
        self, chain: list[Route], caller: Caller, host: Host, attempts: int, *, quiet: bool, tokens: int
    ) -> None:
        self._fallbacks = chain[1:]
        self._caller = caller
        self._attempts = attempts
        self._tokens = tokens
        self._audience = None if quiet else host
        self._narrator = CallNotices(host, caller)
        self._shown = False  # the last attempt's text reached the user
        self._probing = False  # the last attempt was the limiter's try above its limit
        self._enter(chain[0])

    def _enter(self, route: Route) -> None:
        self._binding, self._limiter, self._health = route.binding, route.limiter, route.health
        self._priority: Priority = "eager" if self._caller.is_main else "in_turn"
        self._failures = self._reconnects = 0
        self._failing_since = inf

    async def run(self, transport: Transport, prompt: Prompt) -> Completion:
        while True:
            await self._admit()
            try:
                return Completion(await self._attempt(transport, prompt), self._binding)
            except ProviderError as error:
                log.warning("%s: %s: %s", self._binding.name, error.kind, error)
                delay = self._recover(error)
            if delay:  # otherwise back in line with no checkpoint, so that the next to be rejected sees the crowd
                await anyio.sleep(delay)

    async def _admit(self) -> None:
        """Wait until a request may start. Anything can change during a wait, so the last checks follow the last one."""
        while True:
            self._avoid_trouble()
            if not self._caller.may_send(self._binding):
                await self._caller.account.budget.wait()
            elif (held := self._health.held_until - anyio.current_time()) > 0:
                self._narrator.queueing(self._binding)
                await anyio.sleep(held)
            elif await self._take_turn() and self._caller.may_send(self._binding):
                return

    async def _take_turn(self) -> bool:
        return await self._limiter.wait(self._priority, self._binding.endpoint.max_concurrency, self._is_clear)

    def _is_clear(self) -> bool:
        now = anyio.current_time()
        leaving = self._health.cooling(now) and self._ready_fallback(now)
        return not (leaving or self._is_down(now) or self._health.held_until > now)

    def _is_down(self, now: float) -> bool:
        """The main agent finds out for itself."""
        return self._health.is_down(now) and not self._caller.is_main

    def _avoid_trouble(self) -> None:
        now = anyio.current_time()
        while cause := self._health.cooling(now):
            if refuge := self._refuge(now) if self._is_down(now) else self._ready_fallback(now):
                self._move(refuge, cause)
            elif self._is_down(now):
                raise self._failure(cause, "as for other requests just now")
            else:
                return

    async def _attempt(self, transport: Transport, prompt: Prompt) -> AssistantMessage:
        if self._shown:
            self._narrator.restarting()
        relay, started, message = _Listener(self._audience), anyio.current_time(), None
        self._probing = self._priority != "eager" and self._limiter.throttle.is_full
        self._limiter.occupy(started)
        self._health.active += 1
        budget = self._caller.account.budget
        with budget.reserve(budget.estimate_request(self._binding, self._tokens)):
            try:
                message = await transport.attempt(self._binding, prompt, relay, self._caller)
            except anyio.get_cancelled_exc_class():
                relay.began = True  # A model may think for a long time before it sends anything.
                raise
            finally:
                self._shown = relay.shown
                self._health.active -= 1
                self._limiter.release()
                self._charge(relay, finished=message is not None)
        self._limiter.throttle.served(anyio.current_time(), started)
        self._health.served(anyio.current_time(), started)
        return message

    def _charge(self, relay: _Listener, *, finished: bool) -> None:
        account, reported = self._caller.account, relay.usage or Usage()
        # Most formats report usage last, so a stream that breaks off is billed for more than it has reported.
        if not relay.usage if finished else relay.began:
            output = max(0, relay.received // BYTES_PER_TOKEN - reported.output)
            account.charge_unreported(self._binding, Usage(0 if reported.sent else self._tokens, output=output))
        if finished or relay.usage:
            account.charge_request(self._binding, relay.usage)

    def _recover(self, error: ProviderError) -> float:
        """Prepare the next attempt, and give the time to sleep before it; or raise `ModelFailed`."""
        now = anyio.current_time()
        self._failing_since = min(self._failing_since, now)
        match error.kind:
            case "stale_connection" if self._reconnects < QUIET_RECONNECTS:
                self._reconnects += 1
            case "outage" | "rate_limit" if (error.retry_after or 0) > LONGEST_WAIT:
                wait = f"{error} (it asks for a wait of {(error.retry_after or 0) / 60:,.0f} minutes)"
                self._give_up(now, ProviderError(error.kind, wait, retry_after=error.retry_after), certain=True)
            case "stale_connection" | "outage":
                return self._after_outage(now, ProviderError("outage", str(error), retry_after=error.retry_after))
            case "rate_limit":
                self._after_rate_limit(now, error)
            case "quota":
                self._give_up(now, error, certain=True)
            case _:
                raise self._failure(error)
        return 0.0

    def _after_outage(self, now: float, error: ProviderError) -> float:
        hint = error.retry_after
        self._failures += 1
        if self._failures >= self._attempts:
            self._give_up(now, error, certain=False)
        elif (self._failures >= OUTAGE_ATTEMPTS or (hint or 0) > SHORT_WAIT) and (refuge := self._refuge(now)):
            self._fail_over(now, refuge, error)
        else:
            delay = _back_off(self._failures) if hint is None else hint * random.uniform(1, 1.1)
            self._narrator.retrying(self._binding, error, delay, self._failures + 1, self._attempts)
            return delay
        return 0.0

    def _after_rate_limit(self, now: float, error: ProviderError) -> None:
        health, wait = self._health, error.retry_after
        absorbed = health.rejected(now, crowded=self._is_crowded(now), probing=self._probing)
        self._failures += not absorbed
        if wait is None:
            wait = 0.0 if absorbed else min(SHORT_WAIT, _back_off(health.refusals + 1))
        stalled = max(0.0, now - health.stalled_since)  # left to itself, the limiter pauses as long again
        if not absorbed and max(self._failures, health.refusals) >= self._attempts:
            self._give_up(now, error, certain=False)
        elif stalled + (wait or stalled) > SHORT_WAIT and (refuge := self._refuge(now)):
            self._fail_over(now, refuge, error)
        else:
            self._queue_again(now, error, wait)
            if absorbed:
                self._narrator.queueing(self._binding)
            else:
                self._narrator.retrying(self._binding, error, wait, self._failures + 1, self._attempts)

    def _is_crowded(self, now: float) -> bool:
        return self._limiter.has_queue or self._health.held_until > now

    def _queue_again(self, now: float, error: ProviderError, wait: float) -> None:
        """The wait is not ours to sleep: everybody shares it."""
        self._limiter.throttle.rejected(now, wait, crowded=self._is_crowded(now))
        if self._caller.is_main:
            self._priority = "eager" if wait else "first"
        if wait > SHORT_WAIT:
            self._health.hold(now, error, wait)
            self._limiter.wake_all()

    def _give_up(self, now: float, error: ProviderError, *, certain: bool) -> None:
        self._health.gave_up(now, error, certain=certain)
        if refuge := self._refuge(now):
            self._fail_over(now, refuge, error)
            return
        if self._is_down(now):
            self._limiter.wake_all()
            self._narrator.stopping(self._binding, error)
        raise self._failure(error, f"after {self._failures} attempts" if self._failures > 1 else "")

    def _ready_fallback(self, now: float) -> Route | None:
        return next((route for route in self._fallbacks if not route.health.cooling(now)), None)

    def _refuge(self, now: float) -> Route | None:
        """A fallback that is ready, else one that may have recovered."""
        hopeful = (route for route in self._fallbacks if not route.health.is_down(now))
        return self._ready_fallback(now) or next(hopeful, None)

    def _fail_over(self, now: float, refuge: Route, error: ProviderError) -> None:
        # While others are being served, one call's outages say little about the model.
        if self._health.served_at <= self._failing_since or error.kind == "rate_limit":
            self._health.cool(now, error)
            self._limiter.wake_all()
        self._move(refuge, error)

    def _move(self, refuge: Route, error: ProviderError) -> None:
        self._narrator.moving(self._binding, error, refuge.binding)
        del self._fallbacks[: self._fallbacks.index(refuge) + 1]
        self._enter(refuge)
        if self._tokens > self._binding.window:  # some servers would drop the excess and answer all the same
            raise self._failure(
                ProviderError("overflow", f"its window is under the {self._tokens:,} tokens to be sent")
            )

    def _failure(self, error: ProviderError, note: str = "") -> ModelFailed:
        if self._shown and error.kind == "overflow":  # the caller makes room and asks again
            self._narrator.restarting()
        return ModelFailed(error.kind, self._binding, self._narrator.failure(self._binding, error, note))


def _back_off(failures: int) -> float:
    return 0.5 * 2.0 ** min(failures - 1, 6) * random.uniform(0.75, 1.25)
