"""The items in YAML text. Values stay as they were typed: `no`, `010`, `1.10` and dates are text.

Only the parser's events are used, so no tag can make an object, and aliases cannot multiply without bound.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any, NoReturn

import yaml

from fansup.common.encoding import Warn
from fansup.common.errors import UserError
from fansup.common.text import one_line
from fansup.plan.items.json_text import fraction, integer
from fansup.plan.items.paths import NoArray, array_at
from fansup.plan.schema import LARGEST_TEXT, MOST_UNITS, TOO_MANY

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER, _FRACTION = re.compile(r"0|-?[1-9][0-9]*"), re.compile(r"-?[0-9]+\.[0-9]+")
_NUMBER_AFTER_A_HASH = re.compile(r" +#[0-9]")
_CORE_TAG = "tag:yaml.org,2002:"
_HARMLESS_TAGS = {
    None,
    "!",
    *(_CORE_TAG + name for name in ["str", "int", "float", "bool", "null", "seq", "map"]),
}
_DEEPEST = 100


def read_yaml(text: str, name: str, at: str | None, warn: Warn) -> Iterator[tuple[int, object]]:
    reader = _Reader(text, name, warn)
    try:
        whole = reader.document()
        if whole is None:
            return iter(())
        if not isinstance(whole, list | dict):
            raise UserError(f'{name}: there is no list here. Begin each item with "- ".')
        items = array_at(whole, at)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Indent with spaces, and quote a value that has a colon or begins with a sign."
        raise UserError(f"{name}:{line}: not valid YAML: {error.problem}. {remedy}") from None
    except yaml.reader.ReaderError:
        raise UserError(f"{name}: YAML cannot hold a control character. Remove it.") from None
    except NoArray as error:
        raise UserError(f"{name}: {error}") from None
    # A path with `*` joins several lists, and then an item goes by its index.
    return zip(getattr(items, "lines", None) or count(1), map(_plain, items), strict=False)


class _List(list[Any]):
    def __init__(self) -> None:
        self.lines: list[int] = []


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items()}
    return [_plain(one) for one in value] if isinstance(value, list) else value


class _Reader:
    def __init__(self, text: str, name: str, warn: Warn) -> None:
        self._text, self._name, self._warn = text, name, warn
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """The value of each anchor, with its size and its depth."""
        self._size = self._deepest = 0
        """These are the total size of the values so far, with aliases expanded, and their greatest depth."""

    def document(self) -> Any:
        whole = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                if whole is not None:
                    self._fail(event, "a second document begins here. Put all items into one list.")
                whole = value
        return whole

    def _value(self, event: Any, depth: int) -> Any:
        before, deepest, self._deepest = self._size, self._deepest, depth
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._fail(event, f"*{event.anchor} names no anchor above it. If it is text, quote it.")
            value, size, height = self._anchors[event.anchor]
            self._size, self._deepest = self._size + size, depth + height
        elif event.tag not in _HARMLESS_TAGS:
            self._fail(event, f"the tag {one_line(event.tag, 60)} is not supported. If it is text, quote it.")
        elif isinstance(event, yaml.ScalarEvent):
            value, self._size = self._scalar(event), self._size + len(event.value)
        elif depth <= _DEEPEST:
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._list(depth + 1) if is_list else self._record(depth + 1)
        self._size += 1
        if self._deepest > _DEEPEST:
            self._fail(event, "this is nested too deeply. Flatten it.")
        if self._size > 20 * len(self._text) + LARGEST_TEXT:
            self._fail(event, "the aliases multiply to over 20 times the size of the file. Use fewer.")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._size - before, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _scalar(self, event: Any) -> object:
        typed: str = event.value
        if event.style or event.tag in ("!", f"{_CORE_TAG}str"):
            return typed
        if _NUMBER_AFTER_A_HASH.match(self._text, event.end_mark.index):
            where = f"{self._name}:{event.end_mark.line + 1}"
            self._warn(f'{where}: YAML drops all from " #" on, as a comment. To keep it, quote the value.')
        if _INTEGER.fullmatch(typed):
            return integer(typed)
        return fraction(typed) if _FRACTION.fullmatch(typed) else _WORDS.get(typed.lower(), typed)

    def _list(self, depth: int) -> _List:
        items = _List()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            if len(items) == MOST_UNITS:
                self._fail(event, TOO_MANY)
            items.lines.append(event.start_mark.line + 1)
            items.append(self._value(event, depth))
        return items

    def _record(self, depth: int) -> dict[str, Any]:
        record: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                self._fail(key, "this key is not text. Quote a value that begins with { or [.")
            value, self._size = self._value(next(self._events), depth), self._size + len(key.value)
            others = value if isinstance(value, list) else [value]
            if key.value == "<<" and not key.style and all(isinstance(other, dict) for other in others):
                for other in others:
                    merged = other | merged
            elif key.value in record:
                self._fail(key, f'the key "{one_line(key.value, 60)}" is there twice. Is a "- " missing?')
            else:
                record[key.value] = value
        return merged | record

    def _fail(self, event: Any, message: str) -> NoReturn:
        raise UserError(f"{self._name}:{event.start_mark.line + 1}: {message}")
