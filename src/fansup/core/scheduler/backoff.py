"""Retrying under backoff, after a 529, a 429, a network error or a stall. `policy.py` has the delays."""

import heapq
import math
from dataclasses import dataclass, field

from fansup.common.records import replace
from fansup.common.time import Now
from fansup.core.model import Unit
from fansup.core.outcomes import PRESSURE, Outcome, Verdict
from fansup.core.records import Doubt, Failure
from fansup.core.scheduler.doubts import Doubts
from fansup.core.scheduler.failure_streaks import Failures
from fansup.core.scheduler.holds import Holds
from fansup.core.scheduler.outages import Outages
from fansup.core.scheduler.part import SchedulerPart
from fansup.core.scheduler.slots import Slot
from fansup.core.scheduler.unit_queue import Tier
from fansup.core.states import Move

MOST_STALLS = 3
STARVING = 0.5
"""A unit that has lost this share of its attempts goes last, to have the rest when the load is gone."""
KEPT = 0.25
"""No refusal takes this last share of a unit's attempts while others are served under a limit."""


@dataclass(eq=False)
class Backoffs(SchedulerPart):
    holds: Holds
    failures: Failures
    outages: Outages
    doubts: Doubts
    _timers: list[tuple[float, str]] = field(default_factory=list)

    def refused(self, slot: Slot, verdict: Verdict, now: Now) -> None:
        """The provider refused the attempt in known words."""
        unit, policy, pool = slot.unit, self.policy, self.pools[slot.target.pool]
        self.queue.put(unit, verdict.failure)
        if slot.served and verdict.outcome in PRESSURE:
            # A long conversation may be cut off any number of times, as long as it makes progress.
            self.queue.put(unit, replace(unit.retries, attempts=0))
        stated = verdict.resets_at - now.wall if verdict.resets_at else 0
        delay = max(policy.backoff.delay(unit.retries.attempts, self.rng), stated)
        if verdict.outcome is Outcome.RATE_LIMITED or stated > policy.max_wait:
            # One unit's long backoff must not idle a pool that is serving the others.
            hold = policy.backoff.delay(pool.health.refusals_of(unit), self.rng)
            pool.throttle(now.mono + (stated if stated > 0 else hold), shared=verdict.is_providers_word)
        lane = self.queue.lane(unit)
        if self.holds.label_for(lane) or lane.choices[self.holds.router.route(lane).choice].pool != pool.name:
            self.holds.put_back(unit)  # It waits for something else now, or goes to another pool.
            return
        if not pool.health.outage:
            # The run's other agents may be using up a limit, so a unit keeps its last attempts.
            is_crowded_out = (
                verdict.outcome in PRESSURE
                and pool.pace.has_met_a_limit
                and any(other.served for other in self.slots.on(pool.name))
            )
            most = max(1, math.floor(policy.attempts * (1 - KEPT * is_crowded_out)), unit.retries.attempts)
            attempts = min(unit.retries.attempts + 1, most)
            self.queue.put(unit, replace(unit.retries, attempts=attempts))
            self.outages.attempt_refused(slot, verdict, now)
        if pool.health.outage or unit.retries.attempts < policy.attempts:
            self._back_off(unit, delay, now)
            return
        failure = Failure(
            f"{verdict.evidence} (gave up after {unit.retries.attempts} attempts)", blameless=True
        )
        if slot.phase.has_health_check:
            self.queue.put(unit, replace(failure, doubt=Doubt.REFUSED))
            self.doubts.open(slot, verdict)
        else:
            self.failures.fail(unit, failure)

    def stalled(self, unit: Unit, evidence: str, now: Now) -> None:
        """A stall is retried like a refusal. Repeated stalls are the unit's own doing."""
        stalls, attempts = unit.retries.stalls + 1, unit.retries.attempts + 1
        self.queue.put(unit, replace(unit.retries, stalls=stalls, attempts=attempts), Failure(evidence))
        if stalls >= MOST_STALLS or attempts >= self.policy.attempts:
            message = f"{evidence} ({stalls} times)" if stalls > 1 else evidence
            self.failures.escalate_or_fail(
                unit, Failure(message, blameless=stalls < min(MOST_STALLS, attempts))
            )
        elif self.holds.label_for(self.queue.lane(unit)):
            self.holds.put_back(unit)
        else:
            self._back_off(unit, self.policy.backoff.delay(attempts - 1, self.rng), now)

    def _back_off(self, unit: Unit, delay: float, now: Now) -> None:
        self.queue.move(unit, Move.BACK_OFF)
        self.queue.put(unit, replace(unit.times, retry_at=now.wall + delay))
        lane = self.queue.lane(unit)
        lane.waiting[unit.id], lane.backoffs[unit.id] = unit, now.mono + delay
        heapq.heappush(self._timers, (now.mono + delay, unit.id))

    def end_due(self, now: Now) -> float:
        """Queue the units whose backoff is over. Returns when the next one ends."""
        while self._timers:
            due, id = self._timers[0]
            unit = self.queue.units.get(id)
            # A timer is stale if its unit was held, re-queued or cancelled meanwhile.
            if unit and self.queue.lane(unit).backoffs.get(id) == due:
                if due > now.mono:
                    return due
                self.queue.move(unit, Move.REQUEUE)
                is_starving = unit.retries.attempts >= STARVING * self.policy.attempts
                self.queue.enqueue(unit, Tier.LAST if is_starving else None)
            heapq.heappop(self._timers)
        return math.inf
