"""The items in JSON text, with every value as it was typed."""

import json
import re
from collections import Counter
from typing import NoReturn

from fansup.common.errors import UserError
from fansup.plan.items.numerals import Numeral
from fansup.plan.items.paths import NoArray, array_at

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_INTEGER = 600  # Python may be set to refuse the conversion from 640 digits on.


class _UnfaithfulError(Exception):
    """Python's decoder would accept this JSON, but would lose or invent a value."""


def _record(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _UnfaithfulError(
            f"the key {json.dumps(key, ensure_ascii=False)} is there twice in one object. Remove one."
        )
    return record


def fraction(typed: str) -> float | str:
    """A number that would print differently, such as version 1.10, stays text."""
    number = float(typed)
    return number if repr(number) == typed else Numeral(typed)


def integer(typed: str) -> int | str:
    return typed if typed == "-0" or len(typed) > _LONGEST_INTEGER else int(typed)


def _constant(typed: str) -> NoReturn:
    raise _UnfaithfulError(f'{typed} is not JSON. Write null or "{typed}".')


_DECODER = json.JSONDecoder(
    object_pairs_hook=_record, parse_float=fraction, parse_int=integer, parse_constant=_constant
)


def read_json(text: str, name: str, at: str | None) -> list[object]:
    """Return the array of items in a JSON document."""
    whole = decode(text, name) if text.strip() else None
    if not isinstance(whole, list | dict):
        raise UserError(f"{name}: there is no JSON array here. Write the items as [first, second].")
    try:
        return list(array_at(whole, at))
    except NoArray as error:
        raise UserError(f"{name}: {error}") from None


def decode(text: str, name: str, line: int | None = None) -> object:
    """Decode a whole file, or the one `line` of a JSON Lines file."""
    try:
        value = _DECODER.decode(text)
        if _SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno}: {_explain(error, is_line=line is not None)}"
        line = line or error.lineno
    except _UnfaithfulError as error:
        cause = str(error)
    except UnicodeEncodeError as error:
        cause = f"{error.object[error.start]!a} is half of a surrogate pair, which is no text. Remove it."
    except RecursionError:
        cause = "the JSON is nested too deeply. Flatten it."
    raise UserError(f"{name}:{line}: {cause}" if line else f"{name}: {cause}")


def _explain(error: json.JSONDecodeError, is_line: bool) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if error.msg == "Extra data":
        remedy = (
            "Put one whole value on each line."
            if is_line
            else "If each line is an item, name the file .jsonl."
        )
        return f"more follows the JSON value. {remedy}"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove this one."
    if rest.startswith(("'", "“", "‘")):
        return "text needs straight double quotes. Replace these."
    if before.endswith(",") and rest.startswith(("]", "}")):
        return f"a comma comes just before this {rest[0]}. Remove it."
    if not rest:
        return "the value stops short. Finish it; in JSON Lines, on the same line."
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"{cause[0].lower()}{cause[1:]}. Check the commas, quotes and backslashes there."
