"""The points of a run's timeline, counted in equal steps of time."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from fansup.journal.rows import TimelinePoint

SERIES = {"starts": "running", "done": "done", "529s": "retrying", "errors": "failed"}
"""The style of each series. The errors are failures, and refusals other than overload."""
_SERIES_OF = {"start": "starts", "done": "done", "overloaded": "529s"}
_CUT_OFF = ("interrupted", "cancelled")
_STEPS = [step * unit for unit in (1, 60, 3600) for step in (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45)]


class Chart(NamedTuple):
    start: float
    step: float
    counts: dict[str, list[int]]


class TimelineSeries:
    def __init__(self) -> None:
        self._times = {name: array("d") for name in SERIES}

    def replace_after(self, since: float, points: Iterable[TimelinePoint]) -> None:
        for times in self._times.values():
            del times[bisect_right(times, since) :]
        for point in sorted(points):
            if point.kind not in _CUT_OFF:
                self._times[_SERIES_OF.get(point.kind, "errors")].append(point.time)

    def chart(self, started_at: float, end: float | None, columns: int) -> Chart:
        """Count the whole run in at most `columns` steps. Without an `end`, stop at its last point."""
        known = [times for times in self._times.values() if times]
        if not known:
            return Chart(started_at, 1, {name: [] for name in SERIES})
        first, last = min(times[0] for times in known), max(times[-1] for times in known)
        # Earlier runs of the plan are left out, unless the current run has no points yet.
        start, end = (max(first, started_at), max(end or 0, last)) if last >= started_at else (first, last)
        least = (end - start) / max(1, columns)
        step = next((step for step in _STEPS if step > least), least + 1)
        edges = [start + step * number for number in range(int((end - start) / step) + 2)]
        places = {name: [bisect_left(times, edge) for edge in edges] for name, times in self._times.items()}
        return Chart(start, step, {name: [b - a for a, b in pairwise(at)] for name, at in places.items()})
