"""An open breaker: when to probe it, and whether it is worth waiting for."""

import math

from fansup.common.time import Now
from fansup.core.accounts.account import SharedLimit
from fansup.core.policy import Policy
from fansup.core.scheduler.probes import Probes
from fansup.core.trips import METERED, NEEDS_A_PERSON, Trip

FIRST_BLIND_PROBE = 60.0


class Breaker:
    def __init__(self, trip: Trip, policy: Policy, now: Now) -> None:
        self.trip = trip
        self.probes = Probes()
        self._policy = policy
        self.since = now
        self._blind_probes = 0
        self.shared: SharedLimit | None = None
        """If other runs hold the limit too, this is the account's record as it was last read."""
        self.may_be_anothers = False
        """The limit was found in the store, under an identity that may stand for several accounts."""
        self.unconfirmed = False
        """The only evidence is one unit's free text, and no probe has been sent to check it."""
        self.schedule(now)

    def refused(self, met: Trip, now: Now, was_probe: bool, rewords: bool = True) -> None:
        """Add a refusal, of a probe or of an agent that was already running, and move the next probe."""
        before = self.trip.resets_at
        self.trip.merge(met, was_probe, rewords)
        self.unconfirmed &= was_probe
        if was_probe:
            self.probes.refused()
            self.probes.misses = 0
            self._blind_probes = 0 if self._reset_ahead(now) else self._blind_probes + 1
        if was_probe or (self.trip.resets_at != before and not self.probes.requested):
            self.schedule(now)

    def question(self, now: Now) -> None:
        """Probe once, because others were served and the refused login may be another service's."""
        if self.unconfirmed and self._policy.on_limit == "wait":
            self.unconfirmed = False
            self.probes.schedule(now.wall, now)

    def schedule(self, now: Now) -> None:
        policy, reset = self._policy, self._reset_ahead(now)
        if policy.on_limit != "wait" or self.trip.kind in NEEDS_A_PERSON:
            at = None
        elif self.trip.kind in METERED:
            at = reset
        elif reset:
            at = min(reset, now.wall + policy.probe_every)
        else:
            at = now.wall + min(FIRST_BLIND_PROBE * 2 ** min(self._blind_probes, 30), policy.probe_every)
        self.probes.schedule(at, now)

    def probe_at_reset(self, now: Now) -> None:
        """The run would not wait for this limit, but goes on with another choice, and may see it lift."""
        if self.probes.due_at is None and self.trip.kind not in NEEDS_A_PERSON:
            self.probes.schedule(self._reset_ahead(now), now)

    def _reset_ahead(self, now: Now) -> float | None:
        at = (self.trip.resets_at or 0) + self._policy.reset_margin
        return at if self.trip.resets_at and at > now.wall else None

    def worth_waiting(self, now: Now, counted_from: float = -math.inf) -> bool:
        policy, probes = self._policy, self.probes
        if probes.out or probes.opens_at(now) <= now.mono:
            return True
        waited = now.mono - max(self.since.mono, counted_from)
        if probes.requested:
            return policy.interactive or waited < policy.max_wait
        if policy.on_limit == "exit":
            return False
        if policy.interactive:
            return True
        if policy.on_limit == "manual" and self.trip.kind not in NEEDS_A_PERSON:
            return waited < policy.max_wait
        still_to_wait = (self._reset_ahead(now) or now.wall) - now.wall
        bearable = min(policy.max_wait - waited, policy.deadline - now.mono)
        return probes.due_at is not None and still_to_wait < bearable
