"""An open breaker: its limit, when to probe, and whether the run should wait for it.

The stated reset is a hint. Service can come back before it or after it, and only a probe tells.
"""

from fansup.core.clock import Now
from fansup.core.policy import Policy
from fansup.core.probes import Probes
from fansup.core.records import Limit, LimitKind

FIRST_BLIND_PROBE = 60.0
NEEDS_A_PERSON = frozenset({LimitKind.AUTH, LimitKind.STREAK})
METERED = frozenset({LimitKind.RESERVE, LimitKind.OVERAGE})
"""The provider still answers under these, so a probe costs money and an answer proves nothing."""


class Breaker:
    def __init__(self, limit: Limit, policy: Policy, now: Now) -> None:
        self.limit = limit
        self.probes = Probes()
        self._policy = policy
        self._since = now.mono
        self._blind_probes = 0
        self.hearsay = False
        """One unit's free text is all that speaks for the limit, and no probe has been sent to check it."""
        self.schedule(now)

    def join(self, resets_at: float | None, message: str, now: Now, in_own_words: bool) -> None:
        """Take in the refusal of an agent that was already running. The latest reset wins."""
        limit, self.hearsay = self.limit, False
        if limit.kind in NEEDS_A_PERSON:
            return
        later = (resets_at or 0) > (limit.resets_at or 0)
        if later or (in_own_words and resets_at == limit.resets_at):
            limit.resets_at, limit.message = resets_at, message
        if later and not self.probes.requested:
            self.schedule(now)

    def refuse_probe(self, resets_at: float | None, message: str, now: Now) -> None:
        self.limit.resets_at, self.limit.message = resets_at, message
        self.probes.refused()
        self.probes.misses = 0
        self._blind_probes = 0 if self._reset_ahead(now) else self._blind_probes + 1
        self.schedule(now)

    def question(self, now: Now) -> None:
        """The provider has served others, and the refused login may be another service's. Probe once."""
        if self.hearsay and self._policy.on_limit == "wait":
            self.hearsay = False
            self.probes.schedule(now.wall, now)

    def schedule(self, now: Now) -> None:
        policy, reset = self._policy, self._reset_ahead(now)
        if policy.on_limit != "wait" or self.limit.kind in NEEDS_A_PERSON:
            at = None
        elif self.limit.kind in METERED:
            at = reset
        elif reset:
            at = min(reset, now.wall + policy.probe_every)
        else:
            at = now.wall + min(FIRST_BLIND_PROBE * 2 ** min(self._blind_probes, 30), policy.probe_every)
        self.probes.schedule(at, now)

    def _reset_ahead(self, now: Now) -> float | None:
        at = (self.limit.resets_at or 0) + self._policy.reset_margin
        return at if self.limit.resets_at and at > now.wall else None

    def worth_waiting(self, now: Now) -> bool:
        policy, probes = self._policy, self.probes
        if probes.out or probes.opens_at(now) <= now.mono:
            return True
        waited = now.mono - self._since
        if probes.requested:
            return policy.attended or waited < policy.max_wait
        if policy.on_limit == "exit":
            return False
        if policy.attended:
            return True
        if policy.on_limit == "manual" and self.limit.kind not in NEEDS_A_PERSON:
            return waited < policy.max_wait
        still_to_wait = (self._reset_ahead(now) or now.wall) - now.wall
        bearable = min(policy.max_wait - waited, policy.deadline - now.mono)
        return probes.due_at is not None and still_to_wait < bearable
