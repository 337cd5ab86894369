"""A copy of the provider's token buckets for one account and model, kept from the headers of its replies.

A reading is old when it arrives. So a bucket's level is the reading, as of when its request was sent, with
every later charge replayed on top. What other clients have used is in the reading.

Nothing here reads a clock. Times are in seconds, on any clock that the caller keeps to.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

MINUTE = 60.0
_ABOUT_A_MINUTE = 20, 180
"""Rounding and clock skew blur a bucket's refill time, so any time in this range counts as a minute."""
_LONGEST_WINDOW = 2 * 86400
_LEAST_RESERVE, _RESERVE_STEP, _MOST_RESERVE = 0.02, 0.08, 0.5
"""The share of a bucket that is left for errors and for other clients. Each refusal adds a step."""
_MEMORY = 10
"""The reserve that a refusal adds decays over this many refill times of the bucket."""
_MOST_CHARGES = 4096


class AnswerTokens(NamedTuple):
    input: float
    cached: float
    """The part of the input that no limit counts."""
    output: float


class Resource(Enum):
    """A rate limit counts one of these."""

    REQUESTS = auto()
    INPUT = auto()
    OUTPUT = auto()
    TOKENS = auto()


class Cost(NamedTuple):
    requests: float = 0
    input: float = 0
    output: float = 0

    def of(self, kind: Resource) -> float:
        if kind is Resource.TOKENS:
            return self.input + self.output
        return (
            self.requests
            if kind is Resource.REQUESTS
            else self.input
            if kind is Resource.INPUT
            else self.output
        )


class Reading(NamedTuple):
    kind: Resource
    limit: float | None
    remaining: float | None
    full_in: float | None


Readings = Mapping[str, Reading]


@dataclass(eq=False)
class Charge:
    number: int
    at: float
    cost: Cost


class _Bucket:
    def __init__(self, kind: Resource) -> None:
        self.kind = kind
        self.limit = self.level = self.at = 0.0
        self.read_from = -1
        """The number of the charge whose reply gave the reading."""
        self._stated_window, self._has_run_out = MINUTE, False
        self._reserve, self._refused_at = 0.0, -math.inf
        self._spaced_until = self._next_at = -math.inf

    @property
    def window(self) -> float:
        """This is the refill time. A stated time of over a minute is used once the bucket has run out."""
        return self._stated_window if self._has_run_out else min(self._stated_window, MINUTE)

    @property
    def rate(self) -> float:
        return self.limit / self.window

    def read(self, limit: float, remaining: float, full_in: float | None, charge: Charge) -> None:
        self.limit, self.level, self.at, self.read_from = limit, remaining, charge.at, charge.number
        if full_in and full_in > 0 and remaining <= limit / 2:
            window = full_in * limit / (limit - remaining)
            is_telling = window < _ABOUT_A_MINUTE[0] or _ABOUT_A_MINUTE[1] < window < _LONGEST_WINDOW
            self._stated_window = window if is_telling else MINUTE

    def take(self, charge: Charge) -> None:
        amount = min(charge.cost.of(self.kind), self.limit)
        self.level, self.at = self._level(charge.at) - amount, charge.at
        if amount:
            self._next_at = charge.at + amount / self.rate

    def refused(self, sent_at: float, now: float, has_run_out: bool) -> None:
        self._has_run_out |= has_run_out
        if sent_at > self._refused_at:  # Requests that were in flight together raise the reserve once.
            self._reserve = min(self._learnt_reserve(now) + _RESERVE_STEP, _MOST_RESERVE)
            self._refused_at = now
        if not has_run_out and self.window <= MINUTE:
            self._spaced_until = now + _MEMORY * self.window

    def wait(self, amount: float, now: float) -> float:
        share = _LEAST_RESERVE + self._learnt_reserve(now)
        # A reserve that only a full bucket could spare would waste what flows in meanwhile. It is rounded
        # down, or the smallest limits would lose their last request to it.
        reserve = math.floor(min(share * self.rate * min(self.window, MINUTE), (self.limit - amount) / 2))
        wait = (amount + reserve - self._level(now)) / self.rate
        return max(wait, self._next_at - now) if now < self._spaced_until else wait

    def _level(self, now: float) -> float:
        return min(self.limit, self.level + (now - self.at) * self.rate)

    def _learnt_reserve(self, now: float) -> float:
        return self._reserve * math.exp((self._refused_at - now) / (_MEMORY * self.window))


class Buckets:
    def __init__(self) -> None:
        self._buckets: dict[str, _Bucket] = {}
        self._charges: deque[Charge] = deque(maxlen=_MOST_CHARGES)
        self._count = 0

    @property
    def count_tokens(self) -> bool:
        return any(bucket.kind is not Resource.REQUESTS for bucket in self._buckets.values())

    @property
    def window(self) -> float:
        return min((bucket.window for bucket in self._buckets.values()), default=MINUTE)

    def wait(self, cost: Cost, now: float) -> float:
        """Return the seconds until a request fits. A bucket that is smaller than the cost is ignored."""
        amounts = ((bucket, cost.of(bucket.kind)) for bucket in self._buckets.values())
        return max([0, *(bucket.wait(amount, now) for bucket, amount in amounts if amount <= bucket.limit)])

    def time_for(self, cost: Cost) -> float:
        """Return the seconds that the slowest bucket needs to refill by this cost."""
        buckets = self._buckets.values()
        return max((min(cost.of(one.kind), one.limit) / one.rate for one in buckets), default=0)

    def charge(self, cost: Cost, now: float) -> Charge:
        self._count += 1
        self._charges.append(charge := Charge(self._count, now, cost))
        for bucket in self._buckets.values():
            bucket.take(charge)
        return charge

    def correct(self, charge: Charge, cost: Cost) -> None:
        """Replace a charge's estimated cost, except in a bucket whose reading already includes the charge."""
        for bucket in self._buckets.values():
            if bucket.read_from < charge.number:
                was, now = (min(one.of(bucket.kind), bucket.limit) for one in (charge.cost, cost))
                bucket.level += was - now
        charge.cost = cost

    def read(self, charge: Charge, readings: Readings) -> None:
        for name, (kind, limit, remaining, full_in) in readings.items():
            if not limit or limit < 1 or remaining is None or remaining > limit or remaining == full_in == 0:
                self._buckets.pop(name, None)
                continue
            bucket = self._buckets.setdefault(name, _Bucket(kind))
            if bucket.read_from < charge.number:
                bucket.read(limit, remaining, full_in, charge)
                for back in range(min(self._count - charge.number, len(self._charges)), 0, -1):
                    bucket.take(self._charges[-back])

    def refused(self, cost: Cost, readings: Readings, sent_at: float, now: float) -> None:
        """Learn from a 429, after `read`.

        If the readings say that the request did fit, the provider enforces its limit over a shorter time
        than it says, and requests are then spread evenly.
        """
        known = {name: one for name, one in self._buckets.items() if name in readings}
        short = [
            bucket
            for name, bucket in known.items()
            if (readings[name].remaining or 0) < cost.of(bucket.kind) + _LEAST_RESERVE * bucket.limit
        ]
        for bucket in short or known.values():
            bucket.refused(sent_at, now, has_run_out=bool(short))
