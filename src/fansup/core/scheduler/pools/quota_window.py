"""How much of a quota window is left, so that the last of it goes to finishing units.

An agent that a limit cuts off comes back to a cold cache, and pays for its whole context again. Everything
here is counted in this run's answered requests, so others' use of the account only makes a window smaller.
"""

import math
from bisect import bisect_right, insort
from collections import Counter, deque
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from fansup.core.outcomes import ACCOUNT, Window
from fansup.core.trips import Trip

_REMEMBERED, _FEWEST = 200, 3
"""The bounds on how many done units say how long a unit is."""
_LEAST_RISE = 0.03
"""A gauge moves in steps of 1%, so a smaller rise does not tell what a window holds."""
_OUTLIVED = 1.05
"""A window that has served this many times what the last one held is of another size."""
_LENGTHS = {"five_hour": 5 * 3600.0, "seven_day": 7 * 86400.0}


class Room(NamedTuple):
    left: float
    whole: float
    resets_at: float | None
    length: float | None
    """How many seconds a window lasts."""
    name: str = ""


class _Reading(NamedTuple):
    used: float
    served: int


class Quota:
    def __init__(self) -> None:
        self._served = 0
        self._by_unit: Counter[str] = Counter()
        self._latest: deque[int] = deque()
        self._sizes: list[int] = []
        self._sums: list[int] = [0]
        """The requests of the latest done units in ascending order, and their running totals."""
        self._first: dict[str, _Reading] = {}
        self._last: dict[str, _Reading] = {}
        self._holds: dict[str, float] = {}
        """How many requests each gauge's whole window holds."""
        self._began: tuple[int, float] | None = None
        self._held: tuple[int, float | None] | None = None
        """The requests and the seconds of the last window that ended in a limit."""

    def served(self, unit: str, wall: float) -> None:
        self._began = self._began or (self._served, wall)
        self._served += 1
        self._by_unit[unit] += 1

    def done(self, unit: str) -> None:
        if size := self._by_unit.pop(unit, 0):
            self._latest.append(size)
            insort(self._sizes, size)
            if len(self._latest) > _REMEMBERED:
                self._sizes.remove(self._latest.popleft())
            self._sums = [0, *accumulate(self._sizes)]

    def read(self, window: Window) -> bool:
        """Returns whether the gauge has moved since it was last read."""
        name, reading = window.name, _Reading(window.used or 0, self._served)
        last = self._last.get(name)
        if last is None or reading.used < last.used - _LEAST_RISE:
            self._first[name] = self._last[name] = reading
        elif reading.used > last.used:
            first, self._last[name] = self._first[name], reading
            if reading.used - first.used >= _LEAST_RISE and reading.served > first.served:
                self._holds[name] = (reading.served - first.served) / (reading.used - first.used)
        return self._last[name] is reading

    def tripped(self, limit: Trip) -> None:
        if self._began and limit.scope == ACCOUNT:
            served, since = self._began
            self._held = self._served - served, limit.resets_at and limit.resets_at - since

    def reopened(self, wall: float) -> None:
        self._began = self._served, wall

    def room(self, windows: Iterable[Window], family: str) -> Room | None:
        """The window with the least left: by the gauge if there is one, else by what the last one held."""
        rooms = [
            Room(
                max(0, (1 - last.used) * holds - (self._served - last.served)),
                holds,
                window.resets_at,
                _LENGTHS.get(window.name) or (self._held and self._held[1]),
                window.name,
            )
            for window in windows
            if window.scope in (ACCOUNT, family)
            and (holds := self._holds.get(window.name))
            and (last := self._last[window.name])
        ]
        if rooms or not (self._held and self._began and self._held[0]):
            return min(rooms, key=lambda room: room.left, default=None)
        (held, length), (served, since) = self._held, self._began
        if self._served - served > _OUTLIVED * held:
            return None
        return Room(max(0, held - (self._served - served)), held, length and since + length, length)

    @property
    def usual_size(self) -> float | None:
        return self._sums[-1] / len(self._sizes) if len(self._sizes) >= _FEWEST else None

    def still_needed(self, unit: str) -> float:
        """How many more requests a running unit will make, going by the done ones that got as far."""
        so_far = self._by_unit[unit]
        shorter = bisect_right(self._sizes, so_far)
        if longer := len(self._sizes) - shorter:
            return (self._sums[-1] - self._sums[shorter]) / longer - so_far
        return math.ceil(so_far / 2)
