"""Letting one unit through a hold, to see whether the provider is back."""

import math
from random import Random

from fansup.core.clock import Now
from fansup.core.policy import Backoff

RESTLESS = 60.0
"""How long a probe must have been silent before the user can send another after it."""


class Probes:
    def __init__(self) -> None:
        self.due_at: float | None = None
        """On the wall clock. None when only the user can ask for a probe."""
        self.requested = False
        """The user asked, and no probe has brought an answer or a refusal yet."""
        self.misses = 0
        """Probes in a row that settled nothing."""
        self.out: set[str] = set()
        self._preparing: str | None = None
        self._due_by = math.inf
        self._sent = self._another_at = -math.inf

    def schedule(self, at: float | None, now: Now) -> None:
        """Due when either clock says so: sleep must not delay a probe, nor a wall clock that is set back."""
        self.due_at = at
        self._due_by = math.inf if at is None else now.mono + at - now.wall

    def miss(self, backoff: Backoff, rng: Random, now: Now) -> None:
        """A probe has settled nothing, so the next follows under backoff."""
        self.schedule(now.wall + backoff.delay(self.misses, rng), now)
        self.misses += 1

    def request(self, now: Now) -> None:
        self.requested = True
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
        """It has the next turn, and keeps it while it is set up or put to the guard."""
        self.out.add(unit)
        self._preparing = unit

    def send(self, unit: str, patience: float, now: Now) -> None:
        """If it is neither answered nor refused within `patience`, one more may follow."""
        self.out.add(unit)
        self._preparing = None
        self._sent, self._another_at = now.mono, now.mono + patience

    def refused(self) -> None:
        """The probes still out become ordinary agents, whose late success proves nothing."""
        self.out.clear()
        self.requested = False
