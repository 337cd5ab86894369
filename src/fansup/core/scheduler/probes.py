"""Probes: the single starts that are let through a breaker or an outage, to see if the provider is back."""

import math
from random import Random

from fansup.common.time import Now
from fansup.core.policy import Backoff

RESTLESS = 60.0
"""How long a probe must have been silent before the user can send another after it."""


class Probes:
    def __init__(self) -> None:
        self.due_at: float | None = None
        """When the next probe is due, on the wall clock. None means that only the user can ask for one."""
        self.requested = False
        """The user has asked for a probe, and it has been neither answered nor refused yet."""
        self.requested_at = -math.inf
        self.misses = 0
        """How many probes in a row have ended without showing that the provider is back."""
        self.out: set[str] = set()
        self._preparing: str | None = None
        self._due_by = math.inf
        self._sent = self._another_at = -math.inf

    def schedule(self, at: float | None, now: Now) -> None:
        """Set the next probe's time on both clocks, so that neither sleep nor a clock change delays it."""
        self.due_at = at
        self._due_by = math.inf if at is None else now.mono + at - now.wall

    def miss(self, backoff: Backoff, rng: Random, now: Now) -> None:
        """A probe has failed, so schedule the next one after a backoff."""
        self.schedule(now.wall + backoff.delay(self.misses, rng), now)
        self.misses += 1

    def request(self, now: Now) -> None:
        self.requested, self.requested_at = True, now.wall
        self.schedule(now.wall, now)
        self._another_at = min(self._another_at, self._sent + RESTLESS)

    def opens_at(self, now: Now) -> float:
        """When the next probe may start, on the monotonic clock."""
        if self.out:
            return math.inf if self._preparing in self.out else self._another_at
        if self.due_at is None:
            return math.inf
        return min(self._due_by, now.mono + self.due_at - now.wall)

    def prepare(self, unit: str) -> None:
        """Reserve the next probe for this unit while it is set up or put to the guard."""
        self.out.add(unit)
        self._preparing = unit

    def send(self, unit: str, patience: float, now: Now) -> None:
        """Send the unit as a probe. If it hears nothing within `patience`, another probe may follow."""
        self.out.add(unit)
        self._preparing = None
        self._sent, self._another_at = now.mono, now.mono + patience

    def refused(self) -> None:
        """A probe was refused. Other probes that are out began earlier, so their success proves nothing."""
        self.out.clear()
        self.requested = False
