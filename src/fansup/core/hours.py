"""The hours of the day in which units may start. They follow the local wall clock, wherever that jumps."""

import math
import re
import time
from functools import lru_cache
from itertools import count
from typing import Self

from msgspec import Struct

_DAY = 24 * 60
_RANGE = re.compile(r"(\d\d?)(?::(\d\d))?\s*[-–]\s*(\d\d?)(?::(\d\d))?", re.ASCII)


class Hours(Struct, frozen=True):
    """Minutes since midnight. The hours include `start` and not `end`, and may pass midnight."""

    start: int
    end: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError with the remedy."""
        found = _RANGE.fullmatch(text.strip())
        numbers = [int(part or 0) for part in found.groups()] if found else []
        times = [
            60 * hour + minute
            for hour, minute in zip(numbers[::2], numbers[1::2], strict=True)
            if minute < 60
        ]
        if len(times) != 2 or max(times) > _DAY:
            raise ValueError('write two times on the 24-hour clock, such as "22:00-07:00"')
        if times[0] % _DAY == times[1] % _DAY:
            raise ValueError("it starts when it ends. To run at any hour, leave it out")
        return cls(times[0] % _DAY, times[1] % _DAY)

    def include(self, wall: float) -> bool:
        local = time.localtime(wall)
        return (60 * local.tm_hour + local.tm_min - self.start) % _DAY < (self.end - self.start) % _DAY

    def opens_at(self, wall: float) -> float | None:
        """When the hours next begin, or None during them."""
        return None if self.include(wall) else _next_change(self, int(wall // 60))

    def stretch(self, wall: float, work: float) -> float:
        """How long that many seconds of work take from now. A clock change on a later day is ignored."""
        begins = self.opens_at(wall) or wall
        rest, length = work - (_next_change(self, int(begins // 60)) - begins), (self.end - self.start) % _DAY
        return begins - wall + work + max(0, math.ceil(rest / 60 / length)) * 60 * (_DAY - length)


@lru_cache(maxsize=8)
def _next_change(hours: Hours, minute: int) -> float:
    """Trying each minute is the simplest way to be right where daylight saving skips or repeats an hour."""
    were_on = hours.include(60 * minute)
    return next(60 * later for later in count(minute) if hours.include(60 * later) != were_on)
