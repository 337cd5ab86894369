"""All that the gateway knows of Anthropic's Messages API. Another API would be a module like this one."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from fansup.agents.claude import family_of
from fansup.classify.classify import classify_error
from fansup.classify.reset_time import from_epoch, read_reset
from fansup.common.json_fields import number, parse_json, record, string
from fansup.common.text import condense
from fansup.core.outcomes import ACCOUNT, RETRIED, TRIPPING, Outcome, Usage, Verdict, Window

BASE_URL_VARIABLE = "ANTHROPIC_BASE_URL"
PROVIDER = "https://api.anthropic.com"
BEFORE_CONTENT = frozenset({"message_start", "ping"})
ERROR_EVENT = "error"

_LONGEST_PATIENCE = 300.0
"""Claude Code announces 600 seconds, and hangs up after about 304 without headers."""
_UNIFIED = "anthropic-ratelimit-unified-"
_GAUGE = re.compile(rf"{_UNIFIED}((5h|7d)\w{{0,40}})-utilization")
_PERIODS = {"5h": "five_hour", "7d": "seven_day"}
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class _Turn(msgspec.Struct, gc=False):
    role: str = ""


class _Outline(msgspec.Struct):
    model: str | None = None
    messages: list[_Turn] = []


def asks_a_model(method: str, path: bytes) -> bool:
    # Some clients count `/v1` as part of the base URL.
    return method == "POST" and path in (b"/v1/messages", b"/messages")


def conversation(headers: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the header value that names the request's conversation or subagent, if there is one."""
    names = headers.get("x-claude-code-session-id", ""), headers.get("x-claude-code-agent-id", "")
    return names if any(names) else None


def opens_conversation(body: bytes) -> bool:
    return all(turn.role != "assistant" for turn in _outline(body).messages)


def patience(headers: Mapping[str, str]) -> float:
    """How long the client waits for the headers of a response."""
    return min(_number(headers.get("x-stainless-timeout")) or _LONGEST_PATIENCE, _LONGEST_PATIENCE)


def usage(headers: Mapping[str, str], now: float) -> Usage | None:
    """Read a subscription's quota windows. An API key's buckets refill within a minute, and are ignored."""
    windows = []
    for header, value in headers.items():
        if gauge := _GAUGE.fullmatch(header):
            name = gauge[1].replace(gauge[2], _PERIODS[gauge[2]], 1)
            resets_at = from_epoch(_number(headers.get(f"{_UNIFIED}{gauge[1]}-reset")), now)
            windows.append(Window(name, _number(value), resets_at, _scope(name)))
    overage = _on_overage(headers)
    return Usage(tuple(windows), overage) if windows or overage else None


def judge(status: int | None, headers: Mapping[str, str], text: str, now: float) -> Verdict:
    """Read an error: the body of a response, or with no status, the data of an event in a stream."""
    error = record(record(parse_json(text)).get("error"))
    kind, message = string(error.get("type")), string(error.get("message"))
    window = headers.get(f"{_UNIFIED}representative-claim")
    spent = headers.get(f"{_UNIFIED}status") == "rejected" and not _on_overage(headers)
    if status == 429 and window and spent:
        resets_at = from_epoch(_number(headers.get(f"{_UNIFIED}reset")), now)
        evidence = condense(f"Claude's {window.replace('_', ' ')} limit is used up")
        return Verdict(Outcome.QUOTA, evidence, resets_at or _retry_at(headers, now), _scope(window))
    status = status or _STATUSES.get(kind, 400)
    code = string(record(error.get("details")).get("error_code"))
    # Only the API's own error is read for words: a proxy's page could say anything.
    words = f"{message} ({code})" if code else message
    verdict = classify_error(words, now, status=status, retry_after=headers.get("retry-after"))
    if verdict.outcome in TRIPPING:
        return verdict if status not in (404, 413) else Verdict(Outcome.FAILED, verdict.evidence)
    if verdict.outcome not in RETRIED or (status < 500 and status not in (408, 429)):
        return Verdict(Outcome.FAILED, verdict.evidence)
    return replace(verdict, resets_at=_retry_at(headers, now) or verdict.resets_at)


def forbids_retry(headers: Mapping[str, str]) -> bool:
    return headers.get("x-should-retry") == "false"


def error_body(status: int, message: str) -> bytes:
    """An error of the gateway's own, in the shape that clients show to their users."""
    kind = next((kind for kind, usual in _STATUSES.items() if usual == status), "api_error")
    error = {"type": kind, "message": f"fansup gateway: {message}"}
    return json.dumps({"type": "error", "error": error}).encode()


def _outline(body: bytes) -> _Outline:
    try:
        return msgspec.json.decode(body, type=_Outline)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return _Outline()


def _retry_at(headers: Mapping[str, str], now: float) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return now + milliseconds / 1000
    reset = read_reset(headers["retry-after"], now) if "retry-after" in headers else None
    return reset.at if reset else None


def _on_overage(headers: Mapping[str, str]) -> bool:
    covered = headers.get(f"{_UNIFIED}overage-status", "").startswith("allowed")
    spent = headers.get(f"{_UNIFIED}status") == "rejected"
    return (spent and covered) or headers.get(f"{_UNIFIED}overage-in-use") == "true"


def _scope(window: str) -> str:
    return family_of(window) or ACCOUNT


def _number(text: str | None) -> float | None:
    try:
        return number(float(text)) if text else None
    except ValueError:
        return None
