"""Google's Gemini API. Its replies say nothing of its limits until one refuses a request."""

from dataclasses import replace

import msgspec

from fansup.agents.gemini import family_of
from fansup.common.json_fields import Record, count, record, records, string
from fansup.common.text import condense
from fansup.core.outcomes import ACCOUNT, Outcome, Usage, Verdict
from fansup.gateway.apis import base
from fansup.gateway.apis.base import Named, Outline, Part
from fansup.gateway.pacing.buckets import AnswerTokens, Readings

_PATIENCE = 60.0
"""The Gemini CLI waits this long for the headers of a response, and does not announce it."""


class _Body(msgspec.Struct):
    contents: list[base.Turn] = []


def serves(path: str) -> bool:
    return path.endswith((":generateContent", ":streamGenerateContent"))


def outline(path: str, headers: Named, body: bytes) -> Outline:
    is_first = all(turn.role != "model" for turn in base.decode(body, _Body).contents)
    model = path.rpartition("/")[2].partition(":")[0]
    return Outline(model, base.conversation(headers), is_first, base.patience(headers, _PATIENCE))


def part(name: str, data: Record) -> Part:
    return Part.ERROR if data.get("error") else Part.CONTENT


def judge(status: int | None, headers: Named, error: Record, model: str, now: float) -> Verdict:
    error = record(error.get("error"))
    message, details = string(error.get("message")), records(error.get("details"))
    quotas = " ".join(
        string(one.get("quotaId")) for each in details for one in records(each.get("violations"))
    )
    reasons = " ".join(string(each.get("reason")) for each in details).strip()
    delay = base.duration(" ".join(string(each.get("retryDelay")) for each in details).strip())
    scope = (("PerModel" in quotas or "this model" in message) and family_of(model)) or ACCOUNT
    if "PerDay" in quotas:
        # The delay that comes with a daily limit is often seconds, and says nothing of the reset.
        return Verdict(Outcome.QUOTA, condense(message), None, scope)
    if delay and "PerMinute" in quotas and "limit: 0" not in message:
        return Verdict(Outcome.RATE_LIMITED, condense(message), now + delay)
    stated = {"retry-after": str(delay), **headers} if delay else headers
    words = f"{message} ({reasons})" if reasons else message
    verdict = base.weigh(words, status or count(error, "code") or 400, stated, now)
    return replace(verdict, scope=scope) if verdict.outcome is Outcome.QUOTA else verdict


def usage(headers: Named, now: float) -> Usage | None:
    return None


def readings(headers: Named, sent_at: float) -> Readings:
    return {}


def tokens(text: str) -> AnswerTokens | None:
    return None
