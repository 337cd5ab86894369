"""Reading JSON whose shape may change: a missing or mistyped field is empty, never an error."""

import json
import re
from collections.abc import Mapping

Record = Mapping[str, object]

_SURROGATE = re.compile("[\ud800-\udfff]")
_LARGEST = 1e15


def parse_json(text: str) -> object:
    """Parse JSON, or return None if the text is invalid."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def record(value: object) -> Record:
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def records(value: object) -> list[Record]:
    return [item for item in items(value) if isinstance(item, dict)]


def string(value: object) -> str:
    # JavaScript can cut a surrogate pair in two, and a lone surrogate cannot be stored or printed.
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else ""


def number(value: object) -> float | None:
    """Return the value if it is a finite number that is not negative, and None otherwise."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST:
        return value
    return None


def count(fields: Record, *names: str) -> int:
    """The sum of the named fields."""
    return sum(int(number(fields.get(name)) or 0) for name in names)
