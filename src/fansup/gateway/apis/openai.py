"""The errors and the limits that OpenAI's two APIs have in common."""

from dataclasses import replace

from fansup.agents.codex import WINDOWS
from fansup.classify.reset_time import from_epoch
from fansup.common.json_fields import Record, count, number, record, string
from fansup.common.text import condense
from fansup.core.outcomes import ACCOUNT, Outcome, Usage, Verdict, Window
from fansup.gateway.apis import base
from fansup.gateway.apis.base import Named, amount
from fansup.gateway.pacing.buckets import Reading, Readings, Resource

_BUCKETS = {"requests": Resource.REQUESTS, "tokens": Resource.TOKENS, "project-tokens": Resource.TOKENS}
_STATUSES = {
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "insufficient_quota": 429,
    "usage_limit_reached": 429,
    "server_error": 500,
    "server_is_overloaded": 503,
}
"""An error inside a stream has a code and no status."""


def judge(status: int | None, headers: Named, error: Record, model: str, now: float) -> Verdict:
    error = record(error.get("error")) or record(record(error.get("response")).get("error")) or error
    kind, code, message = (string(error.get(key)) for key in ("type", "code", "message"))
    own_model = model.lower() or ACCOUNT
    if kind == "usage_limit_reached":
        is_shared = headers.get("x-codex-active-limit", "codex") in ("codex", "premium")
        if not (is_shared or model):
            # The request was compressed, so only Codex's own report can name the model.
            return Verdict(Outcome.FAILED, condense(message))
        resets_at = from_epoch(number(error.get("resets_at")), now)
        return Verdict(Outcome.QUOTA, condense(message), resets_at, ACCOUNT if is_shared else own_model)
    # Other providers of this API put the status in `code`.
    status = status or _STATUSES.get(code or kind) or count(error, "code") or 400
    verdict = base.weigh(f"{message} ({code})" if code else message, status, headers, now)
    is_daily = verdict.outcome is Outcome.QUOTA and code == "rate_limit_exceeded"
    return replace(verdict, scope=own_model) if is_daily else verdict


def usage(headers: Named, now: float) -> Usage | None:
    windows = []
    for key in ("primary", "secondary"):
        used, minutes, reset = (
            amount(headers.get(f"x-codex-{key}-{field}"))
            for field in ("used-percent", "window-minutes", "reset-at")
        )
        if used is not None:
            windows.append(Window(WINDOWS.get(int(minutes or 0), key), used / 100, from_epoch(reset, now)))
    return Usage(tuple(windows)) if windows else None


def readings(headers: Named, sent_at: float) -> Readings:
    found = {}
    for name, kind in _BUCKETS.items():
        limit, left, reset = (
            headers.get(f"x-ratelimit-{field}-{name}", "") for field in ("limit", "remaining", "reset")
        )
        if limit:
            found[name] = Reading(kind, amount(limit), amount(left), base.duration(reset))
    return found
