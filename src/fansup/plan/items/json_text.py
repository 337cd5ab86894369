"""The items in JSON text, with every value as it was typed."""

import json
import re
from collections import Counter
from collections.abc import Generator, Iterator
from typing import NoReturn

from fansup.common.errors import UserError
from fansup.plan.items.paths import NoArray, path_to_items

_NOT_SPACE = re.compile(r"[^ \t\n]|\Z")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_INTEGER = 600  # Python may be set to refuse the conversion from 640 digits on.


class _UnfaithfulError(Exception):
    """Python's decoder would accept this JSON, but would lose or invent a value."""


def _record(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _UnfaithfulError(f"the key {json.dumps(key)} is there twice in one object. Remove one.")
    return record


def fraction(typed: str) -> float | str:
    """A number that would print differently, such as version 1.10, stays text."""
    number = float(typed)
    return number if repr(number) == typed else typed


def integer(typed: str) -> int | str:
    return typed if typed == "-0" or len(typed) > _LONGEST_INTEGER else int(typed)


def _constant(typed: str) -> NoReturn:
    raise _UnfaithfulError(f'{typed} is not JSON. Write null or "{typed}".')


_DECODER = json.JSONDecoder(
    object_pairs_hook=_record, parse_float=fraction, parse_int=integer, parse_constant=_constant
)


class JsonText:
    """Walks the outer array or object by hand, because `json` cannot give the line of each item."""

    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self._text, self._name, self._first_line = text, name, first_line
        self._at = 0

    def only_value(self) -> object:
        value = self._value()
        if self._at < len(self._text) and self._peek():
            self._fail("more follows the JSON value. Put one whole value on each line.")
        return value

    def items(self, at: str | None) -> Iterator[tuple[int, object]]:
        if self._peek() not in ("[", "{"):
            if self._peek():
                self._value()
            self._fail("there is no JSON array here. Write the items as [first, second].")
        if at or self._peek() == "{":
            self._go_to_the_array(at)
            yield from self._elements()
        else:
            yield from self._elements()
            self._expect_end()

    def _elements(self) -> Iterator[tuple[int, object]]:
        line, counted = self._first_line, 0
        for _ in self._members("]"):
            line += self._text.count("\n", counted, self._at)
            counted = self._at
            yield line, self._value()

    def _go_to_the_array(self, at: str | None) -> None:
        start = self._at
        whole = self._object() if self._peek() == "{" else self._value()
        self._expect_end()
        self._at = start
        try:
            path = path_to_items(whole, at)
        except NoArray as error:
            self._fail(str(error))
        for step in path:
            is_object = self._peek() == "{"
            for number, _ in enumerate(self._members("}" if is_object else "]")):
                if (self._key() if is_object else number) == step:
                    break
                self._value()
        self._peek()

    def _object(self) -> dict[str, object]:
        record: dict[str, object] = {}
        for _ in self._members("}"):
            if (key := self._key()) in record:
                self._fail(f"the key {_quoted(key)} is there twice in one object. Remove one.")
            record[key] = self._value()
        return record

    def _key(self) -> str:
        if self._peek() != '"':
            self._fail("a key is missing here. Put each key in double quotes.")
        key = str(self._value())
        if not self._take(":"):
            self._fail(f"a colon is missing after {_quoted(key)}. Add it.")
        return key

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


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)
