"""Deciding whose fault a failed attempt is: the unit's, or the provider's.

- A refusal in known words is retried under backoff. Several in a row are an outage, which costs no attempt.
- A failure that nothing explains is in doubt. If a control succeeds, the failure stands. If the control fails
  too, that is an outage, and every failure in doubt that overlapped it is refunded.
- A pool that has never worked has a mistake in its plan, and no outage.
- Another unit's success counts as evidence too, if its request was made after the failure.
- A command without a `probe` is never run again on a guess.

The slot that a method is given has already been released.
"""

import math
from copy import copy
from random import Random

from fansup.common.time import Now
from fansup.core.accounts.account import SharedOutage
from fansup.core.error_text import same_words
from fansup.core.events import ControlEnded, ControlStarted, Event, OutageBegan, OutageEnded
from fansup.core.model import Doubt, LimitKind, Trigger, Unit
from fansup.core.outcomes import PRESSURE, RETRIED, Basis, Finding, Outcome, Verdict
from fansup.core.pacing.tuning import BEYOND_CHANCE
from fansup.core.phases import PhaseStatus
from fansup.core.policy import Policy
from fansup.core.scheduler.decisions import CONTROL, Control
from fansup.core.scheduler.limits import LimitTracker
from fansup.core.scheduler.pools.doubts import Case
from fansup.core.scheduler.pools.outage import OUTAGE_UNITS, Outage
from fansup.core.scheduler.pools.pool import Pool
from fansup.core.scheduler.queue import UnitQueue
from fansup.core.scheduler.slots import Slot, Slots
from fansup.core.scheduler.streaks import NEEDS_A_PROBE, NEVER_WORKED, extend_streak, repeats_before_work
from fansup.core.states import SETTLED, Move, State

MODEL_CALL_RETRIES = 2
PROGRESS = 3
"""An attempt that was served this many requests has got past whatever failed before it."""
LATELY = 60
"""For this many seconds, an answer shows that refusals may come from a limit on requests at once."""
CHECKING = "checking whose fault its failure is"
_DOUBTS = {Basis.UNKNOWN_ERROR: Doubt.MODEL_CALL, Basis.NOTHING: Doubt.NO_RESULT}


class Faults:
    def __init__(
        self,
        policy: Policy,
        queue: UnitQueue,
        slots: Slots,
        limits: LimitTracker,
        pools: dict[str, Pool],
        events: list[Event],
        rng: Random,
    ) -> None:
        self._policy, self._queue, self._limits, self._pools = policy, queue, limits, pools
        self._slots, self._events, self._rng = slots, events, rng

    def refused(self, slot: Slot, verdict: Verdict, now: Now) -> None:
        """The provider refused the attempt in known words, such as those of a 529."""
        unit, policy, pool = slot.unit, self._policy, self._pools[slot.lane.pool]
        if slot.served and verdict.outcome in PRESSURE:
            # A long conversation may be cut off any number of times, as long as it makes progress.
            self._queue.update(unit, attempts_counted=0)
        stated = verdict.resets_at - now.wall if verdict.resets_at else 0
        delay = max(policy.backoff.delay(unit.attempts_counted, self._rng), stated)
        if verdict.outcome is Outcome.RATE_LIMITED or stated > policy.max_wait:
            # One unit's backoff idles the pool only if that unit is starving, so that a bucket fills for it.
            starving = unit.attempts_counted >= 0.75 * policy.attempts
            hold = delay if starving else policy.backoff.delay(pool.unanswered.attempts[unit.id], self._rng)
            pool.throttle(now.mono + (stated if stated > 0 else hold), shared=verdict.is_providers_word)
        if self._limits.label_for(self._queue.lane(unit)) or self._limits.has_left(slot):
            self._limits.park(unit)
            return
        if not pool.outage:
            self._queue.update(unit, attempts_counted=unit.attempts_counted + 1)
            self._make_way(unit, pool, now)
            self._count_toward_outage(slot, verdict, now)
        if unit.attempts_counted >= policy.attempts:
            error = f"{verdict.evidence} (gave up after {unit.attempts_counted} attempts)"
            self._queue.update(unit, error=error, blameless=True)
            self._queue.move(unit, Move.FAIL)
        else:
            self._queue.back_off(unit, delay, now)

    def failed(self, slot: Slot, verdict: Verdict, now: Now) -> None:
        unit, pool = slot.unit, self._pools[slot.lane.pool]
        if not (verdict.basis in _DOUBTS and slot.lane.phase.has_control):
            self._fail(slot, now)
        elif slot.is_outdated:
            self._limits.park(unit)  # No control can test the old pool, so the new one gets its turn.
        elif pool.outage or slot.started < pool.outage_ended_at:
            self._limits.park(unit)
            if pool.outage and not pool.doubts.unreliable:
                pool.outage.sample, pool.outage.led_by_controls = copy(unit), True
        else:
            errors = unit.unknown_errors if slot.served < PROGRESS else 0
            self._queue.update(unit, unknown_errors=errors, doubt=_DOUBTS[verdict.basis])
            self.open_case(slot, now)

    def repeats_a_trip(self, slot: Slot, verdict: Verdict) -> bool:
        """Whether a unit reports the same limit again in free text, although others get through."""
        unit, pool = slot.unit, self._pools[slot.lane.pool]
        again = verdict.basis is Basis.TEXT and unit.tripped and same_words(unit.tripped, verdict.evidence)
        if not (again and pool.last_succeeded) or pool.covering(slot.lane.family) or slot.is_outdated:
            return False
        self._queue.update(unit, error=verdict.evidence, doubt=Doubt.TRIP)
        return True

    def open_case(self, slot: Slot, now: Now) -> None:
        unit = slot.unit
        controllable = unit.doubt is not Doubt.TRIP and slot.lane.phase.has_control
        self._pools[unit.pool].doubts.cases[unit.id] = Case(slot, now.mono, controllable)
        self._queue.update(unit, activity=CHECKING)
        self._limits.park(unit)

    def drop_case(self, unit: Unit) -> None:
        if self._pools[unit.pool].doubts.cases.pop(unit.id, None):
            self._queue.update(unit, activity="")
        self._queue.update(unit, doubt=None)

    def served(self, slot: Slot, now: Now) -> None:
        """The provider has answered a request that was made at `slot.asked_at`, or later."""
        pool, asked_at = self._pools[slot.lane.pool], slot.asked_at
        pool.unanswered.clear()
        pool.got_through(asked_at)
        pool.worked, pool.served_from = True, max(pool.served_from, asked_at)
        pool.refused_at.pop(slot.unit.id, None)
        if (outage := pool.outage) and (outage.explained or asked_at >= outage.since.mono):
            pool.doubts.recheck = outage.sample if outage.led_by_controls else None
            self.end_outage(pool, now)
        for case in list(pool.doubts.cases.values()):
            if not case.awaits_control and case.failed_at <= asked_at:
                self._blame(case, now)

    def met_a_limit(
        self, slot: Slot, verdict: Verdict, now: Now, own: bool = True, ending: bool = False
    ) -> None:
        """Trip a breaker. The limit also explains the failures in doubt that no control will settle."""
        kind, pool = LimitKind(verdict.outcome), self._pools[slot.lane.pool]
        scope, resets_at, shared = verdict.scope, verdict.resets_at, verdict.is_providers_word
        self._limits.refuse(
            slot,
            kind,
            verdict.evidence,
            now,
            scope=scope,
            resets_at=resets_at,
            own=own,
            ending=ending,
            shared=shared,
        )
        for case in list(pool.doubts.cases.values()):
            if not case.awaits_control:
                self._refund(case)

    def review(self, pool: Pool, running: bool, now: Now) -> None:
        """Settle the doubts that nothing else can. `running` says if the pool has a unit at work."""
        if pool.outage and pool.outage.accepted_before not in (None, pool.pace.accepted):
            # A command has run for longer than a refusal takes, so the provider must be serving it.
            pool.unanswered.clear()
            self.end_outage(pool, now)
        if pool.doubts.cases and not (running or pool.doubts.sample or self._has_waiting(pool)):
            for case in list(pool.doubts.cases.values()):
                self._blame(case, now)

    def start_control(self, control: Control, now: Now) -> None:
        pool, lane = (
            self._pools[control.sample.pool],
            self._queue.lane_at(control.sample.phase, control.sample),
        )
        doubts = pool.doubts
        doubts.control, doubts.cleared = control, False
        doubts.covered = [c for c in doubts.cases.values() if c.awaits_control and c.slot.lane is lane]
        if pool.outage:
            pool.outage.probes.prepare(CONTROL)
        if not control.prepare:
            self._events.append(ControlStarted(pool.name, [case.slot.unit.id for case in doubts.covered]))

    def release_control(self, pool: Pool) -> list[Case]:
        """Note that the control has ended, and return the open cases that it was started for."""
        doubts = pool.doubts
        doubts.control = None
        if pool.outage:
            pool.outage.probes.out.discard(CONTROL)
        return [case for case in doubts.covered if doubts.cases.get(case.slot.unit.id) is case]

    def control_ended(self, pool: Pool, verdict: Verdict | None, now: Now) -> None:
        """`verdict` is None if the control could not be run, as when the guard refuses it."""
        doubts, cases = pool.doubts, self.release_control(pool)
        rechecked, doubts.recheck = doubts.recheck is not None and not cases, None
        outcome, evidence = (verdict.outcome, verdict.evidence) if verdict else (None, "")
        # A control has none of the unit's `args`, so a refused login or a limit may be another account's.
        telling = outcome in (Outcome.FAILED, *RETRIED) and not doubts.unreliable
        if pool.outage and outcome is not Outcome.DONE:
            pool.outage.led_by_controls &= telling
            self._miss(pool.outage, now)
            self._report(pool, Finding.OUTAGE if telling else Finding.UNKNOWN, evidence, [])
        elif outcome is Outcome.DONE:
            self._control_succeeded(pool, cases, now)
        elif rechecked or not telling or any(pool.served_from >= case.failed_at for case in cases):
            doubts.unreliable |= rechecked
            self._report(pool, Finding.UNKNOWN, evidence, cases)
            self._await_other_units(pool, cases, now)
        elif cases and not pool.worked and outcome is Outcome.FAILED:
            self._report(pool, Finding.NEVER_WORKED, evidence, cases)
            self._stop_for_a_mistake(pool, cases, now)
        elif cases:
            self._report(pool, Finding.OUTAGE, evidence, cases)
            self._outage_of_doubts(pool, cases[0].slot.unit, now)

    def _control_succeeded(self, pool: Pool, cases: list[Case], now: Now) -> None:
        pool.worked, pool.doubts.unreliable = True, False
        self._report(pool, Finding.WORKING, "", cases)
        if pool.outage:
            # The provider works now, so further failures of the same units count as their own.
            pool.served_from = now.mono
            pool.unanswered.clear()
            self.end_outage(pool, now)
        for case in cases:
            self._blame(case, now, vouched=True)

    def _await_other_units(self, pool: Pool, cases: list[Case], now: Now) -> None:
        for case in cases:
            case.awaits_control = False
            if pool.served_from >= case.failed_at:
                self._blame(case, now)
        unsettled = [case for case in pool.doubts.cases.values() if not case.awaits_control]
        if len(unsettled) >= OUTAGE_UNITS and pool.worked and self._has_waiting(pool):
            self._outage_of_doubts(pool, unsettled[0].slot.unit, now).led_by_controls = False
        elif len(unsettled) >= OUTAGE_UNITS and not pool.worked:
            self._stop_for_a_mistake(pool, unsettled, now)

    def _report(self, pool: Pool, finding: Finding, evidence: str, cases: list[Case]) -> None:
        pool.doubts.finding = finding
        units = [case.slot.unit.id for case in cases]
        self._events.append(ControlEnded(pool.name, units, finding, evidence))

    def _refund(self, case: Case) -> None:
        self.drop_case(case.slot.unit)
        self._limits.park(case.slot.unit)

    def _blame(self, case: Case, now: Now, vouched: bool = False) -> None:
        unit = case.slot.unit
        in_a_call = unit.doubt is Doubt.MODEL_CALL
        retry = in_a_call and unit.unknown_errors < MODEL_CALL_RETRIES
        self.drop_case(unit)
        if retry and unit.attempts_counted + 1 < self._policy.attempts:
            self._queue.update(
                unit, unknown_errors=unit.unknown_errors + 1, attempts_counted=unit.attempts_counted + 1
            )
            self._limits.park(unit)
        else:
            # The provider works, so the failure counts toward a streak only if the phase has had no success.
            self._fail(case.slot, now, alone=vouched and case.slot.lane.phase.counts[State.DONE] > 0)
            self._queue.update(unit, blameless=in_a_call)

    def _fail(self, slot: Slot, now: Now, alone: bool = False, started: bool = True) -> None:
        unit, pool = slot.unit, self._pools[slot.lane.pool]
        length = self._policy.failure_streak
        if started and unit.choices and repeats_before_work(slot, pool, length):
            self._trip_streak(slot, [unit], "", now)
        elif started and self._limits.router.escalate(unit):
            self._limits.park(unit)
        elif streak := [] if alone else extend_streak(slot, pool, self._queue, length):
            self._trip_streak(
                slot, streak, NEEDS_A_PROBE if started and not slot.lane.phase.has_control else "", now
            )
        else:
            self._queue.take(unit)
            self._queue.update(unit, blameless=not started)
            self._queue.move(unit, Move.FAIL)

    def fail_or_pause(self, slot: Slot, now: Now) -> None:
        """Fail a unit that never started, unless so many have failed alike that they make a streak."""
        self._fail(slot, now, started=False)

    def _stop_for_a_mistake(self, pool: Pool, cases: list[Case], now: Now) -> None:
        """Pause a pool that has never worked, but only if that saves other units from failing too."""
        length, units = self._policy.failure_streak, [case.slot.unit for case in pool.doubts.cases.values()]
        stopped = any(breaker.limit.kind is LimitKind.STREAK for breaker in pool.breakers.values())
        if length and (stopped or len(units) >= length or self._has_waiting(pool)):
            for unit in units:
                self.drop_case(unit)
            self._trip_streak(cases[-1].slot, units, NEVER_WORKED, now)
        else:
            for case in cases:
                self._blame(case, now)

    def _trip_streak(self, slot: Slot, units: list[Unit], advice: str, now: Now) -> None:
        self._limits.refuse(slot, LimitKind.STREAK, slot.unit.error or "", now, advice=advice)
        for unit in units:
            self._queue.update(unit, in_streak=True, resumable=False)
            self._limits.park(unit)

    def _has_waiting(self, pool: Pool) -> bool:
        lanes = (lane for lane in self._queue.lanes.values() if lane.pool == pool.name)
        return any(
            lane.phase.status is PhaseStatus.OPEN and (lane.has_ready() or lane.backoffs) for lane in lanes
        )

    def _make_way(self, unit: Unit, pool: Pool, now: Now) -> None:
        """Let others go first if they may show an outage, which would save this unit's attempts."""
        has_one_left = unit.attempts_counted + 1 == self._policy.attempts
        if has_one_left or not pool.pace.starts.noise.explains_in_a_row(pool.unanswered.requests):
            pool.making_way[unit.id] = now.mono

    def _is_serving(self, pool: Pool, now: Now) -> bool:
        """Whether a running unit was answered lately, and has not been refused since."""
        return any(
            slot.served and slot.held_since == math.inf and now.mono - slot.asked_at < LATELY
            for slot in self._slots.values()
            if slot.lane.pool == pool.name and not slot.unit.stage
        )

    def _may_be_chance(self, pool: Pool, now: Now) -> bool:
        noise, unanswered = pool.pace.starts.noise, pool.unanswered
        # Beside an agent that is being served, the others' own retries may only show a rate limit.
        if self._is_serving(pool, now):
            return noise.surprise(unanswered.attempts.total()) < BEYOND_CHANCE
        return noise.explains_in_a_row(unanswered.requests)

    def _count_toward_outage(self, slot: Slot, verdict: Verdict, now: Now) -> None:
        unit, pool, pressure = slot.unit, self._pools[slot.lane.pool], verdict.outcome in PRESSURE
        # A 529 is never about one unit. Any other error may be, if it recurs although others were served.
        if not pressure and pool.served_from >= pool.refused_at.get(unit.id, math.inf):
            return
        if not pressure:
            pool.refused_at.setdefault(unit.id, slot.started)
        attempts = pool.unanswered.attempts
        attempts[unit.id] += 1
        # Near the end, too few units are left to show an outage. Their refusals are counted instead, so that
        # they still reach their fallback.
        has_fallback = any(Trigger.OUTAGE in choice.on for choice in unit.choices[unit.choice + 1 :])
        if (
            attempts.total() if has_fallback and self._is_near_the_end(pool) else len(attempts)
        ) < OUTAGE_UNITS:
            return
        if pressure and self._may_be_chance(pool, now):
            return
        outage = Outage(now, verdict.evidence, explained=True)
        outage.sample = copy(unit) if slot.lane.phase.has_control and not pressure else None
        outage.accepted_before = pool.pace.accepted if pressure and slot.lane.phase.unstructured else None
        if verdict.is_providers_word:
            outage.is_shared = True
            pool.share_outage(SharedOutage(now.wall, outage.evidence, outage.accepted_before))
        self._begin_outage(pool, outage, now)
        self._refund_unanswered(pool)

    def follow(self, pool: Pool, now: Now) -> None:
        """Begin or end an outage as another run on the account has."""
        if (shared := pool.link.account.outage) == pool.seen_outage:
            return
        pool.seen_outage = shared
        if shared and not pool.outage:
            outage = Outage(
                now, shared.evidence, True, accepted_before=shared.accepted_before, is_shared=True
            )
            self._begin_outage(pool, outage, now)
            self._refund_unanswered(pool)
            outage.probes.misses = 0  # The run that met the outage is the one that is backing off.
        elif not shared and pool.outage and pool.outage.is_shared:
            pool.unanswered.clear()
            self.end_outage(pool, now)

    def _refund_unanswered(self, pool: Pool) -> None:
        for id, refund in pool.unanswered.attempts.items():
            if (other := self._queue.units.get(id)) and other.state not in SETTLED:
                self._queue.update(other, attempts_counted=max(0, other.attempts_counted - refund))

    def _is_near_the_end(self, pool: Pool) -> bool:
        """Whether no other unit is ready to show if the provider serves anyone."""
        lanes = (lane for lane in self._queue.lanes.values() if lane.pool == pool.name)
        return not any(lane.phase.status is PhaseStatus.OPEN and lane.has_ready() for lane in lanes)

    def _outage_of_doubts(self, pool: Pool, sample: Unit, now: Now) -> Outage:
        outage = Outage(now, sample.error or "", explained=False, sample=copy(sample), led_by_controls=True)
        self._begin_outage(pool, outage, now)
        return outage

    def _begin_outage(self, pool: Pool, outage: Outage, now: Now) -> None:
        pool.outage = outage
        self._miss(outage, now)
        self._events.append(OutageBegan(pool.name, outage.evidence, outage.explained, outage.rule))
        for case in list(pool.doubts.cases.values()):
            self._refund(case)

    def _miss(self, outage: Outage, now: Now) -> None:
        outage.probes.miss(self._policy.backoff, self._rng, now)

    def end_outage(self, pool: Pool, now: Now) -> None:
        assert pool.outage
        if pool.outage.is_shared:
            pool.share_outage(None)
        if pool.doubts.finding is Finding.OUTAGE:
            pool.doubts.finding = None
        self._events.append(OutageEnded(pool.name, now.mono - pool.outage.since.mono))
        pool.outage, pool.outage_ended_at = None, now.mono
