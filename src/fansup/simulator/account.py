"""A model of one account at a provider: which requests it takes, and why it refuses the others.

It has no clock and no lock. Times are seconds on any clock that the caller keeps to, so the same model
stands behind the HTTP provider and inside simulations on a virtual clock.
"""

import math
import random
from collections import Counter, deque
from dataclasses import dataclass
from typing import Literal

from fansup.simulator.replies import RateLimit

RefusalKind = Literal["overloaded", "throttled", "quota"]

# This allows for rounding. Without it, a caller that returns at the stated time could find 0.999… of a token.
_ROUNDING = 1e-6
# These weights are assumptions. An answer is 300 tokens, at five times the price of input.
_CACHE_WRITE, _CACHE_READ, _ANSWER = 1.25, 0.1, 5 * 300


@dataclass(frozen=True)
class Refusal:
    kind: RefusalKind
    resets_at: float | None = None
    """When the request would fit into its bucket, or the quota resets, if the provider states that."""


class _Bucket:
    """A token bucket, which starts full."""

    def __init__(self, capacity: float, per_second: float) -> None:
        self._capacity, self._per_second = capacity, per_second
        self._level, self._at = capacity, -math.inf

    def wait_for(self, amount: float, now: float) -> float:
        """Return the seconds until the bucket holds `amount`. A full bucket takes a request of any size."""
        self._level = min(self._capacity, self._level + (now - self._at) * self._per_second)
        self._at = now
        missing = min(amount, self._capacity) - self._level
        return missing / self._per_second if missing > _ROUNDING else 0

    def take(self, amount: float) -> None:
        self._level -= amount

    def scale(self, factor: float, now: float) -> None:
        self.wait_for(0, now)
        self._capacity, self._per_second = self._capacity * factor, self._per_second * factor

    def reading(self, name: str, step: int, now: float, speed: float) -> RateLimit:
        """Requests are rounded down, and tokens to the nearest `step`."""
        full_in = self.wait_for(self._capacity, now) / speed
        left = round(self._level / step) * step if step > 1 else math.floor(self._level + _ROUNDING)
        return RateLimit(name, self._capacity, min(max(0, left), self._capacity), full_in)


class Account:
    """Every limit is off unless it is given.

    burst: at most `n` conversations start in any `seconds`. With `refusals_count`, refused starts use up
        room too. The later requests of a conversation are free of this limit.
    ceiling: at most this many requests in flight.
    bucket: a token bucket of requests, as its capacity and its refill for each second.
    input_tokens: the same for input tokens. Those that are read from the prompt cache are free.
    cache_lifetime: how long a conversation stays in the prompt cache after its last request.
    overload_rate: the share of requests that are refused at random.
    spells: that share is `rate` in the last `seconds` of every `period`, counted from the first request.
    quota: spent after `requests` accepted requests, and whole again `seconds` after that.
    window: a quota of `tokens`, counted as in `billed`, for `seconds` from a window's first request.
    outage: everything is refused from `start` until `end`, in seconds after the first request.
    change: `seconds` after the first request, the burst, ceiling and buckets allow `factor` times as much.
    status: how the burst, ceiling and buckets refuse. By default a bucket answers 429, and the others 529.
    retry_after: whether a bucket's 429 says when the request would fit.
    """

    def __init__(
        self,
        *,
        burst: tuple[int, float] | None = None,
        refusals_count: bool = True,
        ceiling: int | None = None,
        bucket: tuple[float, float] | None = None,
        input_tokens: tuple[float, float] | None = None,
        cache_lifetime: float = 300.0,
        overload_rate: float = 0.0,
        spells: tuple[float, float, float] | None = None,
        quota: tuple[int, float] | None = None,
        window: tuple[float, float] | None = None,
        outage: tuple[float, float] | None = None,
        change: tuple[float, float] | None = None,
        status: Literal[429, 529] | None = None,
        retry_after: bool = True,
        seed: int = 0,
    ) -> None:
        self.burst = burst
        self.refusals_count = refusals_count
        self.ceiling = ceiling
        self.cache_lifetime = cache_lifetime
        self.overload_rate = overload_rate
        self.spells = spells
        self.quota = quota
        self.window = window
        self.outage = outage
        self.change = change
        self.status = status
        self.retry_after = retry_after
        self.accepted = 0
        self.billed = 0.0
        """The accepted requests' tokens, each weighted by its price relative to plain input."""
        self.refused: Counter[RefusalKind] = Counter()
        self.in_flight = 0
        self._requests = bucket and _Bucket(*bucket)
        self._input_tokens = input_tokens and _Bucket(*input_tokens)
        self._cache: dict[str, tuple[int, float]] = {}
        """For each conversation, the size of its last accepted request, and when that came."""
        self._rng = random.Random(seed)
        self._first_at: float | None = None
        self._starts: deque[float] = deque(maxlen=burst[0] if burst else 0)
        self._spent = 0.0
        self._resets_at: float | None = None

    def admit(self, now: float, conversation: str | None = None, tokens: int = 0) -> Refusal | None:
        """Decide on a request with `tokens` of input. After None, call `release` when the request ends.

        A request without a `conversation` is one of its own.
        """
        if self._first_at is None:
            self._first_at = now
        if self._has_reset(now):
            self._spent, self._resets_at = 0, None
        if self.change and now - self._first_at >= self.change[0]:
            self._scale(self.change[1], now)
            self.change = None
        is_start = conversation not in self._cache
        uncached = max(0, tokens - self.cached(now, conversation))
        refusal = self._refusal(now, now - self._first_at, is_start, uncached)
        if is_start and (refusal is None or self.refusals_count):
            self._starts.append(now)
        if refusal:
            self.refused[refusal.kind] += 1
            return refusal
        self.accepted += 1
        self.in_flight += 1
        for bucket, amount in self._buckets(uncached):
            bucket.take(amount)
        if conversation is not None:
            self._cache[conversation] = tokens, now
        self.billed += (bill := _CACHE_WRITE * uncached + _CACHE_READ * (tokens - uncached) + _ANSWER)
        self._spent += bill if self.window else 1
        if self.window:
            self._resets_at = self._resets_at or now + self.window[1]
        if self.quota and self._spent == self.quota[0]:
            self._resets_at = now + self.quota[1]
        return None

    def release(self) -> None:
        if not self.in_flight:
            raise ValueError("no request is in flight")
        self.in_flight -= 1

    def rate_limits(self, now: float, speed: float = 1.0) -> list[RateLimit]:
        """What a reply's headers say of the buckets, on a clock that runs `speed` times slower."""
        buckets = ("requests", 1, self._requests), ("input-tokens", 1000, self._input_tokens)
        return [bucket.reading(name, step, now, speed) for name, step, bucket in buckets if bucket]

    def cached(self, now: float, conversation: str | None) -> int:
        """How many tokens of a conversation are in the prompt cache."""
        tokens, at = self._cache.get(conversation or "", (0, now))
        return tokens if now - at < self.cache_lifetime else 0

    def used(self, now: float) -> float:
        """The share of the quota that is spent, from 0 to 1."""
        quota = self.window or self.quota
        return 0.0 if quota is None or self._has_reset(now) else min(1, self._spent / quota[0])

    def resets_at(self, now: float) -> float | None:
        """When the quota resets; while some is left, when it would if the rest were spent now."""
        if (quota := self.window or self.quota) is None:
            return None
        if self._resets_at is None or self._has_reset(now):
            return now + quota[1]
        return self._resets_at

    def _has_reset(self, now: float) -> bool:
        return self._resets_at is not None and now >= self._resets_at

    def _scale(self, factor: float, now: float) -> None:
        self.burst = self.burst and (self.burst[0], self.burst[1] / factor)
        self.ceiling = self.ceiling and max(1, round(self.ceiling * factor))
        for bucket, _ in self._buckets(0):
            bucket.scale(factor, now)

    def _buckets(self, uncached: int) -> list[tuple[_Bucket, int]]:
        """Each bucket, and what a request takes from it."""
        charges = (self._requests, 1), (self._input_tokens, uncached)
        return [(bucket, amount) for bucket, amount in charges if bucket]

    def _refusal(self, now: float, elapsed: float, is_start: bool, uncached: int) -> Refusal | None:
        if self.outage and self.outage[0] <= elapsed < self.outage[1]:
            return Refusal("overloaded")
        if self._resets_at is not None and (not self.window or self._spent >= self.window[0]):
            return Refusal("quota", self._resets_at)
        if wait := max(
            (bucket.wait_for(amount, now) for bucket, amount in self._buckets(uncached)), default=0
        ):
            if self.status == 529:
                return Refusal("overloaded")
            return Refusal("throttled", now + wait if self.retry_after else None)
        too_many = Refusal("throttled" if self.status == 429 else "overloaded")
        burst = self.burst if is_start else None
        if burst and len(self._starts) == burst[0] and now - self._starts[0] < burst[1]:
            return too_many
        if self.ceiling is not None and self.in_flight >= self.ceiling:
            return too_many
        rate = self.overload_rate
        if self.spells and elapsed % self.spells[2] >= self.spells[2] - self.spells[1]:
            rate = self.spells[0]
        return Refusal("overloaded") if rate and self._rng.random() < rate else None
