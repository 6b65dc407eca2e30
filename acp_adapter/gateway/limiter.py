"""Learns how much traffic a provider takes, and queues requests to stay within that.

A provider may limit how many requests run at once, or how many start in some period, and its 429 does not say which.
So the limiter keeps a guess at each. A request starts at once if it is under the guessed concurrency limit. Any other
is a probe, and starts when the guessed rate allows.

- The concurrency limit is the number that were in flight at a rejection. Each probe raises it by one. It is dropped if
  a request under it is rejected, and taken up again when rejections in a row find the same number in flight.
- The rate is a sliding window, which can stand in for a token bucket too. Its size is that of the burst before the
  latest rejection, and its period is a little longer than the time from that burst to the rejection. Each probe
  shortens the period.

A rejection comes back long before an answer would. So a start counts as accepted until it is rejected, and probes are
sent a round trip apart, so that a wrong guess costs about one rejection. Further rejections make longer pauses.

A rejected request always waits as long as the server asked. The others share that wait only if none is in flight,
since a provider that is still serving will have room again sooner than it says. As a rejection can therefore cost the
last requests of a queue more than they could gain, nothing is loosened for them.

`Throttle` makes these decisions, with no clock and no waiting of its own. `Limiter` is the queue in front of it.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import pairwise, takewhile
from math import inf
from typing import Literal, get_args

import anyio
from msgspec import Struct

# Times are in seconds.
MINUTE = 60.0  # what most rates are counted by
MEMORY = 90.0  # idle time after which all that was learned is dropped
SHORT_WAIT = 10.0  # A longer wait holds up one model, not the provider, and is worth a fail-over.
OPENING = 32  # requests that start together while nothing is known
TRICKLE, TRICKLE_GAP = 12, 0.003  # So many more start this far apart, so that a quick rejection can stop the rest.
FIRST_PAUSE = 0.1  # after a rejection, before the next probe
BACK_OFF = 0.5  # A pause lasts at least this share of the wait that has just proved too short.
MARGIN = 1.2  # A period that proved too short is lengthened by this factor.
EASING = 0.997  # The nth probe since a rejection multiplies the period by this to the nth power.
LAST_STRETCH = 8  # The period is not shortened for a queue that will be gone within so many of the server's waits.

# A main agent's request goes out even if it is a probe that is not due ("eager"). Once rejected, it goes "first".
Priority = Literal["eager", "first", "in_turn"]


class Start(Struct, frozen=True):
    """One request's start, with the guesses of that moment, since it loosens them and may yet be rejected."""

    time: float
    is_probe: bool
    due: float  # when the rate allowed a probe
    gap: float  # the rate's period, divided by its burst
    streak: int  # the probes between the last rejection and this start


class _Concurrency:
    """The guess at how many requests the provider takes at once."""

    def __init__(self, now: float, active: int) -> None:
        self.limit = active  # 0 while concurrency does not explain the rejections
        self.next_start = self.next_probe = -inf  # under the limit, and above it
        self._active_at_rejection = active
        self._repeats = 0  # rejections in a row that found as many in flight as the one before
        self._drops = 0  # Each time that a limit is dropped, it takes one more repeat to bring it back.
        self._failing_since = self._rejected_at = now

    def started(self, start: Start, halfway: float, round_trip: float) -> None:
        if start.is_probe:
            self.limit += bool(self.limit)
            return
        # A probe close behind another start would test the rate, and not the limit.
        self.next_probe = max(self.next_probe, start.time + halfway)
        if self.next_start < self._rejected_at:  # The first under a new limit goes alone, in case the rate is spent.
            self.next_start = start.time + round_trip

    def rejected(self, now: float, start: Start, active: int, latency: float) -> None:
        self._repeats = self._repeats + 1 if active == self._active_at_rejection else 0
        if not start.is_probe:
            self._drops += bool(self.limit)
            self.limit = self._repeats = 0
        elif self.limit or self._repeats >= max(1, self._drops):
            self.limit = active
        # One that started before the last rejection came back was rejected for the same reason.
        if start.time >= self._rejected_at and (start.streak or not start.is_probe):
            self._failing_since = start.time
        self._rejected_at, self._active_at_rejection = now, active
        pause = max(BACK_OFF * (now - self._failing_since), 0.0 if start.streak else FIRST_PAUSE / 2)
        self.next_probe = start.time + min(pause, MINUTE) if self.limit and latency else -inf


class _Rate:
    """The guess at how often requests may start: `_burst` of them in any period of `_burst * gap`."""

    def __init__(self, now: float) -> None:
        self._created = now  # This stands in for a start while none has been accepted.
        self.gap = 0.0
        self._burst = 1
        self._starts: deque[float] = deque()  # those not rejected, up to a minute before the latest
        self.round_trip = 0.0
        self._resume_at = -inf
        # A stall is a run of rejections with no accepted start between them.
        self._stalled_at = -inf  # when the first came back
        self._failing_since = 0.0  # when it was sent
        self._held = 0.0  # how long it had been held back

    def next_probe(self, last_start: float) -> float:
        window = self._starts[-self._burst] + self._burst * self.gap if len(self._starts) >= self._burst else -inf
        return max(window, self._resume_at, last_start + self.round_trip)

    def started(self, start: Start, halfway: float, *, loosen: bool) -> None:
        while self._starts and self._starts[0] < self._starts[-1] - MINUTE:
            self._starts.popleft()
        self._starts.append(start.time)
        if start.is_probe:
            self._resume_at = -inf  # An eager request may pass before the pause is over.
            easing = EASING ** (start.streak + 1)
            self.round_trip *= easing
            self.gap *= easing if loosen else 1
        else:  # If this one passes, the rate was not the cause of the earlier rejections.
            self.gap = min(self.gap, halfway, FIRST_PAUSE)

    def rejected(self, now: float, start: Start, wait: float, *, crowded: bool, idle: bool) -> None:
        """With no others waiting (`crowded`), it learns no period. `idle` is whether none is in flight."""
        if start.time in self._starts:
            self._starts.remove(start.time)
        # A server that takes over a second to say no would otherwise slow every probe as much.
        self.round_trip = min(MARGIN * (now - start.time), 1.0)
        earlier = [time for time in self._starts if time <= start.time] or [self._created]  # Later ones may fail.
        if self._stalled_at <= earlier[-1]:
            # Time in which nothing was asked of the provider shows how little was wanted, not how much is allowed.
            self._stalled_at, self._held = now, max(0.0, min(start.time, start.due) - earlier[-1])
            self._failing_since = start.time
        in_vain = max(0.0, start.time - self._failing_since)
        burst = _last_burst(earlier, self._held + MARGIN * in_vain)
        span = earlier[-1] - earlier[-burst] + self._held + in_vain
        pause = max(in_vain + BACK_OFF * self._held, 0.0 if start.gap else FIRST_PAUSE)
        self.gap = start.gap
        if crowded and self._starts:  # A stall that follows no accepted start measures no rate.
            # A burst that was cut short is no reason to go faster.
            gap = max(MARGIN * span / burst, start.gap if burst <= self._burst else 0.0)
            # A long stall may be an outage, so the gap grows only in steps from the one that was really tried.
            self.gap, self._burst = min(gap, 2 * self._held + 1, (MINUTE + self.round_trip) / burst), burst
        if crowded or idle:
            pause = min(pause, _until_renewal(span, start.time - earlier[0]) + self.round_trip)
        self._resume_at = start.time + min(pause, wait if wait > 1 else MINUTE)


def _until_renewal(since_burst: float, since_oldest: float) -> float:
    """When an allowance for a second or a minute may next be renewed. One that is overdue is looked for again soon."""
    moments = (1 - since_burst, MINUTE - since_burst, MINUTE - since_oldest)
    return min((moment for moment in moments if moment > 0), default=max(FIRST_PAUSE, since_burst - MINUTE))


def _last_burst(starts: list[float], silence: float) -> int:
    """How many of the latest starts followed each other more closely than the `silence` after them."""
    gaps = (later - earlier for later, earlier in pairwise(reversed(starts)))
    return 1 + len(list(takewhile(lambda gap: gap <= silence, gaps)))


class Throttle:
    """Decides when the next request to one provider may start."""

    def __init__(self) -> None:
        self.active = 0
        self.waiting = 0
        self._concurrency: _Concurrency | None = None  # until the first rejection
        self._rate = _Rate(0.0)
        self._peak = 0  # the most that have been in flight
        self._streak = 0  # probes since the last rejection
        self._last_start = self._held_until = self._forget_at = -inf
        self._latency = 0.0  # of the latest answer
        self._last_wait = 0.0  # what the latest rejection cost its request

    @property
    def is_full(self) -> bool:
        """Whether one more request would go above a learned concurrency limit."""
        return 0 < self._limit <= self.active

    @property
    def is_opening(self) -> bool:
        """Whether a first large burst would still be held back."""
        return not self._concurrency and self._peak < OPENING + TRICKLE

    def delay(self, now: float, ceiling: int | None, *, eager: bool = False) -> float:
        """Seconds until a request may start, or infinity until another ends. `eager` sets aside what was guessed."""
        if self.active >= (ceiling or inf):
            return inf
        return max(now, self._held_until, now if eager else self._guessed_start()) - now

    def start(self, now: float) -> Start:
        if not self.active and now > self._forget_at:
            self._concurrency, self._rate, self._peak, self._last_wait = None, _Rate(now), 0, 0.0
        due = self._rate.next_probe(self._last_start)
        start = Start(now, self.active >= self._limit, due, self._rate.gap, self._streak)
        self._streak += start.is_probe
        halfway = self._latency / (self._limit or 1) / 2  # to the next free slot
        self._rate.started(start, halfway, loosen=not self._is_nearly_done())
        if self._concurrency:
            self._concurrency.started(start, halfway, self._rate.round_trip)
        self.active += 1
        self._peak, self._last_start = max(self._peak, self.active), now
        return start

    def end(self, now: float) -> None:
        """However it ended. If that says anything about limits, `served` or `rejected` follows."""
        self.active -= 1
        self._forget_at = max(self._forget_at, now + MEMORY)

    def served(self, now: float, start: Start) -> None:
        self._latency = now - start.time

    def rejected(self, now: float, start: Start, wait: float, *, crowded: bool) -> None:
        """`wait` is how long the request must hold off, or 0 if unknown. `crowded` is whether others are waiting."""
        self._forget_at, self._last_wait, self._streak = max(self._forget_at, now + wait + MEMORY), wait, 0
        self._concurrency = self._concurrency or _Concurrency(start.time, self.active)
        self._concurrency.rejected(now, start, self.active, self._latency)
        self._rate.rejected(now, start, wait, crowded=crowded, idle=not self.active)
        # Those in flight show what rate is taken. Without this, a concurrency limit that falls would teach a crawl.
        if self.active and self._latency:
            self._rate.gap = min(self._rate.gap, MARGIN * self._latency / self.active)
        # One second is the least that Retry-After can say, so it tells the others nothing.
        if not self.active and wait != 1 and wait <= SHORT_WAIT:
            self._held_until = max(self._held_until, now + wait)

    @property
    def _limit(self) -> int:
        return self._concurrency.limit if self._concurrency else 0

    def _guessed_start(self) -> float:
        if not self._concurrency:
            trickling = self.is_opening and self.active >= max(OPENING, self._peak)
            return self._last_start + TRICKLE_GAP if trickling else -inf
        if self.active < self._limit:
            return self._concurrency.next_start
        start = max(self._rate.next_probe(self._last_start), self._concurrency.next_probe)
        if self._limit and self._is_nearly_done():  # It is too late to gain from a probe, unless the queue is stuck.
            return max(start, self._last_start + self._last_wait)
        return start

    def _is_nearly_done(self) -> bool:
        """Whether those now waiting will start so soon, with nothing loosened, that a rejection is not worth it."""
        if self._limit:
            return 0 < self.waiting * self._latency / self._limit < self._last_wait / 2
        return self.waiting * self._rate.gap < LAST_STRETCH * self._last_wait


class Limiter:
    """One provider's queue.

    Only the first in line watches the clock. It takes its slot itself, so no slot is lost if it is cancelled.
    """

    def __init__(self) -> None:
        self.throttle = Throttle()
        # Each waiting request has the event that wakes it. The queues are in the order in which they are served.
        self._queues: dict[Priority, OrderedDict[object, anyio.Event]] = {
            priority: OrderedDict() for priority in get_args(Priority)
        }

    async def wait(
        self, priority: Priority, ceiling: int | None, not_before: float, wanted: Callable[[], bool]
    ) -> bool:
        """True when the request may start, and False once it is no longer wanted. `occupy` must follow at once."""
        self.throttle.waiting += 1
        try:
            if not_before > anyio.current_time():
                await anyio.sleep_until(not_before)
            if not self._head() and not self._delay(priority, ceiling):
                return wanted()
            return await self._queue(priority, ceiling, wanted)
        finally:
            self.throttle.waiting -= 1

    def occupy(self) -> Start:
        was_opening = self.throttle.is_opening
        start = self.throttle.start(anyio.current_time())
        if was_opening and not self.throttle.is_opening:
            self.wake_all()  # This is quicker than each waking the next.
        return start

    def release(self) -> None:
        self.throttle.end(anyio.current_time())
        self._wake_next()

    def wake_all(self) -> None:
        """Have everybody ask again whether their request is still wanted."""
        for queue in self._queues.values():
            for woken in queue.values():
                woken.set()

    async def _queue(self, priority: Priority, ceiling: int | None, wanted: Callable[[], bool]) -> bool:
        queue, waiter = self._queues[priority], object()
        try:
            while True:
                woken = queue[waiter] = anyio.Event()
                if not wanted():
                    return False
                if not (delay := self._delay(priority, ceiling) if self._head() is woken else inf):
                    return True
                with anyio.move_on_after(delay):
                    await woken.wait()
        finally:
            del queue[waiter]
            self._wake_next()

    def _wake_next(self) -> None:
        if head := self._head():
            head.set()

    def _head(self) -> anyio.Event | None:
        return next((next(iter(queue.values())) for queue in self._queues.values() if queue), None)

    def _delay(self, priority: Priority, ceiling: int | None) -> float:
        return self.throttle.delay(anyio.current_time(), ceiling, eager=priority == "eager")
