"""The items in a user's file, each with the number of the line where it starts."""

import json
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from fansup.common.encoding import Warn, decode_text, split_at_lf, with_lf
from fansup.common.errors import UserError
from fansup.plan.items.tables import read_table, refuse_too_many
from fansup.plan.schema import MOST_UNITS, ForEach

_NOT_SPACE = re.compile(r"[^ \t\n]|\Z")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_INTEGER = 600  # Python may be set to refuse the conversion from 640 digits on.


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def is_lines(name: str) -> bool:
    return not (is_table(name) or name.lower().endswith((".json", ".jsonl", ".ndjson")))


def read_items(
    path: Path, source: ForEach, fields: Collection[str], warn: Warn
) -> Iterator[tuple[int, object]]:
    """Read `path` as its suffix says. `fields` are the columns that the plan expects of a table.

    A bad line raises an error when it is reached.
    """
    name, encoding = source.file or path.name, source.encoding
    try:
        data = path.read_bytes()
        remedy = "name its encoding in for_each.encoding"
        text = with_lf(
            data.decode(encoding).lstrip("\ufeff") if encoding else decode_text(data, name, warn, remedy)
        )
    except OSError as error:
        raise UserError(f"{name}: {error.strerror}. Give the path of a file that can be read.") from None
    except (LookupError, ValueError) as error:
        raise UserError(f"{name} cannot be read as {encoding}: {error}. Check for_each.encoding.") from None
    if text.startswith("```"):
        raise UserError(f"{name}:1: the items are inside a Markdown code fence. Remove the lines with ```.")
    if is_table(path.name):
        return read_table(text, name, fields, warn, source.delimiter, source.header)
    match path.suffix.lower():
        case ".json":
            if text.count(",") >= MOST_UNITS:
                with suppress(msgspec.DecodeError, RecursionError):
                    refuse_too_many(msgspec.json.decode(text, type=list[msgspec.Raw]), name)
            return _JsonText(text, name).items()
        case ".jsonl" | ".ndjson":
            refuse_too_many(lines(text) if text.count("\n") >= MOST_UNITS else (), name)
            return ((number, _JsonText(line, name, number).only_value()) for number, line in lines(text))
        case _:
            # Spaces at the end of a line cannot be seen in an editor, so nobody means them.
            return ((number, line.rstrip()) for number, line in lines(text))


def lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, as typed. A form feed or U+2028 is part of its line."""
    return ((number, line) for number, line in enumerate(split_at_lf(with_lf(text)), 1) if line.strip())


class _UnfaithfulError(Exception):
    """Python's decoder would accept this JSON, but would lose or invent a value."""


def _record(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _UnfaithfulError(f"the key {json.dumps(key)} is there twice in one object. Remove one.")
    return record


def _fraction(typed: str) -> float | str:
    """A number that would print differently, such as version 1.10, stays text."""
    number = float(typed)
    return number if repr(number) == typed else typed


def _integer(typed: str) -> int | str:
    return typed if typed == "-0" or len(typed) > _LONGEST_INTEGER else int(typed)


def _constant(typed: str) -> NoReturn:
    raise _UnfaithfulError(f'{typed} is not JSON. Write null or "{typed}".')


_DECODER = json.JSONDecoder(
    object_pairs_hook=_record, parse_float=_fraction, parse_int=_integer, parse_constant=_constant
)


class _JsonText:
    """Walks the outer array or object by hand, because `json` cannot give the line of each item."""

    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self._text, self._name, self._first_line = text, name, first_line
        self._at = 0

    def only_value(self) -> object:
        value = self._value()
        if self._at < len(self._text) and self._peek():
            self._fail("more follows the JSON value. Put one whole value on each line.")
        return value

    def items(self) -> Iterator[tuple[int, object]]:
        if self._peek() == "[":
            yield from self._elements()
            self._expect_end()
        elif self._peek() == "{":
            self._at = self._find_only_array()
            yield from self._elements()
        else:
            if self._peek():
                self._value()
            self._fail("there is no JSON array here. Write the items as [first, second].")

    def _elements(self) -> Iterator[tuple[int, object]]:
        line, counted = self._first_line, 0
        for _ in self._members("]"):
            line += self._text.count("\n", counted, self._at)
            counted = self._at
            yield line, self._value()

    def _find_only_array(self) -> int:
        start = self._at
        keys, arrays = set(), {}
        for _ in self._members("}"):
            if self._peek() != '"':
                self._fail("a key is missing here. Put each key in double quotes.")
            key = json.dumps(self._value(), ensure_ascii=False)
            if key in keys:
                self._fail(f"the key {key} is there twice in one object. Remove one.")
            keys.add(key)
            if not self._take(":"):
                self._fail(f"a colon is missing after {key}. Add it.")
            if self._peek() == "[":
                arrays[key] = self._at
            self._value()
        self._expect_end()
        if len(arrays) != 1:
            self._at = start
            found = f"{len(arrays)} arrays ({', '.join(arrays)})" if arrays else "no array"
            self._fail(f"this object holds {found}. Leave exactly one, with the items in it.")
        return next(iter(arrays.values()))

    def _members(self, closer: str) -> Generator[None]:
        """Stop at the start of each member of the array or object that opens here, for the caller to read."""
        self._at += 1
        if self._take(closer):
            return
        while True:
            if self._peek() == closer:
                self._fail(f"a comma comes just before this {closer}. Remove it.")
            yield
            if not self._take(","):
                break
        if not self._take(closer):
            self._fail(f"a comma or {closer} is missing here. Add it.")

    def _value(self) -> object:
        self._peek()
        try:
            value, end = _DECODER.raw_decode(self._text, self._at)
            if _SURROGATE_ESCAPE.search(self._text, self._at, end):
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            self._at = error.pos
            self._fail(f"not valid JSON at column {error.colno}: {self._explain(error)}")
        except _UnfaithfulError as error:
            self._fail(f"in the value that starts here, {error}")
        except UnicodeEncodeError:
            self._fail("the value that starts here has half of a \\uD800 pair, which is no text. Remove it.")
        except RecursionError:
            self._fail("the value that starts here is nested too deeply. Flatten it.")
        self._at = end
        return value

    def _explain(self, error: json.JSONDecodeError) -> str:
        if self._text.startswith(("//", "/*", "#"), error.pos):
            return "JSON has no comments. Remove this one."
        if self._text.startswith(("'", "“", "‘"), error.pos):
            return "text needs straight double quotes. Replace these."
        if error.pos == len(self._text):
            return "the value stops short. Finish it; in JSON Lines, on the same line."
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"{cause[0].lower()}{cause[1:]}. Check the commas, quotes and backslashes there."

    def _expect_end(self) -> None:
        if self._peek():
            self._fail("more follows the JSON value. If each line is an item, name the file .jsonl.")

    def _peek(self) -> str:
        """Move to the next character that is not a space and return it, or "" at the end."""
        found = _NOT_SPACE.search(self._text, self._at)
        assert found
        self._at = found.start()
        return found[0]

    def _take(self, character: str) -> bool:
        if self._peek() != character:
            return False
        self._at += 1
        return True

    def _fail(self, message: str) -> NoReturn:
        line = self._first_line + self._text.count("\n", 0, self._at)
        raise UserError(f"{self._name}:{line}: {message}") from None
