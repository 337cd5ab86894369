"""Finding the JSON in an agent's answer, and splitting an answer into items."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from fansup.common.json_codec import nests_deeper, parse_number
from fansup.common.text import some_of
from fansup.plan.items.files import lines
from fansup.plan.templates.jinja import as_text

_FENCE = re.compile(r"^[ \t]*+(`{3,}+|~{3,}+)([^`\n]*+)$", re.MULTILINE)
_OPENING = re.compile(r"[\[{]")
_BRACKET = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[\[\]{}]')
_STARTS_AS_JSON = re.compile(r'[\[\s]*+(?:\{\s*+["\'\w]++\s*+:|\{\s*+"|(?<=[\[\s])")')
_PROSE = re.compile(r"\[ \]|\[\d{1,3}\]")
"""Markdown's `[ ]` and a citation such as `[3]` are valid JSON, but are never meant as the answer."""
_SURROGATE = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F]\w\w)|\\\\")
_OPEN_STRING = re.compile(r'"(?:[^"\\]++|\\.?)*+', re.DOTALL)
_MORE_WORDS = re.compile(r"[^\w\n]*+\w")
_FIRST_WINDOW, _LONGEST_TOKEN = 256, 16
DEEPEST = 250
"""The journal, the socket and the templates each recurse into a value, and must have the stack for it."""


class NoJson(Exception):
    pass


class Found(NamedTuple):
    value: Any
    warning: str | None
    is_cut_off: bool
    """The answer breaks off inside a later value, so the one that was found may be only an example."""
    is_aside: bool = False
    """It is a `[]` or `{}` in the middle of a sentence, which is more likely code than the answer."""


def _refuse(constant: str) -> None:
    raise ValueError(constant)


_decoder = json.JSONDecoder(parse_constant=_refuse, strict=False)


def find_json(answer: str) -> Found:
    """The whole answer; else its last code fence that is JSON; else the longest value in its prose."""
    return _find(answer.strip())


@lru_cache(maxsize=1)
def _find(answer: str) -> Found:
    """A large answer is searched in a thread. The cache spares the loop a second search when it is split."""
    repeated: dict[str, None] = {}

    def record(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(fields := dict(pairs)) < len(pairs):
            repeated.update(
                (f'"{key}"', None) for key, n in Counter(key for key, _ in pairs).items() if n > 1
            )
        return fields

    # JSON can spell half of a surrogate pair, which no file or database will take.
    text = _SURROGATE.sub(lambda escape: "?" if escape[1] else escape[0], span := _locate(answer))
    try:
        value = json.loads(text, object_pairs_hook=record, parse_float=parse_number, strict=False)
    except RecursionError:
        raise NoJson("the JSON in the answer is nested too deeply") from None
    if nests_deeper(value, DEEPEST):
        raise NoJson("the JSON in the answer is nested too deeply")
    warning = None
    if repeated:
        warning = f"its JSON has {some_of([*repeated])} twice in one object, and only the last value is kept"
    elif text != span:
        warning = 'its JSON has half of a surrogate pair, which is no text and is kept as "?"'
    elif (
        span is not answer
        and len(rows := answer.split("\n")) > 1
        and all(map(_is_json, filter(str.strip, rows)))
    ):
        warning = 'its answer has JSON on each line, and only the longest is kept. Try split = "lines"'
    rest = answer[answer.rfind(span) + len(span) :]
    is_aside = value in ([], {}) and not span.endswith("\n") and bool(_MORE_WORDS.match(rest))
    return Found(value, warning, _breaks_off(rest), is_aside)


def _breaks_off(rest: str) -> bool:
    """Whether this text ends in the middle of a JSON value."""
    at = 0
    while opening := _OPENING.search(rest, at):
        is_whole, at = _scan(rest, opening.start())
        is_cut = at == len(rest) or _OPEN_STRING.fullmatch(rest, at)
        if not is_whole and is_cut and len(rest) - opening.start() > 2:
            return True
    return False


def _locate(answer: str) -> str:
    if _is_json(answer):
        return answer
    fences = list(_fences(answer))
    if labelled := [text for language, text in fences if language == "json"]:
        if not _is_json(labelled[-1]):
            raise NoJson("the answer's JSON code fence does not hold valid JSON")
        return labelled[-1]
    containers = (text for _, text in reversed(fences) if text.lstrip().startswith(("[", "{")))
    return next(filter(_is_json, containers), None) or _in_prose(answer)


def _is_json(text: str) -> bool:
    try:
        _decoder.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _fences(answer: str) -> Iterator[tuple[str, str]]:
    """The language and the text of each code fence that is closed."""
    opening = None
    for mark in _FENCE.finditer(answer):
        if opening is None:
            opening = mark
        elif mark[1].startswith(opening[1]) and not mark[2].strip():
            yield opening[2].strip().partition(" ")[0].lower(), answer[opening.end() : mark.start()]
            opening = None


def _in_prose(answer: str) -> str:
    """Every character is passed once, so the time grows only as the answer does."""
    best, longest_broken, at = "", 0, 0
    while opening := _OPENING.search(answer, at):
        start = opening.start()
        is_whole, at = _scan(answer, start)
        if not is_whole:
            # A piece of a broken value would pass for the answer, and the rest would be lost unseen.
            if _STARTS_AS_JSON.match(answer, start):
                at = max(at, _closing(answer, start))
            elif at < len(answer) and not _OPENING.search(answer, start + 1, at):
                continue
            longest_broken = max(longest_broken, at - start)
            continue
        subscript = start and (answer[start - 1].isalnum() or answer[start - 1] in "_)]")
        if not subscript and not _PROSE.fullmatch(answer, start, at) and at - start >= len(best):
            best = answer[start:at]
    if longest_broken > max(len(best), 1):
        raise NoJson("the JSON in the answer is broken or cut off")
    if not best:
        raise NoJson("the answer holds no JSON")
    return best


def _scan(text: str, start: int) -> tuple[bool, int]:
    """Whether a value starts here, and where it ends or breaks.

    It is decoded from a slice that grows as needed, since an error costs time for all the text before it.
    """
    size = _FIRST_WINDOW
    while True:
        try:
            return True, start + _decoder.raw_decode(text[start : start + size])[1]
        except RecursionError:
            raise NoJson("the JSON in the answer is nested too deeply") from None
        except json.JSONDecodeError as error:
            at_the_edge = error.pos > size - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
            if start + size >= len(text) or not at_the_edge:
                return False, start + max(1, error.pos)
        except ValueError:
            return False, _closing(text, start)
        size *= 8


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
