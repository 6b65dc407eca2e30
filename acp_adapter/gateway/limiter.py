"""Learns how much traffic a provider takes, and queues requests to stay within that.

A provider may limit how many requests run at once or how often they start, and its 429 does not say which. So the
limiter keeps both a `limit` on concurrency and a `gap` between starts, and reads each rejection by what else was in
flight:

- As many as the provider has ever taken: that number becomes the limit.
- Fewer than it has taken before: the rate is the cause, so the gap widens.
- Nothing (a stall): the allowance is used up. Everything pauses, and the gap becomes that of the rate served so far.

Both are guesses, so both loosen again. Each success narrows the gap, and single requests (probes) go above the limit,
more often while they pass and less often while they fail.

A rejected request always waits as long as the server asked. The others share that wait only after a stall, since a
provider that is still serving will have room again sooner than it says. As a rejection can therefore cost the last
requests of a queue more than they could gain, nothing is loosened for them.

`Throttle` makes these decisions, with no clock and no waiting of its own. `Limiter` is the queue in front of it.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from math import inf
from typing import Literal

import anyio

# Times are in seconds.
MINUTE = 60.0  # what most rates are counted by
MEMORY = 90.0  # idle time after which all that was learned is dropped
SHORT_WAIT = 10.0  # A longer wait holds up one model, not the provider, and is worth a fail-over.
OPENING = 32  # requests that start together while nothing is known
TRICKLE, TRICKLE_GAP = 12, 0.003  # So many more start this far apart, so that a quick rejection can stop the rest.
FIRST_PAUSE, LONGEST_PAUSE = 0.2, 20.0  # after a rejection, before the next probe or the next try after a stall
PROBE_SPEEDUP = 0.7  # Each probe that passes multiplies the time to the next by this.
PROBE_EVERY = 6  # answers, at most, between probes that fail
SPREAD = 0.7  # The first guess at a gap, as a share of the one that would space the running requests evenly.
MARGIN = 1.15  # A gap that proved too narrow is widened by this factor.
EASING = 0.997  # The nth success in a row multiplies the gap by this to the nth power.

# A main agent's request goes out even above a learned limit ("eager"). Once rejected, it takes the next slot ("first").
Priority = Literal["eager", "first", "in_turn"]


class _Concurrency:
    """How many requests the provider takes at once."""

    def __init__(self) -> None:
        self.limit = OPENING
        self.peak = 0  # the most that it is known to have taken
        self.learned = False
        self.next_probe = -inf
        self.probes = 0  # since the last rejection
        self.probe_gap = self._back_off = FIRST_PAUSE

    @property
    def is_opening(self) -> bool:
        return not self.learned and self.limit < OPENING + TRICKLE

    def probe(self, now: float) -> None:
        """One more has started than the limit allows. The higher limit stands unless a rejection follows."""
        self.limit += 1
        if self.learned:
            self.probes += 1
            self.probe_gap = min(FIRST_PAUSE, self.probe_gap * PROBE_SPEEDUP)
            self.next_probe = now + self.probe_gap
        elif self.is_opening:
            self.next_probe = now + TRICKLE_GAP

    def rejected(self, now: float, limit: int, latency: float) -> None:
        if self.probes:
            longest = max(FIRST_PAUSE, latency, latency * PROBE_EVERY / limit) if latency else MINUTE
            self._back_off = min(2 * self._back_off if self.probes == 1 else FIRST_PAUSE, longest)
            self.probe_gap = self._back_off
        self.limit, self.learned, self.probes, self.next_probe = limit, True, 0, now + self.probe_gap


class _Pace:
    """How far apart requests must start."""

    def __init__(self) -> None:
        self.resume_at = -inf
        self.unspaced = 0  # starts left of an allowance that the provider renews whole, every minute
        self._by_minute = False
        self._allowance = 1  # the most that such a minute has held
        self._gap = self._gap_before_stall = 0.0
        self._starts: deque[float] = deque()  # of the requests served in the last minute, since the last stall
        self._stalled_at: float | None = None
        self._streak = 0

    @property
    def gap(self) -> float:
        return 0.0 if self.unspaced > 0 else self._gap

    def narrow(self) -> None:
        self._streak += 1
        self._gap *= EASING**self._streak

    def widen(self, at_least: float) -> None:
        self._gap, self._streak = min(LONGEST_PAUSE, max(at_least, self._gap * MARGIN)), 0

    def served(self, started: float, others: int) -> None:
        if self._stalled_at is not None:
            self._end_stall(started - self._stalled_at, others)
        self._starts.append(started)
        while self._starts[0] < started - MINUTE:
            self._starts.popleft()

    def stall(self, now: float, wait: float, crowded: bool) -> None:
        if self._stalled_at is None:
            self._stalled_at, self._gap_before_stall, self.unspaced = now, self._gap, 0
        if not wait:
            wait = self._pause(now, now - self._stalled_at)
            self.resume_at = now + wait
        if crowded:  # Otherwise the rate so far shows how little was wanted, not how much is allowed.
            measured = (now + wait - self._starts[0]) / len(self._starts) if self._starts else FIRST_PAUSE
            # A brief stall must not cost much more than its own length.
            brief = self._gap_before_stall + now + wait - self._stalled_at
            self._gap = MARGIN * min(measured, brief, MINUTE / self._allowance)

    def _pause(self, now: float, stalled: float) -> float:
        """As long again as the stall so far, but no later than the next minute's allowance."""
        pause = min(LONGEST_PAUSE, stalled + max(FIRST_PAUSE, self._gap_before_stall))
        renewal = self._starts[0] + MINUTE + FIRST_PAUSE - now if self._starts else 0.0
        if renewal <= 0:
            return pause
        return renewal if self._by_minute else min(renewal, pause)

    def _end_stall(self, stalled: float, others: int) -> None:
        """A stall for most of a minute shows an allowance that is renewed whole, and is best sent together."""
        self._by_minute = stalled > MINUTE / 2
        if self._by_minute:
            self._allowance = max(self._allowance, len(self._starts))
        self.unspaced = len(self._starts) - others - 1 if self._by_minute else 0
        self._gap = self._gap if self._starts else 0.0  # A stall that followed no success measured no rate.
        self._stalled_at, self.resume_at, self._streak = None, -inf, 0
        self._starts.clear()


class Throttle:
    """Decides when the next request to one provider may start."""

    def __init__(self) -> None:
        self.active = 0
        self.waiting = 0
        self._concurrency, self._pace = _Concurrency(), _Pace()
        self._last_start = self._held_until = self._forget_at = -inf
        self._latency = 0.0  # of the latest answer
        self._last_wait = 0.0  # what the latest rejection cost its request
        self._just_rejected = False

    @property
    def is_full(self) -> bool:
        """Whether one more request would be a probe."""
        return self.active >= self._concurrency.limit

    @property
    def is_opening(self) -> bool:
        """Whether a first large burst would still be held back."""
        return self._concurrency.is_opening

    def delay(self, now: float, ceiling: int | None, *, eager: bool = False) -> float:
        """Seconds until a request may start, or infinity until another ends. `eager` sets aside what was guessed."""
        if self.active >= (ceiling or inf):
            return inf
        return max(now, self._held_until, now if eager else self._guessed_start()) - now

    def start(self, now: float) -> None:
        if not self.active and now > self._forget_at:
            self._concurrency, self._pace, self._last_wait = _Concurrency(), _Pace(), 0.0
        if self.is_full:
            self._concurrency.probe(now)
        self.active += 1
        self._pace.unspaced -= 1
        self._last_start = now

    def end(self, now: float) -> None:
        """However it ended. If that says anything about limits, `served` or `rejected` follows."""
        self.active -= 1
        self._forget_at = max(self._forget_at, now + MEMORY)

    def served(self, now: float, started: float) -> None:
        self._latency, self._just_rejected = now - started, False
        # Above a learned limit, some of those in flight may be about to be rejected.
        if self._concurrency.learned and not self.is_full:
            self._concurrency.peak = max(self._concurrency.peak, self.active + 1)
        self._pace.served(started, self.active)
        if not 0 < self._queue_seconds() < self._last_wait:
            self._pace.narrow()

    def rejected(self, now: float, wait: float, *, crowded: bool) -> None:
        """`wait` is how long the request must hold off, or 0 if unknown. `crowded` is whether others are waiting."""
        concurrency, limit = self._concurrency, min(self._concurrency.limit, self.active)
        self._forget_at = max(self._forget_at, now + wait + MEMORY)
        if not self.active:
            limit, concurrency.peak = OPENING, 0
            # One second is the least that Retry-After can say, so it tells the others nothing.
            self._stall(now, 0.0 if wait == 1 else wait, crowded)
        elif self.active < concurrency.peak and self._just_rejected:  # Spacing did not help, so the limit has fallen.
            concurrency.peak = self.active
        elif self.active < concurrency.peak:
            limit = concurrency.peak
            self._pace.widen(SPREAD * self._latency / limit)
        elif concurrency.probes > 2:  # The probes may have outrun a rate, so go back to the last gap that passed.
            self._pace.widen(min(concurrency.probe_gap / PROBE_SPEEDUP, SPREAD * self._latency / limit))
        concurrency.rejected(now, limit, self._latency)
        self._last_wait, self._just_rejected = wait, True

    def _stall(self, now: float, wait: float, crowded: bool) -> None:
        if wait <= SHORT_WAIT:
            self._held_until = max(self._held_until, now + wait)
        self._last_start = -inf  # The gap counts from starts that were served.
        self._pace.stall(now, wait, crowded)

    def _guessed_start(self) -> float:
        start = max(self._pace.resume_at, self._last_start + self._pace.gap)
        if not self.is_full:
            return start
        concurrency = self._concurrency
        if concurrency.learned:  # A probe close behind another start would test the rate, not the limit.
            start = max(start, self._last_start + min(concurrency.probe_gap, self._latency / concurrency.limit / 2))
        if 0 < self._queue_seconds() < self._last_wait / 2:  # Too late to gain from a probe, unless the queue is stuck.
            start = max(start, self._last_start + self._last_wait)
        return max(start, concurrency.next_probe)

    def _queue_seconds(self) -> float:
        """How long those now waiting will take to start, if nothing is loosened."""
        return self.waiting * max(self._pace.gap, self._latency / self._concurrency.limit)


class _Waiter:
    def __init__(self) -> None:
        self.woken = anyio.Event()


class Limiter:
    """One provider's queue. Only its head watches the clock, and takes its slot itself, so a cancel loses none."""

    def __init__(self) -> None:
        self.throttle = Throttle()
        self._queues: dict[Priority, OrderedDict[_Waiter, None]] = {
            "eager": OrderedDict(),
            "first": OrderedDict(),
            "in_turn": OrderedDict(),
        }

    async def wait(
        self, priority: Priority, ceiling: int | None, not_before: float, wanted: Callable[[], bool]
    ) -> bool:
        """True when a request may start, which it must do with no checkpoint; False once it is no longer wanted."""
        self.throttle.waiting += 1
        try:
            if not_before > anyio.current_time():
                await anyio.sleep_until(not_before)
            if not self._head() and not self._delay(priority, ceiling):
                return wanted()
            return await self._queue(priority, ceiling, wanted)
        finally:
            self.throttle.waiting -= 1

    def occupy(self, now: float) -> None:
        was_opening = self.throttle.is_opening
        self.throttle.start(now)
        if was_opening and not self.throttle.is_opening:
            self.wake_all()  # This is quicker than each waking the next.

    def release(self) -> None:
        self.throttle.end(anyio.current_time())
        self._wake_next()

    def wake_all(self) -> None:
        """Have everybody ask again whether their request is still wanted."""
        for queue in self._queues.values():
            for waiter in queue:
                waiter.woken.set()

    async def _queue(self, priority: Priority, ceiling: int | None, wanted: Callable[[], bool]) -> bool:
        waiter = _Waiter()
        self._queues[priority][waiter] = None
        try:
            while wanted():
                if not (delay := self._delay(priority, ceiling) if self._head() is waiter else inf):
                    return True
                waiter.woken = anyio.Event()
                with anyio.move_on_after(delay):
                    await waiter.woken.wait()
            return False
        finally:
            del self._queues[priority][waiter]
            self._wake_next()

    def _wake_next(self) -> None:
        if head := self._head():
            head.woken.set()

    def _head(self) -> _Waiter | None:
        return next((next(iter(queue)) for queue in self._queues.values() if queue), None)

    def _delay(self, priority: Priority, ceiling: int | None) -> float:
        return self.throttle.delay(anyio.current_time(), ceiling, eager=priority == "eager")
