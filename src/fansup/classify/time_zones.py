"""The time zones that messages name."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

# Each abbreviation has its commonest meaning here. The machine's own zone wins if it has the same name.
_HOURS = {
    "UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3,
    "WAT": 1, "SAST": 2, "EAT": 3, "MSK": 3, "TRT": 3, "IDT": 3, "GST": 4, "PKT": 5, "IST": 5.5, "NPT": 5.75,
    "ICT": 7, "WIB": 7, "SGT": 8, "HKT": 8, "PHT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5,
    "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "ART": -3, "NST": -3.5,
    "NDT": -2.5, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6,
    "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
}  # fmt: skip
_REGIONS = {
    "pt": "America/Los_Angeles", "pacific": "America/Los_Angeles",
    "mt": "America/Denver", "mountain": "America/Denver",
    "ct": "America/Chicago", "central": "America/Chicago",
    "et": "America/New_York", "eastern": "America/New_York",
    "central european": "Europe/Berlin", "eastern european": "Europe/Athens",
    "beijing": "Asia/Shanghai", "china": "Asia/Shanghai", "japan": "Asia/Tokyo", "india": "Asia/Kolkata",
}  # fmt: skip

_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+−-])(\d\d?)(?::?(\d\d))?(?![\d:])", re.IGNORECASE)
_PATH = re.compile(r"[A-Za-z]+(?:/[A-Za-z][\w+-]*){1,2}")
_WORD = re.compile(r"[A-Za-z]+(?: European)?(?:[-\d][A-Z]+)?\b")


class UnknownZoneError(ValueError):
    """The text names a zone that cannot be found, so the time beside it means nothing."""


def read_zone(text: str, now: float, machine: tzinfo | None) -> tuple[tzinfo | None, int] | None:
    """The zone that `text` starts with, and how many characters name it."""
    if found := _PATH.match(text):
        if zone := _lookup(found[0]):
            return zone, found.end()
        raise UnknownZoneError(found[0])
    if found := _OFFSET.match(text):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        if offset > timedelta(hours=14):
            raise UnknownZoneError(found[0])
        return timezone(offset if found[1] == "+" else -offset), found.end()
    if not (found := _WORD.match(text)):
        return None
    word = found[0]
    if word.lower() in _REGIONS:
        return ZoneInfo(_REGIONS[word.lower()]), found.end()
    if word.isupper() or word.upper() in ("UTC", "GMT"):
        local = datetime.fromtimestamp(now, machine).astimezone(machine)
        if word == local.tzname():
            return timezone(local.utcoffset() or timedelta()), found.end()
        if word.upper() in _HOURS:
            return timezone(timedelta(hours=_HOURS[word.upper()])), found.end()
    # A legacy name such as Singapore is also an ordinary word, so it counts only inside brackets.
    if text[found.end() :].startswith(")") and (zone := _lookup(word)):
        return zone, found.end()
    return None


def _lookup(name: str) -> tzinfo | None:
    for spelling in (name, name.title()):
        try:
            return ZoneInfo(spelling)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            continue
    return None
