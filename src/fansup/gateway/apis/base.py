"""What the gateway needs to know of an API, and the habits that all of them share."""

import re
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from fansup.classify.classify import classify_error
from fansup.classify.reset_time import read_reset
from fansup.common.json_fields import Record, number
from fansup.core.outcomes import RETRIED, TRIPPING, Outcome, Usage, Verdict
from fansup.gateway.pacing.buckets import AnswerTokens, Readings

Named = Mapping[str, str]
"""Headers, by their names in lower case."""
Shape = TypeVar("Shape", bound=msgspec.Struct)

_LONGEST_PATIENCE = 300.0
"""Claude Code announces 600 seconds, and hangs up after about 304 without headers."""
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Outline(NamedTuple):
    """What a request says of itself."""

    model: str
    conversation: str
    """The name of its conversation or subagent, if a header gives one."""
    is_first: bool
    """The model has not yet spoken in it."""
    patience: float
    """How many seconds the client waits for the headers of a response."""
    prepaid: int = 0
    """The cap on its output, if the provider counts all of that toward a limit."""


class Part(Enum):
    """What an event of a stream is."""

    PREAMBLE = auto()
    ERROR = auto()
    CONTENT = auto()


class Api(Protocol):
    def serves(self, path: str) -> bool:
        """Whether a POST to this path, beneath the base URL, asks a model for an answer."""

    def outline(self, path: str, headers: Named, body: bytes) -> Outline: ...

    def part(self, name: str, data: Record) -> Part: ...

    def judge(self, status: int | None, headers: Named, error: Record, model: str, now: float) -> Verdict:
        """Read an error: the body of a response, or with no status, the data of an event in a stream."""

    def usage(self, headers: Named, now: float) -> Usage | None:
        """Read a subscription's quota windows."""

    def readings(self, headers: Named, sent_at: float) -> Readings:
        """Read the rate limits of an API key. `sent_at` is in epoch seconds."""

    def tokens(self, text: str) -> AnswerTokens | None:
        """Find what an answer took, in the beginning and the end of its body."""


class Turn(msgspec.Struct, gc=False):
    role: str = ""


def decode(body: bytes, shape: type[Shape]) -> Shape:
    """A body that is compressed, or of another shape, reads as an empty one."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return shape()


def conversation(headers: Named, *names: str) -> str:
    return " ".join(filter(None, map(headers.get, (*names, "x-opencode-session-id"))))


def patience(headers: Named, longest: float = _LONGEST_PATIENCE) -> float:
    """The official SDKs announce their timeout."""
    stated = amount(headers.get("x-stainless-timeout") or headers.get("x-stainless-read-timeout"))
    return min(stated or longest, longest)


def weigh(words: str, status: int, headers: Named, now: float) -> Verdict:
    """Judge the API's own words for an error. A proxy's page could say anything, so it gives none."""
    verdict = classify_error(words, now, status=status, retry_after=headers.get("retry-after"))
    if verdict.outcome in TRIPPING:
        return verdict if status not in (404, 413) else Verdict(Outcome.FAILED, verdict.evidence)
    if verdict.outcome not in RETRIED or (status < 500 and status not in (408, 429)):
        return Verdict(Outcome.FAILED, verdict.evidence)
    return replace(verdict, resets_at=retry_at(headers, now) or verdict.resets_at)


def retry_at(headers: Named, now: float) -> float | None:
    if (milliseconds := amount(headers.get("retry-after-ms"))) is not None:
        return now + milliseconds / 1000
    reset = read_reset(headers["retry-after"], now) if "retry-after" in headers else None
    return reset.at if reset else None


def amount(text: str | None) -> float | None:
    try:
        return number(float(text)) if text else None
    except ValueError:
        return None


def duration(text: str) -> float | None:
    """The seconds in a duration as Go writes it, such as `6m0s` or `20ms`."""
    parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[smhd])", text[:40])
    return sum(float(count) * _SECONDS[unit] for count, unit in parts) if parts else amount(text)


def last_count(text: str, key: str) -> int:
    """The last number under this key. A model's words cannot match, because their quotes are escaped."""
    counts = re.findall(rf'"{key}": ?(\d{{1,9}})', text)
    return int(counts[-1]) if counts else 0
