"""Deciding when a request may go upstream: after any throttle and stagger, and when its limits have room."""

import asyncio
import contextlib
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from fansup.core.stagger import Stagger
from fansup.gateway.listener import GatewayListener, Waiting
from fansup.gateway.pacing.limiter import Ask, Limiter

_ASK_EVERY = 0.25
_REMEMBERED = 50_000
_LONGEST_SPREAD = 2.0
"""Requests that waited for the same throttle leave over this many seconds, and not in one burst."""


@dataclass(frozen=True)
class Ticket:
    tag: str
    upstream: str
    deadline: float
    """After this monotonic time the client would time out before it got an answer."""


class _Queue:
    def __init__(self) -> None:
        self.stagger = Stagger()
        self.head = asyncio.Lock()


class Admission:
    def __init__(self, listener: GatewayListener, rng: Random) -> None:
        self._listener, self._rng = listener, rng
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._conversations: OrderedDict[int, None] = OrderedDict()
        self._waiting = 0

    def knows(self, conversation: object) -> bool:
        return hash(conversation) in self._conversations

    def remember(self, conversation: object) -> None:
        self._conversations[hash(conversation)] = None
        self._conversations.move_to_end(hash(conversation))
        if len(self._conversations) > _REMEMBERED:
            self._conversations.popitem(last=False)

    async def admit(self, ticket: Ticket, *, first: bool = False, after: float = 0.0) -> bool:
        """Wait for `after` seconds and then for the request's turn. False if the deadline comes first."""
        line = self._queues[ticket.upstream]
        waits = after or self._until_free(ticket) > 0
        if waits or (first and (line.head.locked() or self._take_turn(ticket) > 0)):
            with self._counted_as_waiting(ticket.tag):
                await asyncio.sleep(after)
                try:
                    async with asyncio.timeout(ticket.deadline - time.monotonic()):
                        await (self._queue(ticket) if first else self._outwait_throttle(ticket))
                except TimeoutError:
                    return False
        if first:
            self.started(ticket)
        return True

    async def wait_for_room(self, tag: str, limiter: Limiter, ask: Ask) -> None:
        if wait := limiter.expected_wait(ask):
            with self._counted_as_waiting(tag, crowded=wait > limiter.long_wait(ask)):
                await limiter.wait_for_room(ask)

    def started(self, ticket: Ticket) -> None:
        self._queues[ticket.upstream].stagger.restart(time.monotonic(), self._rng)

    async def _queue(self, ticket: Ticket) -> None:
        while True:
            # The request waits outside the queue, so that one throttled unit does not block the others.
            await self._sleep_while_throttled(ticket)
            async with self._queues[ticket.upstream].head:
                while self._until_free(ticket) <= 0:
                    if (wait := self._take_turn(ticket)) <= 0:
                        return
                    await asyncio.sleep(min(wait, _ASK_EVERY))

    async def _outwait_throttle(self, ticket: Ticket) -> None:
        while self._until_free(ticket) > 0:
            await self._sleep_while_throttled(ticket)
            gap, _ = self._listener.gap(ticket.tag)
            await asyncio.sleep(self._rng.uniform(0, min(gap * (self._waiting - 1), _LONGEST_SPREAD)))

    async def _sleep_while_throttled(self, ticket: Ticket) -> None:
        while (wait := self._until_free(ticket)) > 0:
            await asyncio.sleep(min(wait, _ASK_EVERY))

    def _until_free(self, ticket: Ticket) -> float:
        return self._listener.throttled_until(ticket.tag) - time.monotonic()

    def _take_turn(self, ticket: Ticket) -> float:
        """Returns how long to wait before asking again, or 0 if the request must now go."""
        opens_at = self._queues[ticket.upstream].stagger.opens_at(*self._listener.gap(ticket.tag))
        return max(0, opens_at - time.monotonic()) or self._listener.take_turn(ticket.tag)

    @contextlib.contextmanager
    def _counted_as_waiting(self, tag: str, crowded: bool = False) -> Iterator[None]:
        self._listener.report(tag, Waiting(True, crowded))
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
            self._listener.report(tag, Waiting(False, crowded))
