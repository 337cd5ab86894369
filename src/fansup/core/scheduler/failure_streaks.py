"""A unit's own failure. The unit goes to a stronger choice, or fails, or shows a streak.

Units that fail quickly in the same words, one after another, share one mistake that is not their own. Their
streak trips the breaker, so that a mistyped flag neither fails a run nor sends it all to an expensive model.
"""

from dataclasses import dataclass, field

from fansup.common.records import replace
from fansup.common.time import Now
from fansup.core.error_text import same_words
from fansup.core.model import Unit
from fansup.core.outcomes import ACCOUNT
from fansup.core.records import Failure, Feedback
from fansup.core.scheduler.fallback import Router
from fansup.core.scheduler.holds import Holds
from fansup.core.scheduler.part import SchedulerPart
from fansup.core.scheduler.slots import Slot
from fansup.core.scheduler.trip_breaker import Trips
from fansup.core.states import Move, Reason, State
from fansup.core.trips import Trip, TripKind, scope_of_model

NEEDS_A_PROBE = "If a service is down, give the phase a `probe`, and fansup will wait for it by itself."
NO_SUCH_MODEL = "This model has never answered. Check its name."


@dataclass(eq=False)
class Failures(SchedulerPart):
    router: Router
    holds: Holds
    trips: Trips
    _refused: dict[tuple[str, str | None], Unit] = field(default_factory=dict)
    """For each pool and model, the latest unit whose error named that model before it had ever answered."""

    def fail(self, unit: Unit, failure: Failure) -> None:
        self.queue.take(unit)
        review = unit.review
        if review.is_asking:
            self.queue.put(
                unit, replace(review, is_asking=False), replace(unit.follow_ups, between_turns=False)
            )
        if review.is_asking and review.doubt and not unit.trial_of:
            # Only the closing question has failed. The unit has its answer, which a person can judge.
            self.queue.put(unit, replace(unit.review, blocked_for=review.doubt))
            self.block(unit, review.doubt.reason, review.doubt.message)
        else:
            self.queue.put(unit, failure)
            self.queue.move(unit, Move.FAIL)

    def block(self, unit: Unit, reason: Reason, message: str) -> None:
        self.queue.take(unit)
        self.queue.put(unit, Failure(message))
        self.queue.move(unit, Move.BLOCK, reason)

    def escalate_or_fail(self, unit: Unit, failure: Failure, feedback: Feedback | None = None) -> None:
        """`feedback` takes the place of any that the unit's agent has not replied to yet."""
        if unit.review.is_asking or (floor := self.router.stronger(unit)) is None:
            self.fail(unit, failure)
            return
        self.queue.put(unit, failure)
        if feedback:
            self.queue.put(
                unit, replace(unit.conversation, feedback=feedback), replace(unit.checkout, sent_back=False)
            )
        self.router.escalate(unit, floor)
        self.holds.put_back(unit)

    def attempt_failed(self, slot: Slot, failure: Failure, now: Now, alone: bool = False) -> None:
        """`alone` says that the provider and the phase are known to work, so failing makes no streak."""
        escalates = self.router.stronger(slot.unit) is not None
        # Work that a weaker model has tried and failed is what a fallback is for.
        is_ordinary = slot.served > 0 if escalates else alone
        advice = "" if slot.phase.has_health_check else NEEDS_A_PROBE
        if is_ordinary or not self.stops_the_pool(slot, failure, now, advice, escalates):
            self.escalate_or_fail(slot.unit, failure)

    def stops_the_pool(
        self, slot: Slot, failure: Failure, now: Now, advice: str = "", escalates: bool = False
    ) -> bool:
        """Count a failure, and trip the breaker if it completes or joins a streak."""
        unit, pool, length = slot.unit, self.pools[slot.target.pool], self.policy.failure_streak
        self.queue.put(unit, failure)
        if unit.retries.in_streak or not length:
            return False
        for trip in (breaker.trip for breaker in pool.covering(slot.target)):
            if trip.kind is TripKind.STREAK and same_words(trip.message, unit.error or ""):
                self.trip_streak(slot, [unit], advice, now, trip.scope)
                return True
        if not escalates and (other := self._also_refused_its_model(slot)):
            self.trip_streak(slot, [other, unit], NO_SUCH_MODEL, now, scope_of_model(slot.target.model))
            return True
        # While a breaker is open, other failures are of attempts that began before it, so only probes count.
        if (breaker := pool.breakers.get(ACCOUNT)) and not slot.is_probe_of(breaker.probes):
            return False
        streak = pool.health.failed(slot, escalates, length)
        if len(streak) < length or not (escalates or self.queue.has_ready(pool.name)):
            return False
        self.trip_streak(slot, [*(one.unit for one in streak[:-1] if not one.escalated), unit], advice, now)
        return True

    def _also_refused_its_model(self, slot: Slot) -> Unit | None:
        """Find an earlier unit that failed as this one did: naming a model that has never answered.

        The successes of other models would break an ordinary streak, and that would hold them too.
        """
        unit, target = slot.unit, slot.target
        is_named = target.model and target.model in unit.failure.own_words
        if not is_named or slot.served or self.pools[target.pool].health.knows(target):
            return None
        key = target.pool, target.model
        earlier, self._refused[key] = self._refused.get(key, unit), unit
        is_alike = earlier.state is State.FAILED and same_words(earlier.error or "", unit.error or "")
        lanes = (lane for lane in self.queue.lanes.values() if lane.target.model == target.model)
        return earlier if is_alike and not earlier.gone and any(lane.has_ready() for lane in lanes) else None

    def trip_streak(self, slot: Slot, units: list[Unit], advice: str, now: Now, scope: str = ACCOUNT) -> None:
        met = Trip(
            "", slot.target.pool, TripKind.STREAK, slot.unit.error or "", now.wall, scope, advice=advice
        )
        self.trips.trip(slot, met, now)
        for unit in units:
            self.holds.put_back(
                unit, replace(unit.retries, in_streak=True), replace(unit.conversation, resumable=False)
            )
