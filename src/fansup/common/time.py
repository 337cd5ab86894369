"""Time as a value, and durations as people write them."""

import math
import re
import time
from typing import NamedTuple

FILE_TIME_SLACK = 0.05
"""A file's time may lag behind the clock by this many seconds."""


class Now(NamedTuple):
    """One reading of both clocks.

    Gaps and timeouts use `mono`, which stands still while the machine sleeps. Reset times use `wall`.
    """

    mono: float
    wall: float


def now() -> Now:
    """Read the clocks. The core never calls this: it is handed the time."""
    return Now(time.monotonic(), time.time())


_SECONDS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER})\s*(ms|[dhms])\s*")
_LONGEST = 10 * 365 * 86400


def parse_duration(value: object) -> float:
    """Seconds, from a number or from text such as `200ms` or `1h30m`. Raises ValueError with the remedy."""
    text = str(value).strip().lower()
    if text.startswith("-"):
        raise ValueError("a duration cannot be negative")
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = float(min(value, _LONGEST + 1))
    elif re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif text and not _PART.sub("", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    else:
        seconds = math.nan
    if not seconds <= _LONGEST:
        raise ValueError('write a number of seconds, or a duration such as "200ms", "1.5s" or "1h30m"')
    return seconds


def format_duration(seconds: float) -> str:
    """A duration in its two largest units, in a form that `parse_duration` reads."""
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.3g}ms"
    if seconds < 9.995:
        return f"{max(seconds, 0):.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def countdown(seconds: float) -> str:
    """Format a duration like `format_duration`, but rounded up to whole seconds."""
    return format_duration(math.ceil(max(seconds, 0)))
