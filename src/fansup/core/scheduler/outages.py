"""Recognising an outage: a spell in which the provider serves nobody. It costs no unit an attempt."""

import math
from copy import copy
from dataclasses import dataclass

from fansup.common.records import replace
from fansup.common.time import Now
from fansup.core.choices import Trigger
from fansup.core.outcomes import PRESSURE, Verdict
from fansup.core.pacing.tuning import BEYOND_CHANCE
from fansup.core.records import Failure
from fansup.core.scheduler.holds import Holds
from fansup.core.scheduler.part import SchedulerPart
from fansup.core.scheduler.pools.health import OUTAGE_UNITS, Evidence, Outage
from fansup.core.scheduler.pools.pool import Pool
from fansup.core.scheduler.slots import Slot
from fansup.core.states import SETTLED

LATELY = 60
"""For this many seconds, an answer shows that refusals may come from a limit on requests at once."""


@dataclass(eq=False)
class Outages(SchedulerPart):
    holds: Holds

    def attempt_refused(self, slot: Slot, verdict: Verdict, now: Now) -> None:
        """Count a refusal in known words, and begin an outage if several units have had one in a row."""
        unit, pool, pressure = slot.unit, self.pools[slot.target.pool], verdict.outcome in PRESSURE
        health, noise = pool.health, pool.pace.starts.noise
        # Try other units first. If they fail too, it is an outage, and this unit keeps its attempts.
        has_one_left = unit.retries.attempts + 1 == self.policy.attempts
        if has_one_left or not noise.explains_in_a_row(health.refused_requests):
            health.make_way(unit.id, now)
        refusals = health.attempt_refused(slot, verdict.outcome)
        # The last units of a run are too few to show an outage. Count their attempts, so that they fall back.
        counts_attempts = unit.falls_back_on(Trigger.OUTAGE) and not self.queue.has_ready(pool.name)
        if len(refusals if counts_attempts else {one.unit.id for one in refusals}) < OUTAGE_UNITS:
            return
        if pressure and self._may_be_chance(pool, len(refusals), now):
            return
        outage = Outage(now, verdict.evidence, explained=True, is_shared=verdict.is_providers_word)
        outage.sample = copy(unit) if slot.phase.has_health_check and not pressure else None
        outage.accepted_before = pool.pace.accepted if pressure and slot.phase.unstructured else None
        self.begin(pool, outage, now)

    def _may_be_chance(self, pool: Pool, attempts: int, now: Now) -> bool:
        is_serving = any(
            slot.served and slot.held_since == math.inf and now.mono - slot.asked_at < LATELY
            for slot in self.slots.on(pool.name)
            if not slot.unit.work.stage
        )
        # Beside an agent that is being served, the others' own retries may only show a rate limit.
        if is_serving:
            return pool.pace.starts.noise.surprise(attempts) < BEYOND_CHANCE
        return pool.pace.starts.noise.explains_in_a_row(pool.health.refused_requests)

    def begin(self, pool: Pool, outage: Outage, now: Now) -> None:
        outage.probes.miss(self.policy.backoff, self.rng, now)
        for setback in pool.health.go_down(outage):
            if (unit := setback.unit).gone or unit.state in SETTLED:
                continue
            if setback.evidence is Evidence.DOUBT:
                failure = Failure(outage.evidence) if outage.explained else replace(unit.failure, doubt=None)
                self.holds.put_back(unit, failure, replace(unit.work, activity=""))
            else:
                self.queue.put(unit, replace(unit.retries, attempts=max(0, unit.retries.attempts - 1)))

    def review(self, pool: Pool, now: Now) -> None:
        """Follow the other runs on the account into an outage, and notice that one has ended."""
        outage, shared = pool.health.outage, pool.account.outage
        if shared and not outage:
            outage = Outage(
                now, shared.evidence, True, accepted_before=shared.accepted_before, is_shared=True
            )
            self.begin(pool, outage, now)
            outage.probes.misses = 0  # The run that met the outage is the one that is backing off.
        elif outage:
            # A command that has run for longer than a refusal takes is being served, although it is silent.
            is_serving = outage.accepted_before not in (None, pool.pace.accepted)
            if is_serving or (outage.is_shared and not shared):
                pool.health.recover(now)
