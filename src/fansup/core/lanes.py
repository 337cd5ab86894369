"""Queues of waiting units.

Whatever can hold a unit back is a fact about its phase, its pool or its model family. Units that share
all three share a lane, so the gate looks at the head of each lane and never at the units behind it.
"""

from collections import OrderedDict
from collections.abc import Iterator
from enum import IntEnum

from fansup.core.phases import Phase
from fansup.core.records import Unit


class Tier(IntEnum):
    """The order in which units start."""

    CLEARED = 0
    BEGUN = 1
    TRIED = 2
    FRESH = 3
    STREAKED = 4

    @classmethod
    def of(cls, unit: Unit) -> "Tier":
        if unit.streaked:
            return cls.STREAKED
        return cls.BEGUN if unit.began else cls.TRIED if unit.attempts else cls.FRESH


class Lane:
    def __init__(self, phase: Phase, pool: str, family: str) -> None:
        self.phase, self.pool, self.family = phase, pool, family
        self.waiting: dict[str, Unit] = {}
        """Every unit that would start if it could: ready, in backoff, in doubt or being prepared."""
        self.backoffs: dict[str, float] = {}
        self._ready: dict[Tier, OrderedDict[str, Unit]] = {tier: OrderedDict() for tier in Tier}

    def ready(self, unit: Unit, tier: Tier) -> None:
        self._ready[tier][unit.id] = unit

    def unready(self, unit: Unit) -> None:
        self.backoffs.pop(unit.id, None)
        for queue in self._ready.values():
            queue.pop(unit.id, None)

    def heads(self) -> Iterator[tuple[Tier, Unit]]:
        for tier, queue in self._ready.items():
            if queue:
                yield tier, next(iter(queue.values()))

    def has_ready(self) -> bool:
        return any(self._ready.values())

    def forget_clearances(self) -> None:
        """A guard's yes is about the moment it was asked, so it does not outlast a hold."""
        cleared = self._ready[Tier.CLEARED]
        while cleared:
            _, unit = cleared.popitem()
            self.ready(unit, Tier.of(unit))

    def keep_ready(self, ids: set[str]) -> None:
        for tier, queue in self._ready.items():
            self._ready[tier] = OrderedDict((id, unit) for id, unit in queue.items() if id in ids)
