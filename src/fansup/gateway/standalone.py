"""The gateway's listener for `fansup gateway`, which runs one command with no plan."""

import math
import time
from collections import Counter

from fansup.core.model import Limit, LimitKind
from fansup.core.outcomes import Outcome, Usage, Verdict

TAG = "command"


class StandaloneListener:
    """Counts retries and notes limits. No request is held back, because the command must see its limit."""

    def __init__(self, upstream: str, stagger: float, jitter: float) -> None:
        self._upstream, self._gap = upstream, (stagger, jitter)
        self._throttled_until = -math.inf
        self._limits: dict[tuple[LimitKind, str], Limit] = {}
        self.retries: Counter[Outcome] = Counter()

    @property
    def limits(self) -> list[Limit]:
        """List one limit for each kind and scope. It is closed if an answer followed its last refusal."""
        return list(self._limits.values())

    def upstream(self, tag: str) -> str | None:
        return self._upstream if tag == TAG else None

    def gap(self, tag: str) -> tuple[float, float]:
        return self._gap

    def throttled_until(self, tag: str) -> float:
        return self._throttled_until

    def waiting(self, tag: str, waits: bool) -> None:
        """Do nothing, since a command without a plan has no idle timeout to suspend."""

    def answered(self, tag: str) -> None:
        for limit in self._limits.values():
            limit.closed_at = limit.closed_at or time.time()

    def retried(self, tag: str, verdict: Verdict) -> None:
        self.retries[verdict.outcome] += 1
        if verdict.outcome is Outcome.RATE_LIMITED and verdict.resets_at:
            until = time.monotonic() + verdict.resets_at - time.time()
            self._throttled_until = max(self._throttled_until, until)

    def refused(self, tag: str, verdict: Verdict) -> None:
        kind = LimitKind(verdict.outcome)
        new = Limit(f"L{len(self._limits) + 1}", TAG, kind, verdict.evidence, time.time(), verdict.scope)
        limit = self._limits.setdefault((kind, verdict.scope), new)
        limit.closed_at = None
        if (verdict.resets_at or 0) >= (limit.resets_at or 0):
            limit.resets_at, limit.message = verdict.resets_at, verdict.evidence

    def metered(self, tag: str, usage: Usage) -> None:
        """Do nothing, since the command reads the same usage headers itself."""
