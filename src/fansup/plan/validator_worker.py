"""The process in which JSON Schemas are compiled and answers are validated.

Both can take time and memory out of all proportion to their input, in native code that cannot be interrupted.
So this process sets its own limits for each request, and the system ends it if it passes one.
A request is three lines: a `Request`, the schema and the answer. The reply is one line, a list of faults.
"""

import resource
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, NamedTuple

import msgspec

from fansup.common.masking import mask
from fansup.common.text import one_line

Question = Literal["compile", "verdict", "first reason", "reasons"]

_MOST_REASONS, _LONGEST_REASON = 10, 300
_decode = msgspec.json.Decoder(float_hook=float).decode


class Request(NamedTuple):
    question: Question
    seconds: float
    """The limit on processor time."""
    memory: int
    """The limit on memory, in bytes."""


def main() -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The default action of this signal ends the process, even inside native code.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    while line := requests.readline():
        request = msgspec.json.decode(line, type=Request)
        with suppress(ValueError, OSError):  # macOS refuses this limit, so the parent watches the memory too.
            resource.setrlimit(
                resource.RLIMIT_AS, (request.memory, resource.getrlimit(resource.RLIMIT_AS)[1])
            )
        signal.setitimer(signal.ITIMER_PROF, request.seconds)
        question, schema, answer = request.question, requests.readline(), requests.readline()
        faults = _schema_faults(schema) if question == "compile" else _misfits(question, schema, answer)
        signal.setitimer(signal.ITIMER_PROF, 0)
        replies.write(msgspec.json.encode(faults) + b"\n")
        replies.flush()


@lru_cache(maxsize=8)
def _compiled(schema: bytes) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(_decode(schema), retriever=_fetch_nothing)


def _fetch_nothing(uri: str) -> Any:
    raise LookupError(uri)


def _schema_faults(schema: bytes) -> list[str]:
    """The fault is worded to follow the name of the schema's file."""
    import jsonschema_rs

    try:
        _compiled(schema)
    except jsonschema_rs.ValidationError as error:
        if "retrieving it failed" in error.message:
            target = one_line(error.message.partition(" is not present")[0].removeprefix("Resource "), 200)
            return [f"refers to {target}, and fansup fetches no other schema. Copy it into `$defs`."]
        return [f"is not a valid JSON Schema: {_reason(error)}."]
    except ValueError as error:
        return [f"is not a valid JSON Schema: {error}."]
    return []


def _misfits(question: Question, schema: bytes, answer: bytes) -> list[str]:
    import jsonschema_rs

    validator = _compiled(schema)
    try:
        value = _decode(answer)
        if question == "verdict":
            fits = validator.is_valid(value)
            return [] if fits else ["some part of it is wrong, but finding which would take too long"]
        if question == "reasons":
            return [_reason(error) for error in islice(validator.iter_errors(value), _MOST_REASONS)]
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return [_reason(error)]
    except ValueError as error:
        return [f"it cannot be checked: {error}"]
    return []


def _reason(error: Any) -> str:
    return _pointer(error.instance_path) + _short(error.message)


def _pointer(path: Iterable[str | int]) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    return f"at {one_line(place, 100)}, " if place else ""


def _short(message: str) -> str:
    """A message begins with the whole value, and ends with what is wrong with it."""
    half, message = _LONGEST_REASON // 2, mask(message)
    return one_line(message if len(message) <= _LONGEST_REASON else f"{message[:half]}…{message[-half:]}")


if __name__ == "__main__":
    main()
