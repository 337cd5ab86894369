"""Reading the end of a wait from a message.

- A zone in the message wins. With none, the machine's applies.
- A clock time with no date is its next occurrence, but one that has just passed stays in the past.
- A window cannot reset further away than its length. If it would, the time is in the past.
- A time that occurs twice is the later one.
- A date or a zone that cannot be read gives no time at all, never the bare clock time beside it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from fansup.classify.foreign_waits import in_english
from fansup.classify.time_zones import read_zone

_HOUR = 3600
_DAY = 24 * _HOUR
_JUST_PASSED = 300
_DATE_JUST_PASSED = 30 * _DAY
_FURTHEST = 800 * _DAY
_LONGEST_PHRASE = 120


@dataclass(frozen=True, slots=True)
class Reset:
    at: float
    relative: bool = False
    """The reset was stated as a length of time, such as "in 20 minutes"."""


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_VALUE = r"""\\?["']?\]? ?[:=] ?\[?\\?["']?"""
_FILLER = (
    r"(?:[ :~≈(]{1,3}(?:(?:at|on|in|after|for|by|about|around|approx(?:imately|\.)?|roughly|least|another"
    r"|again|time|date|is|will|be|the|your|this|request|of|ends?|expires?|automatically|fully)\b)?){1,8}"
)
# These phrases introduce a reset time. The most exact ones come first.
_CUES = (
    _compile(r"limit reached\|"),
    _compile(rf"(?:reset(?:s?[_-]?(?:at|time(?:stamp)?|date))|(?:limit|unified)[_-]?reset){_VALUE}"),
    _compile(
        r"\b(?:(?<!connection )(?<!stream )reset(?:s|ting)?|(?:try|trying) (?:\w+ ){0,2}again|retry"
        r"|wait(?:ing)?|available|regain access|until|till|renew(?:s|ed|al)?|refresh(?:es|ed)?"
        r"|refill(?:s|ed)?|replenish(?:es|ed)?|restored|resume[sd]?|returns|back|lift(?:s|ed)|unlocks?"
        rf"|cool ?down|again|(?:window|period|cycle) (?:starts|begins|opens|ends))\b{_FILLER}"
    ),
    _compile("将[在于] ?"),
)
_WAIT_FIELD = _compile(
    r"(?:retry[_ -]?(?:after|delay|in)|resets?[_-]?(?:in|after|delay|(?=sec)))"
    rf"[_-]?(?:(?P<ms>ms|millis)|s|secs?|seconds)?{_VALUE}"
)

_WINDOWS = {
    r"per[ -]min": 60,
    r"hourly|per[ -]hour": _HOUR,
    r"session limit|five[ _-]hour": 5 * _HOUR,
    r"daily|per[ -]day": _DAY,
    r"week|\b(?:7|seven)[ _-]day": 7 * _DAY,
    r"month": 31 * _DAY,
}
_HOURS_LONG = _compile(r"(?:\b|(?<=[^\x00-\x7f]))(\d\d?)[ -]?(?:hour\b|h (?:limit|window|quota|usage)|小时)")

_NUMBER = r"\d{1,9}(?:\.\d{1,12})?"
_UNITS = {
    r"ms|msecs?|milliseconds?": 0.001,
    r"s|secs?|seconds?": 1,
    r"m|mins?|minutes?": 60,
    r"h|hrs?|hours?": _HOUR,
    r"d|days?": _DAY,
    r"w|weeks?": 7 * _DAY,
}
# "In a minute" is a figure of speech. "In an hour" is a time.
_AMOUNT = _compile(
    rf"(?:,? and |,? |P?T?)(?:(?P<number>{_NUMBER}) ?|an? (?=hour|day|week)|one )"
    rf"(?P<unit>{'|'.join(_UNITS)})(?![a-z])(?:\(s\))?"
)
_STOPWATCH = re.compile(r"(\d{1,3}):(\d\d):(\d\d)\b")
_EPOCH = re.compile(r"(\d{13}|\d{10}(?:\.\d+)?)(?!\d)")
_BARE_NUMBER = re.compile(rf"{_NUMBER}(?![\w:/-]|\.\d| [A-Za-z]{{3}} \d)")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_ORDINAL = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b(?!:)"
_YEAR = r"(?:,?[ -](?P<year>\d{4})\b)?"
_WEEKDAY = r"(?P<weekday>(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?)\b\.?"
_TIME_WORD = _compile("|".join((_MONTH, _WEEKDAY, *_UNITS, "tomorrow|midnight|noon|after")))
_SECONDS = r"(?::(?P<second>\d\d)(?:\.\d+)?)?"
# These patterns match the parts of a date and time, which may come in any order.
_PARTS = tuple(
    _compile(part)
    for part in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)(?:T(?=\d))?",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})\b",
        r"(?P<month>\d\d?)(?P<slash>/)(?P<day>\d\d?)(?:/(?P<year>\d{4}|\d\d))?\b",
        r"(?P<month>\d\d)-(?P<day>\d\d)(?= \d\d?:)",
        rf"{_MONTH} {_ORDINAL}{_YEAR}",
        rf"{_ORDINAL}(?: of |\.? |-){_MONTH}{_YEAR}",
        _WEEKDAY,
        r"(?P<named_day>today|tomorrow)\b",
        rf"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d){_SECONDS})? ?(?P<half>[ap])\.?m\b\.?",
        rf"(?P<hour>\d\d?):(?P<minute>\d\d){_SECONDS}(?!\d)",
        r"(?P<named_hour>midnight|noon)\b",
        r"(?P<year>20\d\d)\b",
    )
)
_GAP = _compile(r"(?:[ ,(\[@·]|- |\b(?:at|on|the|next|tonight)\b){0,8}")
_UNREAD_DATE = _compile(r"\)? ?on (?:the )?\d")

# Some providers print their own zone without naming it.
_UNSTATED_ZONES = (
    (
        _compile(r"\bz\.ai|\bglm-|[\[\"']13\d\d[\]\"']|reached for \d+ hour|weekly/monthly limit|限额"),
        timezone(timedelta(hours=8)),
    ),
    (re.compile(r"\bspend limit reached\b.{0,40}\d{4}-\d\d-\d\d"), UTC),
)


def find_reset(text: str, now: float, zone: tzinfo | None = None, context: str = "") -> Reset | None:
    """When a message says that its limit ends. `context` is more text that may name the limit's window."""
    text = in_english(" ".join(text.replace("\\n", " ").split()))
    window = _window(f"{text} {context}")
    zone = next((implied for sign, implied in _UNSTATED_ZONES if sign.search(text)), zone)
    for cue in _CUES:
        for found in cue.finditer(text):
            phrase = text[found.end() : found.end() + _LONGEST_PHRASE]
            if found[0].endswith(" in ") and (watch := _STOPWATCH.match(phrase)):
                return Reset(now + int(watch[1]) * 3600 + int(watch[2]) * 60 + int(watch[3]), relative=True)
            if reset := _read(phrase, now, zone, window):
                return reset
    for found in _WAIT_FIELD.finditer(text):
        phrase = text[found.end() : found.end() + _LONGEST_PHRASE]
        if reset := _read(phrase, now, zone, window) or _bare_wait(phrase, now, 0.001 if found["ms"] else 1):
            return reset
    return None


def read_reset(value: str, now: float, zone: tzinfo | None = None, context: str = "") -> Reset | None:
    """Read a value that is known to be a reset, such as a Retry-After header. A bare number is seconds."""
    phrase = " ".join(value.split())[:_LONGEST_PHRASE]
    return find_reset(f"resets {phrase}", now, zone, context) or _bare_wait(phrase, now, 1)


def from_epoch(stamp: float | None, now: float) -> float | None:
    """Epoch seconds from seconds or milliseconds. None for a time that no limit could have."""
    if stamp is None:
        return None
    return next((at for at in (stamp, stamp / 1000) if abs(at - now) < _FURTHEST), None)


def is_time_word(word: str) -> bool:
    return bool(_TIME_WORD.fullmatch(word))


def _bare_wait(phrase: str, now: float, unit: float) -> Reset | None:
    found = _BARE_NUMBER.match(phrase)
    if found and (wait := float(found[0]) * unit) < _FURTHEST:
        return Reset(now + wait, relative=True)
    return None


def _window(text: str) -> float | None:
    """The length of the longest window that the text names."""
    lengths = [length for name, length in _WINDOWS.items() if re.search(name, text, re.IGNORECASE)]
    return max([*lengths, *(int(hours) * _HOUR for hours in _HOURS_LONG.findall(text))], default=None)


def _read(phrase: str, now: float, zone: tzinfo | None, window: float | None) -> Reset | None:
    if (wait := _duration(phrase)) is not None:
        return Reset(now + wait, relative=True) if wait < _FURTHEST else None
    if found := _EPOCH.match(phrase):
        at = from_epoch(float(found[1]), now)
    else:
        try:
            at = _moment(phrase, now, zone, window)
        except (ValueError, OverflowError, OSError):
            return None
    return Reset(at) if at is not None and abs(at - now) < _FURTHEST else None


def _duration(phrase: str) -> float | None:
    total, position = 0.0, 0
    while found := _AMOUNT.match(phrase, position):
        unit = next(size for names, size in _UNITS.items() if re.fullmatch(names, found["unit"], re.I))
        total += float(found["number"] or 1) * unit
        position = found.end()
    return total if position else None


def _moment(phrase: str, now: float, zone: tzinfo | None, window: float | None) -> float | None:
    parts, zone = _take_parts(phrase, now, zone)
    if parts.keys() <= {"year"} or parts.keys() == {"named_day"}:
        return None
    clock = _clock(parts)
    today = datetime.fromtimestamp(now, zone).date()
    instants = sorted(
        max(datetime.combine(day, clock, zone).replace(fold=fold).timestamp() for fold in (0, 1))
        for day in _days(parts, today)
    )
    earliest = now - (_DATE_JUST_PASSED if "day" in parts else _JUST_PASSED)
    stated = next((at for at in instants if at >= earliest), instants[-1] if instants else None)
    # The hour of grace allows for a provider that rounds the end of a window up.
    if window and stated and stated > now + window + _HOUR and "day" not in parts:
        return max((at for at in instants if at <= now), default=stated)
    return stated


def _take_parts(phrase: str, now: float, zone: tzinfo | None) -> tuple[dict[str, str], tzinfo | None]:
    parts: dict[str, str] = {}
    zoned = False
    while True:
        rest = phrase[gap.end() :] if (gap := _GAP.match(phrase)) else phrase
        if found := next(filter(None, (part.match(rest) for part in _PARTS)), None):
            new = {name: value.lower() for name, value in found.groupdict().items() if value}
            if new.keys() & parts.keys():
                return parts, zone
            parts |= new
            phrase = rest[found.end() :]
        elif not zoned and (parts or rest[:1].isalpha()) and (named := read_zone(rest, now, zone)):
            zone, zoned = named[0], True
            phrase = rest[named[1] :].removeprefix(")")
        elif "day" not in parts and _UNREAD_DATE.match(phrase):
            raise ValueError(phrase)
        else:
            return parts, zone


def _clock(parts: dict[str, str]) -> time:
    hour = 12 if parts.get("named_hour") == "noon" else int(parts.get("hour", 0))
    if "half" in parts and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    return time(hour, int(parts.get("minute", 0)), int(parts.get("second", 0)))


def _days(parts: dict[str, str], today: date) -> Iterator[date]:
    """Every date that the parts could mean."""
    if "day" in parts:
        name, day = parts["month"], int(parts["day"])
        month = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1
        stated = int(parts.get("year", 0))
        years = [stated + 2000 * (stated < 100)] if stated else range(today.year - 1, today.year + 2)
        # 3/10 is in March or in October, depending on who wrote it. The nearer one is meant.
        orders = [(month, day), (day, month)] if "slash" in parts else [(month, day)]
        for year in years:
            for order in orders:
                with suppress(ValueError):
                    yield date(year, *order)
    elif "named_day" in parts:
        yield today + timedelta(days=parts["named_day"] == "tomorrow")
    else:
        week = (today + timedelta(days=ahead) for ahead in range(-7, 8))
        yield from (day for day in week if parts.get("weekday", "")[:3] in ("", _WEEKDAYS[day.weekday()]))
