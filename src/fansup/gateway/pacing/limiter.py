"""Holding the requests for one account and model until they fit its rate limits."""

import asyncio
import bisect
import contextlib
from dataclasses import dataclass, field

from fansup.gateway.pacing.buckets import AnswerTokens, Buckets, Charge, Cost, Readings
from fansup.gateway.pacing.estimates import Estimates

_SOON = 1e-6


@dataclass(eq=False)
class Ask:
    """One request, over all its tries. Times are on the loop's clock."""

    conversation: str
    size: int
    is_first: bool
    arrived: float
    deadline: float
    prepaid: int = 0
    """The provider charges this many output tokens up front, however long the answer is."""
    cost: Cost = field(default_factory=Cost)
    rank: float = 0
    woken: asyncio.Event = field(default_factory=asyncio.Event)


class Limiter:
    def __init__(self) -> None:
        self._buckets, self._estimates = Buckets(), Estimates()
        self._queue: list[Ask] = []
        self._now = asyncio.get_running_loop().time
        self.overloads = 0
        """How many requests in a row the model could not serve."""

    @property
    def counts_tokens(self) -> bool:
        return self._buckets.count_tokens

    def expected_wait(self, ask: Ask) -> float:
        """Estimate the request's cost, and return how long it would wait at the end of the queue."""
        self._estimate(ask)
        head, *rest = *self._queue, ask
        behind = sum(self._buckets.time_for(one.cost) for one in rest)
        return self._buckets.wait(head.cost, self._now()) + behind

    def long_wait(self, ask: Ask) -> float:
        """Return the wait beyond which more agents would only cause cache misses and client timeouts."""
        return min(self._buckets.window / 2, (ask.deadline - ask.arrived) / 4)

    async def wait_for_room(self, ask: Ask) -> None:
        """Wait until the request fits. At its deadline it goes anyway, since the buckets are estimates."""
        # A new conversation is ranked as if it arrived later, so ongoing ones go first but cannot starve it.
        ask.rank = ask.arrived + ask.is_first * self.long_wait(ask)
        bisect.insort(self._queue, ask, key=lambda one: one.rank)
        try:
            while (wait := self._wait(ask)) > _SOON:
                ask.woken.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await ask.woken.wait()
        finally:
            self._queue.remove(ask)
            self._wake()

    def _wait(self, ask: Ask) -> float:
        left = ask.deadline - self._now()
        if ask is not self._queue[0]:
            return left
        self._estimate(ask)
        return min(left, self._buckets.wait(ask.cost, self._now()))

    def _estimate(self, ask: Ask) -> None:
        cost = self._estimates.cost(ask.conversation, ask.size, self._now())
        ask.cost = Cost(1, cost.input + ask.prepaid) if ask.prepaid else cost

    def sent(self, ask: Ask) -> Charge:
        """Charge a request's input as it is sent. Its output is charged once the answer has ended."""
        return self._buckets.charge(ask.cost._replace(output=0), self._now())

    def replied(self, charge: Charge, readings: Readings, *, served: bool, throttled: bool) -> None:
        cost = charge.cost
        if not served:
            self._buckets.correct(charge, Cost())
        self._buckets.read(charge, readings)
        if throttled:
            self._buckets.refused(cost, readings, charge.at, self._now())
        self._wake()

    def ended(self, ask: Ask, charge: Charge, tokens: AnswerTokens) -> None:
        self._estimates.learn(ask.conversation, ask.size, tokens, charge.at)
        self._buckets.correct(charge, Cost(1, tokens.input - tokens.cached + ask.prepaid))
        if not ask.prepaid:
            self._buckets.charge(Cost(output=tokens.output), self._now())
        self._wake()

    def _wake(self) -> None:
        if self._queue:
            self._queue[0].woken.set()
