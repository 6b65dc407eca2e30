"""The ways in which providers limit requests. Each takes the time and the number of requests in flight, and gives
None to admit one more, or else the seconds until it would."""

from collections import deque
from heapq import heappop, heappush
from math import floor
from random import Random


def unlimited(now, active):
    return None


def at_once(limit):
    return lambda now, active: None if active < limit else 1.0


def sliding_window(count, period):
    admitted = deque(maxlen=count)

    def check(now, active):
        if len(admitted) == count and now - admitted[0] < period:
            return admitted[0] + period - now
        admitted.append(now)
        return None

    return check


def fixed_window(count, period):
    windows = {}

    def check(now, active):
        window = floor(now / period)
        windows[window] = windows.get(window, 0) + 1
        return None if windows[window] <= count else (window + 1) * period - now

    return check


def token_bucket(size, per_second):
    full_at = 0.0

    def check(now, active):
        nonlocal full_at
        if (wait := full_at - now - (size - 1) / per_second) > 0:
            return wait
        full_at = max(full_at, now) + 1 / per_second
        return None

    return check


def changing(before, moment, after):
    return lambda now, active: (before if now < moment else after)(now, active)


def naming_one_second(limit):
    """Whatever the real wait is, it says `Retry-After: 1`."""
    return lambda now, active: None if limit(now, active) is None else 1.0


def latencies(mean, jitter):
    """How long each admitted request takes. Every client meets the same series."""
    dice = Random(0)
    while True:
        yield mean * (1 + dice.uniform(-jitter, jitter))


def ideal_seconds(limit, requests, latency, parallel, jitter=0):
    """How soon a client that knew the limit would finish, to within a hundredth of the latency."""
    ends, tick, ticks = [], 0, latencies(100, jitter)
    while True:
        while ends and ends[0] <= tick:
            heappop(ends)
        while len(ends) < parallel and limit(tick * latency / 100, len(ends)) is None:
            heappush(ends, tick + int(next(ticks)))
            if not (requests := requests - 1):
                return max(ends) * latency / 100
        tick += 1
