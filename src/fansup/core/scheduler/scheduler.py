"""The scheduler: it is told what happened and what time it is, and says what to do next.

The rules that it keeps are in docs/architecture.md. In short: a unit holds a slot from `Prepare` or
`Start` until exactly one of the methods that end a flight; only a unit's own failure, or running out of
attempts, fails it; and a limit or an outage costs it nothing.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random

from fansup.common.time import Now
from fansup.core.events import Event
from fansup.core.model import Limit, LimitKind, Unit
from fansup.core.outcomes import PRESSURE, RETRIED, TRIPPING, Basis, Outcome, Usage, Verdict
from fansup.core.phases import PhaseState, PhaseStatus
from fansup.core.policy import Policy
from fansup.core.pools.breaker import METERED
from fansup.core.pools.doubts import Control
from fansup.core.pools.pool import Pool
from fansup.core.scheduler.faults import Faults
from fansup.core.scheduler.gate import Choice, Gate, WaitCause
from fansup.core.scheduler.limits import LimitTracker
from fansup.core.scheduler.queue import Tier, UnitQueue
from fansup.core.scheduler.slots import Slot
from fansup.core.states import SETTLED, Move, Reason, State

STALLS = 3
LEAST_COMMAND_PATIENCE = 10.0
AGENT_PATIENCE = 600.0
LEAST_GAP = 0.001


@dataclass(frozen=True)
class Open:
    """A phase's needs have ended. Its units can be rendered now, and none has started yet."""

    phase: str


@dataclass(frozen=True)
class Prepare:
    """Set the unit up and ask the guard; then call `cleared`, `barred` or a method that ends a flight."""

    unit: Unit


@dataclass(frozen=True)
class Start:
    unit: Unit
    probe: bool


@dataclass(frozen=True)
class Idle:
    until: float
    """On the monotonic clock."""
    cause: WaitCause


class Scheduler:
    def __init__(self, policy: Policy, phases: Sequence[PhaseState], rng: Random) -> None:
        self.policy = policy
        self.queue = UnitQueue(phases, policy.first)
        self.pools: dict[str, Pool] = {}
        self.slots: dict[str, Slot] = {}
        self.events: list[Event] = []
        self.gate = Gate(policy, self.queue, self.pools, self.slots)
        self.limits = LimitTracker(policy, self.queue, self.gate, self.pools, self.events)
        self._faults = Faults(policy, self.queue, self.limits, self.pools, self.events, rng)
        self._rng = rng

    def restore(self, limits: Iterable[Limit], spent_usd: float, now: Now) -> None:
        for limit in limits:
            self.limits.restore(limit, now)
        self.gate.spent_usd = spent_usd

    def add(self, unit: Unit, now: Now) -> None:
        """Take on a unit in whatever state it was stored. A running one is adopted."""
        if unit.pool not in self.pools:
            self.pools[unit.pool] = Pool(unit.pool)
        self.queue.add(unit)
        self.pools[unit.pool].worked |= bool(unit.tokens or (unit.state is State.DONE and unit.attempts))
        if unit.state is State.RUNNING:
            self._acquire(unit, now).adopted = True
        elif unit.doubt:
            slot = Slot(unit, self.queue.lane(unit), now.mono, 0, now.mono, adopted=True)
            self._faults.open_case(slot, now)
        elif unit.state not in SETTLED:
            self.limits.park(unit)

    def decide(self, now: Now) -> Open | Prepare | Start | Control | Idle:
        """The next thing to do. Ask until the answer is `Idle`, reading the children's output in between."""
        for pool in self.pools.values():
            pool.pace.advance(now.mono)
            pool.pace.forget(self.policy.concurrency, max(self.policy.stagger, LEAST_GAP))
            if pool.outage or pool.doubts.cases:
                running = any(slot.unit.pool == pool.name for slot in self.slots.values())
                self._faults.review(pool, running, now)
        if opened := self.open_next():
            return opened
        backoff_ends = self.queue.end_backoffs(now)
        choice = self.gate.choose(now)
        if isinstance(choice, Control):
            self._faults.start_control(choice, now)
            if not choice.prepare:
                self.spawned(now)
            return choice
        if not isinstance(choice, Choice):
            return Idle(min(choice.until, backoff_ends), choice.cause)
        unit = choice.unit
        self.queue.admit(unit)
        slot = self._acquire(unit, now)
        slot.preparing = choice.prepare
        probe = self._send_as_probe(slot, now)
        if choice.prepare:
            slot.lane.unready(unit)
            self.gate.preparations.restart(now.mono, self._rng)
            return Prepare(unit)
        self.queue.take(unit)
        self.queue.move(unit, Move.START)
        unit.attempts += 1
        unit.started_at, unit.ended_at, unit.error = now.wall, None, None
        self.spawned(now)
        self.pools[unit.pool].pace.started(unit.id, now.mono)
        return Start(unit, probe)

    def spawned(self, now: Now) -> None:
        """The process exists. The gap counts from here, however long the journal and the fork took."""
        self.gate.starts.restart(now.mono, self._rng)

    def is_over(self, now: Now) -> bool:
        """Nothing runs, and no pool can go on. Meaningful once `decide` has answered `Idle`."""
        controlling = any(pool.doubts.control for pool in self.pools.values())
        return not self.slots and not controlling and not self.gate.can_go_on(now)

    def open_next(self) -> Open | None:
        """Review the phases, stopping at one that opens: its units may change before the next is judged."""
        for phase in self.queue.phases.values():
            before, phase.status = phase.status, phase.due_status()
            if before is not phase.status:
                if PhaseStatus.BLOCKED in (before, phase.status):
                    self.limits.relabel(lane for lane in self.queue.lanes.values() if lane.phase is phase)
                if phase.status is PhaseStatus.OPEN:
                    return Open(phase.name)
            phase.review()
        return None

    def _acquire(self, unit: Unit, now: Now) -> Slot:
        lane = self.queue.lane(unit)
        lane.phase.slots += 1
        slot = Slot(unit, lane, now.mono, self.pools[unit.pool].closings, asked_at=now.mono)
        self.slots[unit.id] = slot
        return slot

    def _send_as_probe(self, slot: Slot, now: Now) -> bool:
        pool, lane = self.pools[slot.unit.pool], slot.lane
        breakers = pool.covering(lane.family)
        least = LEAST_COMMAND_PATIENCE if breakers else 0
        patience = max(pool.pace.patience, least) if lane.phase.unstructured else AGENT_PATIENCE
        for breaker in breakers:
            # Probes go to a streak's own units last. By then it has nothing left to protect.
            if breaker.limit.kind is LimitKind.STREAK and slot.unit.in_streak:
                self.limits.close(breaker, now)
        holds = pool.probe_gates(lane.family)
        for probes in holds:
            if slot.preparing:
                probes.prepare(slot.unit.id)
            else:
                probes.send(slot.unit.id, patience, now)
        return bool(holds)

    # News of a unit that is still in flight.

    def answered(self, id: str, now: Now, new_request: bool = True) -> None:
        """The model has answered. A later part of the same answer is no `new_request`."""
        slot = self.slots[id]
        pool = self.pools[slot.unit.pool]
        if new_request or not slot.served:
            slot.served += 1
            pool.pace.served(id, now.mono)
            self._faults.served(slot, now)
            slot.asked_at = now.mono
        for breaker in list(pool.breakers.values()):
            if id in breaker.probes.out and breaker.limit.kind not in METERED:
                self.limits.close(breaker, now)
            else:
                breaker.question(now)
        slot.heard = pool.closings

    def retried(self, id: str, outcome: Outcome, now: Now) -> None:
        """The provider refused a request. The agent may try again by itself, or be about to exit."""
        slot = self.slots[id]
        slot.asked_at = now.mono
        if outcome in PRESSURE:
            self.pools[slot.unit.pool].pace.refused(id, now.mono, outcome is Outcome.RATE_LIMITED)

    def refused(self, id: str, verdict: Verdict, now: Now, own: bool = True, ending: bool = False) -> None:
        """A quota or auth refusal. `own` is false when it is about another model than the unit's."""
        kind = LimitKind.AUTH if verdict.outcome is Outcome.AUTH else LimitKind.QUOTA
        slot = self.slots[id]
        self.limits.refuse(
            slot,
            kind,
            verdict.evidence,
            now,
            scope=verdict.scope,
            resets_at=verdict.resets_at,
            own=own,
            ending=ending,
        )
        self._faults.tripped(self.pools[slot.unit.pool])

    def metered(self, id: str, usage: Usage, now: Now) -> None:
        self.limits.meter(self.slots[id], usage, now)

    def spend(self, usd: float) -> None:
        was_over = self.gate.over_budget
        self.gate.spent_usd += usd
        if self.gate.over_budget != was_over:
            self.limits.relabel(self.queue.lanes.values())

    # The ends of a flight.

    def _release(self, id: str, now: Now, *, told_nothing: bool = False) -> Slot:
        """Free the slot. A probe that brought no verdict is followed by another, under backoff."""
        slot = self.slots.pop(id)
        slot.lane.phase.slots -= 1
        self.pools[slot.unit.pool].pace.left(id, now.mono)
        if not slot.preparing:
            slot.unit.ended_at = now.wall
        slot.ended = now.mono
        if slot.served:
            self.limits.unmetered(slot, now)
        self.queue.moved[id] = slot.unit
        for probes in self.pools[slot.unit.pool].probe_gates(slot.lane.family):
            if id in probes.out:
                probes.out.remove(id)
                slot.probed.append(probes)
                if not told_nothing:
                    probes.miss(self.policy.backoff, self._rng, now)
        return slot

    def cleared(self, id: str, now: Now) -> None:
        """It is set up, and the guard allows it. It comes to the gate again, at the head of its lane."""
        slot = self._release(id, now, told_nothing=True)
        self.queue.enqueue(slot.unit, None if self.gate.paused else Tier.CLEARED)

    def barred(self, id: str, why: str, now: Now) -> None:
        """The guard said no. That skips the unit; a probe only waits for the next probe time."""
        unit = self.slots[id].unit
        pool = self.pools[unit.pool]
        was_probe = any(id in probes.out for probes in pool.probe_gates(unit.family))
        breakers = [breaker for breaker in pool.covering(unit.family) if id in breaker.probes.out]
        self._release(id, now)
        unit.error = why
        for breaker in breakers:
            breaker.refuse_probe(breaker.limit.resets_at, breaker.limit.message, now)
        if was_probe:
            self.queue.enqueue(unit)
        else:
            self.queue.take(unit)
            self.limits.label(unit, (Reason.GUARD, None))

    def ended(self, id: str, verdict: Verdict, now: Now) -> None:
        slot = self.slots[id]
        unit, outcome = slot.unit, verdict.outcome
        pool = self.pools[unit.pool]
        if outcome is Outcome.DONE:
            self.answered(id, now, new_request=False)
            self._release(id, now)
            pool.streak.clear()
            pool.last_succeeded = True
            self.queue.move(unit, Move.SUCCEED)
        elif outcome in TRIPPING:
            self._trip(slot, verdict, now)
        elif outcome in RETRIED:
            unit.error = verdict.evidence
            self.retried(id, outcome, now)
            self._faults.refused(self._release(id, now), verdict, now)
        else:
            unit.error = verdict.evidence
            self._faults.failed(self._release(id, now), verdict, now)

    def _trip(self, slot: Slot, verdict: Verdict, now: Now) -> None:
        unit, pool = slot.unit, self.pools[slot.unit.pool]
        if self._faults.repeats_a_trip(slot, verdict):
            self._faults.open_case(self._release(unit.id, now), now)
            return
        is_first = verdict.scope not in pool.breakers
        self.refused(unit.id, verdict, now, ending=True)
        self._release(unit.id, now)
        self.limits.park(unit)
        if is_first and verdict.basis is Basis.TEXT and (breaker := pool.breakers.get(verdict.scope)):
            unit.tripped, breaker.unconfirmed = verdict.evidence, verdict.outcome is Outcome.AUTH
            if pool.worked:
                breaker.question(now)

    def failed(self, id: str, error: str, now: Now) -> None:
        """It failed on fansup's own terms, such as a timeout. That says nothing of the account."""
        unit = self._release(id, now).unit
        unit.error = error
        self.queue.take(unit)
        self.queue.move(unit, Move.FAIL)

    def stalled(self, id: str, evidence: str, now: Now) -> None:
        """It went silent, or something else killed it. The third time, that is the unit's own doing."""
        unit = self.slots[id].unit
        unit.stalls += 1
        unit.attempts_counted += 1
        if unit.stalls >= STALLS or unit.attempts_counted >= self.policy.attempts:
            self.failed(id, f"{evidence} ({unit.stalls} times)" if unit.stalls > 1 else evidence, now)
            return
        unit.error = evidence
        if self.limits.on(self._release(id, now).lane):
            self.limits.park(unit)
        else:
            self.queue.back_off(unit, self.policy.backoff.delay(unit.attempts_counted - 1, self._rng), now)

    def returned(self, id: str, now: Now) -> None:
        """It needs another attempt through no fault of its own, and is charged nothing."""
        self.limits.park(self._release(id, now, told_nothing=True).unit)

    def interrupted(self, id: str, now: Now) -> None:
        unit = self._release(id, now, told_nothing=True).unit
        self.limits.park(unit)
        if unit.state is State.QUEUED:
            self.queue.move(unit, Move.INTERRUPT)

    def cancelled(self, id: str, now: Now) -> None:
        self.cancel(self._release(id, now, told_nothing=True).unit)

    # The ends of a control.

    def control_cleared(self, control: Control) -> None:
        """The guard allows it. It comes to the gate again."""
        self.control_aborted(control)
        self.pools[control.sample.pool].doubts.cleared = not self.gate.paused

    def control_aborted(self, control: Control) -> None:
        self._faults.release_control(self.pools[control.sample.pool])

    def control_ended(self, control: Control, verdict: Verdict | None, now: Now) -> None:
        """`verdict` is None if it could not be run, as when the guard refuses it."""
        self._faults.control_ended(self.pools[control.sample.pool], verdict, now)

    # The user's commands. Those on a unit are for one that is not in flight.

    def pause(self, paused: bool) -> None:
        self.gate.paused = paused
        for pool in self.pools.values():
            if pool.pace.searching:
                pool.pace.interrupt()
        for lane in self.queue.lanes.values():
            lane.forget_clearances()

    def tune(self, concurrency: int | None, stagger: float | None) -> None:
        self.policy.concurrency = concurrency or self.policy.concurrency
        self.policy.stagger = self.policy.stagger if stagger is None else stagger
        for pool in self.pools.values():
            # The user has set a value, and expects to see it in effect.
            pool.pace.interrupt()
            pool.pace.forget(math.inf if concurrency is None else 0, -1 if stagger is None else math.inf)

    def probe(self, now: Now, units: Iterable[Unit] | None = None) -> int:
        """Ask for a probe of each hold, or of those on the given units. Returns how many there are."""
        if units is None:
            lanes = {(lane.pool, lane.family) for lane in self.queue.lanes.values() if lane.waiting}
        else:
            lanes = {(unit.pool, unit.family) for unit in units}
        holds = {probes for pool, family in lanes for probes in self.pools[pool].probe_gates(family)}
        for probes in holds:
            probes.request(now)
        return len(holds)

    def requeue(self, unit: Unit) -> None:
        """A unit that had ended starts over, with a fresh conversation in the same directory."""
        if unit.state in SETTLED or unit.doubt:
            self._faults.drop_case(unit)
            unit.attempts_counted = unit.stalls = unit.check_retries_used = unit.unknown_errors = 0
            unit.resumable = unit.in_streak = False
            unit.conversation = unit.feedback = unit.error = unit.warning = None
            self.queue.move(unit, Move.REQUEUE)
        self.limits.park(unit)

    def cancel(self, unit: Unit) -> None:
        self._faults.drop_case(unit)
        self.queue.take(unit)
        self.queue.move(unit, Move.CANCEL)

    def finish(self, unit: Unit, now: Now) -> None:
        self._faults.drop_case(unit)
        self.queue.take(unit)
        self.queue.move(unit, Move.FINISH_BY_HAND)
        unit.error, unit.feedback, unit.ended_at = None, None, now.wall

    def remove(self, unit: Unit) -> None:
        self._faults.drop_case(unit)
        self.queue.remove(unit)

    def wind_up(self) -> None:
        """The run is ending, so no unit is in backoff any more, and those that had begun are cut off."""
        for lane in self.queue.lanes.values():
            for unit in list(lane.waiting.values()):
                if unit.state is State.RETRYING:
                    self.limits.park(unit)
                if unit.state is State.QUEUED and unit.resumable:
                    self.queue.move(unit, Move.INTERRUPT)
