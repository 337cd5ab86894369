"""The least gap between two starts."""

import math
from random import Random


class Stagger:
    """The gap counts from the last real start, so idle time is not made up for by a burst.

    The random jitter is stored, and not the deadline, so a new stagger also applies to the present wait.
    """

    def __init__(self) -> None:
        self._last = -math.inf
        self._draw = 0.0

    def opens_at(self, gap: float, jitter: float) -> float:
        return self._last + gap * (1 + jitter * self._draw)

    def restart(self, now: float, rng: Random) -> None:
        self._last, self._draw = now, rng.random()
