"""A unit that holds a slot."""

from dataclasses import dataclass, field

from fansup.core.model import Unit
from fansup.core.pools.breaker import Probes
from fansup.core.scheduler.queue import Lane


@dataclass(eq=False, slots=True)
class Slot:
    unit: Unit
    lane: Lane
    started: float
    heard: int
    """How many limits of its pool had closed when it started or was last answered."""
    asked_at: float
    """Its present request was made no earlier than this."""
    ended: float = 0
    preparing: bool = False
    adopted: bool = False
    """An earlier supervisor started it, so `started` says nothing of its age."""
    served: int = 0
    """How many of its requests were answered."""
    probed: list[Probes] = field(default_factory=list)
    """The holds that it was a probe of when it ended."""

    def is_probe_of(self, probes: Probes) -> bool:
        return self.unit.id in probes.out or probes in self.probed
