"""Finding the JSON in an agent's answer, and splitting an answer into items."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fansup.plan.items.files import lines
from fansup.plan.templates.jinja import as_text

_FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,})([^`\n]*)$", re.MULTILINE)
_OPENING = re.compile(r"[\[{]")
_BRACKET = re.compile(r'"(?:[^"\\\n]|\\.)*"|[\[\]{}]')
_STARTS_AS_JSON = re.compile(r'[\[\s]*(?:\{\s*["\'\w]+\s*:|\{\s*"|\[\s*")')
_PROSE = re.compile(r"\[ \]|\[\d{1,3}\]")
"""Markdown's `[ ]` and a citation such as `[3]` are valid JSON, but are never meant as the answer."""
_FIRST_WINDOW, _LONGEST_TOKEN = 256, 16


class NoJson(Exception):
    pass


def _refuse(constant: str) -> None:
    raise ValueError(constant)


_decoder = json.JSONDecoder(parse_constant=_refuse, strict=False)


def find_json(answer: str) -> Any:
    """The whole answer; else its last code fence that is JSON; else the longest value in its prose."""
    with suppress(ValueError, RecursionError):
        return _storable(_decoder.decode(answer))
    fences = list(_fences(answer))
    try:
        if labelled := [text for language, text in fences if language == "json"]:
            return _storable(_decoder.decode(labelled[-1]))
    except (ValueError, RecursionError):
        raise NoJson("the answer's JSON code fence does not hold valid JSON") from None
    for _, text in reversed(fences):
        with suppress(ValueError, RecursionError):
            if isinstance(value := _decoder.decode(text), list | dict):
                return _storable(value)
    return _in_prose(answer)


def _fences(answer: str) -> Iterator[tuple[str, str]]:
    """The language and the text of each code fence that is closed."""
    opening = None
    for mark in _FENCE.finditer(answer):
        if opening is None:
            opening = mark
        elif mark[1].startswith(opening[1]) and not mark[2].strip():
            yield opening[2].strip().partition(" ")[0].lower(), answer[opening.end() : mark.start()]
            opening = None


def _in_prose(answer: str) -> Any:
    best, longest, longest_broken, at = None, 0, 0, 0
    while opening := _OPENING.search(answer, at):
        start = opening.start()
        try:
            value, at = _decode_at(answer, start)
        except RecursionError:
            raise NoJson("the JSON in the answer is nested too deeply") from None
        except ValueError:
            # A piece of a broken value would pass for the answer, and the rest would be lost unseen.
            at = _closing(answer, start) if _STARTS_AS_JSON.match(answer, start) else start + 1
            longest_broken = max(longest_broken, at - start)
            continue
        subscript = start and (answer[start - 1].isalnum() or answer[start - 1] in "_)]")
        if not subscript and not _PROSE.fullmatch(answer, start, at) and at - start >= longest:
            best, longest = value, at - start
    if longest_broken > max(longest, 1):
        raise NoJson("the JSON in the answer is broken or cut off")
    if best is None:
        raise NoJson("the answer holds no JSON")
    return best


def _decode_at(text: str, start: int) -> tuple[Any, int]:
    """Decode from a slice that grows as needed, since an error costs time for all the text before it."""
    size = _FIRST_WINDOW
    while True:
        try:
            value, end = _decoder.raw_decode(text[start : start + size])
            return _storable(value), start + end
        except json.JSONDecodeError as error:
            at_the_edge = error.pos > size - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
            if start + size >= len(text) or not at_the_edge:
                raise
        size *= 8


def _storable(value: Any) -> Any:
    """Replace any lone surrogate, which JSON can spell but no file or database will take."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _closing(text: str, start: int) -> int:
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if not depth:
            return token.end()
    return len(text)


def split(result: Any, how: str | None) -> list[Any]:
    if how is None:
        return [result]
    if how == "lines":
        return [line for _, line in lines(as_text(result))]
    match result:
        case list():
            return result
        case dict() if len(result) == 1 and isinstance(only := next(iter(result.values())), list):
            return only
    return [] if result is None else [result]
