"""The retry policy: whether a failed request is tried again, after what wait, and on which model.

- An outage (5xx, no connection, a broken stream) is retried after waits that double, and moves to a fallback at its
  second failure.
- A rate limit that our own traffic explains uses no attempt: the request goes back to the limiter's queue.
- Any other rate limit, and an overloaded provider, get longer waits, which together outlast a one-minute window.
- A wait that the server names replaces ours.
- With a fallback, a call moves as soon as staying would cost more than `SHORT_WAIT`.
- An exhausted quota moves or fails at once. Any other error fails at once, since no retry can mend it.

`Retries` holds the state of one call. `Health` holds what all calls have seen of one model, so that new work avoids a
model that has just failed, and a swarm stops together when its model is down. Nothing here waits.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.gateway.limiter import MINUTE, SHORT_WAIT, Limiter, Priority, Start
from acp_adapter.gateway.notices import CallNotices
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.errors import Kind, ProviderError

LONGEST_WAIT = 120.0  # seconds; a server that asks for more has failed
OUTAGE_WAITS = (0.5, 1, 2, 4, 8, 16, 32)  # seconds before each retry; the last one repeats
BUSY_WAITS = (1, 4, 16, 45)  # The default of five attempts spans more than a minute.
QUIET_RECONNECTS = 3
ATTEMPTS_BEFORE_FAIL_OVER = 2
COOL_DOWN = {"quota": 300.0, "rate_limit": 10.0, "outage": 30.0}  # seconds, unless the server asks for more
UNREACHABLE_FOR = 10 * MINUTE  # how long a model that failed a call is kept off the ladders of the learned route
RATE_WINDOW = 1.25 * MINUTE  # A provider that served this recently will serve again when its minute is over.


class ModelFailed(Failure):
    """A model call ended with no answer, after any retries and fail-overs."""

    def __init__(self, kind: Kind, binding: Binding, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.binding = binding

    @property
    def caused_by_prompt(self) -> bool:
        return self.kind in ("overflow", "stale_thinking", "content_filter")


class Health:
    """What the requests to one model have shown lately."""

    def __init__(self) -> None:
        self.active = 0
        self.served_at = -inf
        self.failed_at = -inf  # when a call last ended with no answer, from this model or a fallback
        self.held_until = -inf  # the end of a long wait that every request to this model observes
        self.stalled_since = inf  # when it began to reject requests with none in flight
        self.refusals = 0  # rate limits in a row that our own traffic does not explain
        self._crowded_at = -inf
        self._exhausted_calls = 0  # calls in a row that ran out of attempts
        self._cause: ProviderError | None = None
        self._cooled_at = self._cool_until = -inf
        self._down = False

    def cooling(self, now: float) -> ProviderError | None:
        """The reason why new work should go to a fallback, if there is one."""
        return self._cause if now < self._cool_until else None

    def is_down(self, now: float) -> bool:
        """Whether subagents should fail without even trying."""
        return self._down and self.cooling(now) is not None

    def is_unreachable(self, now: float) -> bool:
        """Whether its latest call failed, not long ago. Work that can go to any model need not wait for this one."""
        return self.failed_at > max(self.served_at, now - UNREACHABLE_FOR)

    def served(self, now: float, started: float) -> None:
        self.served_at = now
        self.reset_failures()
        if self._cause and started > self._cooled_at:
            self._cause = None

    def reset_failures(self) -> None:
        """Let work try again, although work that has a fallback still prefers it."""
        self._down, self._exhausted_calls, self.refusals, self.stalled_since = False, 0, 0, inf

    def rejected(self, now: float, *, crowded: bool, probing: bool) -> bool:
        """Note a rate limit. True if our own traffic explains it, so that waiting in the queue will mend it."""
        if self.active or crowded:
            self._crowded_at = now
        if self.active or probing:
            return True
        self.stalled_since = min(self.stalled_since, now)
        if now - self.served_at < RATE_WINDOW and now - self._crowded_at < 2 * RATE_WINDOW:
            return True
        self.refusals += 1
        return False

    def cool(self, now: float, error: ProviderError) -> None:
        self._cause, self._cooled_at = error, now
        self._cool_until = now + max(error.retry_after or 0.0, COOL_DOWN[error.kind])

    def hold(self, now: float, error: ProviderError, wait: float) -> None:
        self.held_until = max(self.held_until, now + wait)
        self.cool(now, error)

    def gave_up(self, now: float, error: ProviderError, *, certain: bool) -> None:
        """It takes several calls to mark the model as down, since one request may be the only one that it fails."""
        self._exhausted_calls += 1
        if certain or self._exhausted_calls > max(1, self.active):
            self._down = True
            self.cool(now, error)


class Upstream(Struct, frozen=True):
    """A model that a call may go to, with its health and its provider's limiter."""

    binding: Binding
    limiter: Limiter
    health: Health

    @contextmanager
    def running(self) -> Iterator[Start]:
        """Count one request as in flight, and as served if the block ends well."""
        start = self.limiter.occupy()
        self.health.active += 1
        try:
            yield start
        finally:
            self.health.active -= 1
            self.limiter.release()
        self.limiter.throttle.served(anyio.current_time(), start)
        self.health.served(anyio.current_time(), start.time)


class Retries:
    """Where and when one call's next attempt goes. Its methods raise `ModelFailed` when there is none."""

    def __init__(
        self, chain: list[Upstream], notices: CallNotices, *, attempts: int, tokens: int, is_main: bool
    ) -> None:
        self._fallbacks = chain[1:]
        self._notices = notices
        self._attempts = attempts
        self._tokens = tokens
        self._is_main = is_main
        self._use(chain[0])

    def _use(self, upstream: Upstream) -> None:
        self.current = upstream
        self.priority: Priority = "eager" if self._is_main else "in_turn"
        self.not_before = -inf  # the end of the wait that came with this call's last rate limit
        self._failures = self._reconnects = 0
        self._failing_since = inf

    def leave_failing_models(self) -> None:
        """Before a request, move on from a model that other calls have found to be failing."""
        now = anyio.current_time()
        while cause := self.current.health.cooling(now):
            if fallback := self._any_fallback(now) if self._is_down(now) else self._ready_fallback(now):
                self._move(fallback, cause)
            elif self._is_down(now):
                raise self._failure(cause, "as for other requests just now")
            else:
                return

    def should_stay_queued(self) -> bool:
        now, health = anyio.current_time(), self.current.health
        leaving = health.cooling(now) and self._ready_fallback(now)
        return not (leaving or self._is_down(now) or health.held_until > now)

    def after_failure(self, error: ProviderError, start: Start, *, probing: bool) -> float:
        """Prepare the next attempt, and return the seconds to sleep first. `probing`: it went above the known limit."""
        now, hint = anyio.current_time(), error.retry_after
        self._failing_since = min(self._failing_since, now)
        match error.kind:
            case "stale_connection" if self._reconnects < QUIET_RECONNECTS:
                self._reconnects += 1
            case "stale_connection":
                return self._after_outage(now, ProviderError("outage", str(error)))
            case "outage" | "rate_limit" if hint and hint > LONGEST_WAIT:
                cause = f"{error} (it asks for a wait of {hint / MINUTE:,.0f} minutes)"
                self._give_up(now, ProviderError(error.kind, cause, retry_after=hint), certain=True)
            case "outage":
                return self._after_outage(now, error)
            case "rate_limit":
                self._after_rate_limit(now, error, start, probing)
            case "quota":
                self._give_up(now, error, certain=True)
            case _:
                raise self._failure(error)
        return 0.0

    def _after_outage(self, now: float, error: ProviderError) -> float:
        hint = error.retry_after
        self._failures += 1
        worth_moving = self._failures >= ATTEMPTS_BEFORE_FAIL_OVER or (hint or 0) > SHORT_WAIT
        if self._failures >= self._attempts:
            self._give_up(now, error, certain=False)
        elif worth_moving and (fallback := self._any_fallback(now)):
            self._fail_over(now, fallback, error)
        else:
            waits = BUSY_WAITS if error.overloaded else OUTAGE_WAITS
            delay = _back_off(waits, self._failures) if hint is None else hint * random.uniform(1, 1.1)
            self._notices.retrying(self.current.binding, error, delay, self._failures + 1, self._attempts)
            return delay
        return 0.0

    def _after_rate_limit(self, now: float, error: ProviderError, start: Start, probing: bool) -> None:
        health, wait = self.current.health, error.retry_after
        crowded = self.current.limiter.throttle.waiting > 0 or health.held_until > now
        our_traffic = health.rejected(now, crowded=crowded, probing=probing)
        self._failures += not our_traffic
        failures = max(self._failures, health.refusals)
        if wait is None:
            wait = 0.0 if our_traffic else _back_off(BUSY_WAITS, failures)
        stalled = max(0.0, now - health.stalled_since)  # With no wait given, the limiter pauses as long again.
        if not our_traffic and failures >= self._attempts:
            self._give_up(now, error, certain=False)
        elif stalled + (wait or stalled) > SHORT_WAIT and (fallback := self._any_fallback(now)):
            self._fail_over(now, fallback, error)
        else:
            self.current.limiter.throttle.rejected(now, start, wait, crowded=crowded)
            self._queue_again(now, error, wait)
            if our_traffic:
                self._notices.queueing(self.current.binding)
            else:
                self._notices.retrying(self.current.binding, error, wait, self._failures + 1, self._attempts)

    def _queue_again(self, now: float, error: ProviderError, wait: float) -> None:
        if self._is_main:
            self.priority = "eager" if wait else "first"
        if wait > SHORT_WAIT:
            self.current.health.hold(now, error, wait)
            self.current.limiter.wake_all()
        else:
            self.not_before = now + wait

    def _give_up(self, now: float, error: ProviderError, *, certain: bool) -> None:
        self.current.health.gave_up(now, error, certain=certain)
        if fallback := self._any_fallback(now):
            self._fail_over(now, fallback, error)
            return
        if self._is_down(now):
            self.current.limiter.wake_all()
            self._notices.stopping(self.current.binding, error)
        raise self._failure(error, f"after {self._failures} attempts" if self._failures > 1 else "")

    def _is_down(self, now: float) -> bool:
        """The main agent always tries, since the user may have mended the cause."""
        return self.current.health.is_down(now) and not self._is_main

    def _ready_fallback(self, now: float) -> Upstream | None:
        return next((upstream for upstream in self._fallbacks if not upstream.health.cooling(now)), None)

    def _any_fallback(self, now: float) -> Upstream | None:
        """A fallback that is ready, else one that may have recovered."""
        not_down = (upstream for upstream in self._fallbacks if not upstream.health.is_down(now))
        return self._ready_fallback(now) or next(not_down, None)

    def _fail_over(self, now: float, fallback: Upstream, error: ProviderError) -> None:
        # While others are being served, one call's outages say little about the model.
        if self.current.health.served_at <= self._failing_since or error.kind == "rate_limit":
            self.current.health.cool(now, error)
            self.current.limiter.wake_all()
        self._move(fallback, error)

    def _move(self, fallback: Upstream, error: ProviderError) -> None:
        self._notices.moving(self.current.binding, error, fallback.binding)
        self._fallbacks = self._fallbacks[self._fallbacks.index(fallback) + 1 :]
        self._use(fallback)
        if self._tokens > fallback.binding.window:  # Some servers would drop the excess and answer all the same.
            cause = f"its window is under the {self._tokens:,} tokens to be sent"
            raise self._failure(ProviderError("overflow", cause))

    def _failure(self, error: ProviderError, note: str = "") -> ModelFailed:
        binding = self.current.binding
        return ModelFailed(error.kind, binding, self._notices.failure(binding, error, note))


def _back_off(waits: tuple[float, ...], failures: int) -> float:
    """The jitter keeps a swarm's retries apart."""
    return waits[min(failures, len(waits)) - 1] * random.uniform(0.95, 1.25)
