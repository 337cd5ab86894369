"""A script that puts the provider's replies under an account's limits."""

import dataclasses
import math
import threading
import time

from fansup.simulator.account import Account, Refusal
from fansup.simulator.provider import Script
from fansup.simulator.replies import (
    Overloaded,
    RateLimit,
    Reply,
    Served,
    Throttled,
    Usage,
    UsageLimit,
)
from fansup.simulator.wire import Request


def metered(account: Account, script: Script, speed: float = 1.0) -> Script:
    """Pass on the replies of `script` that `account` accepts, and report the quota with them.

    The account runs on Unix time, multiplied by `speed`. A request is in flight until its reply's delay
    has passed.
    """
    lock = threading.Lock()

    def answer(request: Request) -> Reply:
        reply = script(request)
        if not isinstance(reply, Served):
            return reply
        conversation = request.headers.get("x-claude-code-session-id")
        # The clock is read under the lock, so that the account never sees time go backwards.
        with lock:
            now = time.time() * speed
            cached = min(reply.input_tokens, account.cached(now, conversation))
            refusal = account.admit(now, conversation, reply.input_tokens)
            limits = account.rate_limits(now, speed)
        if refusal:
            return _refuse(refusal, limits, now, speed)
        time.sleep(reply.delay)
        with lock:
            account.release()
            usage = _usage(account, time.time() * speed, speed)
        return dataclasses.replace(
            reply, delay=0.0, cached_tokens=cached, usage=reply.usage or usage, rate_limits=limits
        )

    return answer


def _usage(account: Account, now: float, speed: float) -> Usage | None:
    resets_at = account.resets_at(now)
    return None if resets_at is None else Usage(account.used(now), resets_at / speed)


def _refuse(refusal: Refusal, limits: list[RateLimit], now: float, speed: float) -> Reply:
    if refusal.resets_at is None:
        return Throttled(0) if refusal.kind == "throttled" else Overloaded()
    if refusal.kind == "quota":
        return UsageLimit(refusal.resets_at / speed)
    return Throttled(math.ceil(refusal.resets_at - now) / speed, limits)
