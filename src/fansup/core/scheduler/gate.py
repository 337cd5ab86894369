"""The one gate that every start passes: first attempts, retries, continuations, probes and controls.

Its cost depends on the number of lanes, never on the number of units.
"""

import math
from collections.abc import Iterator
from copy import copy
from operator import itemgetter
from typing import NamedTuple

from fansup.common.time import Now, countdown, format_duration
from fansup.core.model import Unit
from fansup.core.overview import Pacing
from fansup.core.phases import PhaseStatus
from fansup.core.policy import Policy
from fansup.core.scheduler.decisions import Control, Idle, WaitCause
from fansup.core.scheduler.pools.pool import Pool
from fansup.core.scheduler.queue import Lane, Tier, UnitQueue
from fansup.core.scheduler.slots import Slots
from fansup.core.stagger import Stagger

_COURTESY = 0.5
"""How long a run leaves a free start to another whose turn it is, which may be dead or busy."""
_UNKNOWN_COST = 5.0
"""What the budget sets aside for an agent's unit, in dollars, until one of its phase has ended."""
_WORTH_WINDING_DOWN = 3
"""Units are held back for a reset only if this many could run one after another before it."""


class Pick(NamedTuple):
    unit: Unit
    prepare: bool
    """The unit has to be set up, or allowed by the guard, before it can start."""
    makes_way: bool
    """The unit was just refused. If the same one or two kept trying, an outage would never show."""


def _held(pool: Pool, lane: Lane, now: Now) -> Idle | None:
    breakers = pool.covering(lane.family)
    for breaker in breakers:
        if (until := breaker.probes.opens_at(now)) > now.mono:
            return Idle(WaitCause.LIMIT, until)
    if (until := pool.leased_until(lane.family, now)) > now.mono:
        return Idle(WaitCause.LIMIT if breakers else WaitCause.OUTAGE, until)
    if outage := pool.outage:
        if (until := outage.probes.opens_at(now)) > now.mono:
            return Idle(WaitCause.OUTAGE, until)
        # A command without a probe could not be refunded, so it is no way to test an outage in unknown words.
        if not (breakers or outage.explained or lane.phase.has_control):
            return Idle(WaitCause.OUTAGE)
    if pool.doubts.crowded:
        return Idle(WaitCause.DOUBT)
    return Idle(WaitCause.THROTTLE, pool.throttled_until) if pool.throttled_until > now.mono else None


def _best(heads: list[tuple[tuple[int, ...], Pick, Pool]]) -> Pick:
    """The pick with the lowest rank. A refused unit makes way for others, but only those of its own pool."""
    have_others = {pool for _, pick, pool in heads if not pick.makes_way}
    eligible = ((rank, pick) for rank, pick, pool in heads if not (pick.makes_way and pool in have_others))
    return min(eligible, key=itemgetter(0))[1]


class Gate:
    def __init__(self, policy: Policy, queue: UnitQueue, pools: dict[str, Pool], slots: Slots):
        self._policy, self._queue, self._pools, self._slots = policy, queue, pools, slots
        self.queueing: set[tuple[str, str]] = set()
        """The pools and model families whose requests already wait long in the gateway."""
        self.starts = Stagger()
        # Preparations are staggered too. Otherwise the guard would be asked long before the start.
        self.preparations = Stagger()
        self.paused = False
        self.reading_the_plan = self.changing_the_plan = False
        """During a reload the run does not end, and nothing starts while the units are being revised."""
        self.closed: str | None = None
        """Why nothing more will start in this run."""
        self.shortage: tuple[str, float] | None = None
        """What the machine lacks, and when to try again."""
        self.spent_usd: float | None = None
        """The run's cost so far, or None if no agent has reported one."""

    @property
    def over_budget(self) -> bool:
        budget = self._policy.budget_usd
        return budget is not None and (self.spent_usd or 0) >= budget - 1e-9

    def _halt(self, now: Now) -> str | None:
        if self.closed:
            return self.closed
        if self.paused:
            return "paused"
        if self.changing_the_plan:
            return "the plan is being reloaded"
        if self.over_budget:
            return f"the budget of ${self._policy.budget_usd:g} is spent"
        if self.shortage and now.mono < self.shortage[1]:
            return self.shortage[0]
        return None

    def _lanes(self) -> Iterator[Lane]:
        lanes = self._queue.lanes.values()
        return (lane for lane in lanes if lane.waiting and lane.phase.status is not PhaseStatus.BLOCKED)

    def choose(self, now: Now) -> Pick | Control | Idle:
        """Choose what to start now. If nothing can start, say why, and when to ask again."""
        for pool in self._pools.values():
            pool.wants_turn = False
        if self._halt(now):
            retry_at = self.shortage[1] if self.shortage else 0
            return Idle(WaitCause.HALTED, retry_at if retry_at > now.mono else math.inf)
        heads: list[tuple[tuple[int, ...], Pick, Pool]] = []
        cause, soonest = WaitCause.NOTHING_LEFT, math.inf
        for pool in self._pools.values():
            if sample := self._control_due(pool, now):
                wait = self._full(self._queue.lane_at(sample.phase, sample)) or self._control_wait(pool, now)
                if wait is None:
                    return Control(copy(sample), self._policy.guarded and not pool.doubts.cleared)
                cause, soonest = min(cause, wait.cause), min(soonest, wait.until)
        for lane in self._lanes():
            if wait := self._wait(lane, now):
                self._pools[lane.pool].wants_turn |= wait.cause in (WaitCause.SLOWED, WaitCause.TURN)
                cause, soonest = min(cause, wait.cause), min(soonest, wait.until)
                continue
            heads.append((*self._head(lane), self._pools[lane.pool]))
        return _best(heads) if heads else Idle(cause, soonest)

    def next_to_land(self) -> Unit | None:
        """Landing costs the account nothing, so neither a limit, the budget nor the cap holds it."""
        lanes = (lane for lane in self._queue.lanes.values() if lane.phase.status is PhaseStatus.OPEN)
        return (
            None
            if self.closed or self.changing_the_plan
            else next((unit for lane in lanes for unit in lane.to_land.values()), None)
        )

    def _control_due(self, pool: Pool, now: Now) -> Unit | None:
        """The unit to model a control on, if the pool needs one now."""
        doubts, outage = pool.doubts, pool.outage
        if doubts.control or not (doubts.cases or doubts.recheck or outage):
            return None
        lanes = [
            lane
            for lane in self._lanes()
            if lane.phase.status is PhaseStatus.OPEN and pool.name in dict(lane.targets)
        ]
        if not (outage and outage.sample):
            return doubts.sample or (doubts.recheck if lanes else None)
        opens_at = max(outage.probes.opens_at(now), pool.leased_until(outage.sample.family, now))
        if not lanes or pool.covering(outage.sample.family) or opens_at > now.mono:
            return None
        has_unit = any(lane.has_ready() and (outage.explained or lane.phase.has_control) for lane in lanes)
        return outage.sample if outage.wants_control or not (has_unit or outage.explained) else None

    def _control_wait(self, pool: Pool, now: Now) -> Idle | None:
        until = max(self.starts.opens_at(self._policy.stagger, self._policy.jitter), pool.throttled_until)
        until = max(until, pool.link.account.stagger_ends(pool.run, self._policy.stagger))
        return Idle(WaitCause.STAGGER, until) if until > now.mono else None

    def _full(self, lane: Lane) -> Idle | None:
        controls = [pool.doubts.control.sample for pool in self._pools.values() if pool.doubts.control]
        if self._slots.taken + len(controls) >= self._policy.concurrency:
            return Idle(WaitCause.CAP)
        taken = lane.phase.slots + sum(sample.phase == lane.phase.name for sample in controls)
        return (
            Idle(WaitCause.PHASE_CAP) if lane.phase.concurrency and taken >= lane.phase.concurrency else None
        )

    def _head(self, lane: Lane) -> tuple[tuple[int, ...], Pick]:
        pool, phase, makes_way = self._pools[lane.pool], lane.phase, False
        if pool.probe_gates(lane.family):
            # A refused probe stays in its conversation, so a limit is probed with a unit that has none.
            # Fewest attempts first makes the probes take turns.
            spare = bool(pool.covering(lane.family))
            rank: tuple[int, ...]
            rank, tier, unit = min(
                (
                    (tier is not Tier.CLEARED, unit.in_streak, spare and unit.resumable, unit.attempts),
                    tier,
                    unit,
                )
                for tier, unit in lane.heads()
            )
        else:
            makes_way, tier, unit = min(
                (tier is not Tier.CLEARED and unit.id in pool.making_way, tier, unit)
                for tier, unit in lane.heads()
            )
            # Later phases of a pipeline go first, so that results flow. Parallel phases share the slots.
            urgency = 0 if tier <= Tier.BEGUN else 2 if tier is Tier.STREAKED else 1
            rank = (
                tier is not Tier.CLEARED,
                urgency,
                -phase.depth,
                phase.slots,
                tier,
                -unit.chain,
                self._queue.arrivals.get(unit.id, unit.position),
            )
        unprepared = (
            self._policy.guarded or (phase.sets_up and not unit.prepared) or unit.begun_on is not None
        )
        # The guard's answer and the brief hold only for the choice that they were made for.
        is_cleared = tier is Tier.CLEARED and unit.choice == lane.choice
        return rank, Pick(unit, unprepared and not is_cleared, makes_way)

    def _wait(self, lane: Lane, now: Now) -> Idle | None:
        policy, phase, pool = self._policy, lane.phase, self._pools[lane.pool]
        if phase.status is PhaseStatus.WAITING:
            return Idle(WaitCause.NEEDS)
        if held := _held(pool, lane, now):
            lane.forget_clearances()
            return held
        if not lane.has_ready():
            if lane.backoffs:
                return Idle(WaitCause.BACKOFF)
            if pool.doubts.cases:
                return Idle(WaitCause.DOUBT)
            if self._queue.untried == 0:
                return Idle(WaitCause.FIRST)
            if policy.only:
                return Idle(WaitCause.ONLY)
            return Idle(WaitCause.DEPENDENCIES if phase.has_dependencies else WaitCause.PREPARING)
        if full := self._full(lane):
            return full
        if (lane.pool, lane.family) in self.queueing:
            return Idle(WaitCause.RATE_LIMIT)
        if self._control_due(pool, now):
            return Idle(WaitCause.OUTAGE if pool.outage else WaitCause.DOUBT)
        if self._is_budget_taken():
            return Idle(WaitCause.BUDGET)
        if self._is_window_taken(lane, pool, now):
            return Idle(WaitCause.WINDOW)
        until = self.starts.opens_at(policy.stagger, policy.jitter)
        if (policy.guarded or phase.sets_up) and self._head(lane)[1].prepare:
            until = max(until, self.preparations.opens_at(policy.stagger, 0))
        slowed = pool.pace.next_start(phase.unstructured, policy.stagger) if policy.adaptive else -math.inf
        if slowed > max(until, now.mono):
            return Idle(WaitCause.SLOWED, slowed)
        if until > now.mono:
            return Idle(WaitCause.STAGGER, until)
        return self._turn(pool, slowed, now) if pool.link.stored else None

    def _turn(self, pool: Pool, slowed: float, now: Now) -> Idle | None:
        """Wait for the stagger after another run's start, and for the runs that have waited longer."""
        policy, account = self._policy, pool.link.account
        if (until := account.stagger_ends(pool.run, policy.stagger)) > now.mono:
            return Idle(WaitCause.TURN, until)
        # Those who wait for a pace that this run ignores could not use its turn.
        if not policy.adaptive and (pool.pace.cap or pool.pace.gap or pool.pace.searching):
            return None
        own = self.starts.opens_at(policy.stagger, policy.jitter)
        free_since = max(until, own, slowed, account.freed_at)
        if now.mono < free_since + _COURTESY and account.owes_a_turn(pool.run, now):
            return Idle(WaitCause.TURN, now.mono + min(max(policy.stagger / 2, 0.002), _COURTESY))
        return None

    def _is_budget_taken(self) -> bool:
        """Whether the running units are expected to spend all that is left of the budget."""
        if (budget := self._policy.budget_usd) is None:
            return False
        expected = self.spent_usd or 0
        for slot in self._slots.values():
            phase, unit = slot.lane.phase, slot.unit
            if not (phase.unstructured or unit.stage):
                usual = phase.history.mean_cost if phase.history.samples else _UNKNOWN_COST
                expected += max(0, usual - (unit.cost_usd or 0))
        return expected >= budget - 1e-9

    def _is_window_taken(self, lane: Lane, pool: Pool, now: Now) -> bool:
        """Whether a new unit would take what the running ones need of the quota window.

        With nothing running a unit always starts, so no window is left unused.
        """
        quota = pool.quota
        if lane.choices or not self._policy.adaptive or (usual := quota.usual_size) in (None, 1):
            return False
        windows = (window for window in pool.windows.values() if window.is_current(now.wall))
        room = quota.room(windows, lane.family)
        if room is None or pool.probe_gates(lane.family) or self._head(lane)[1].unit.resumable:
            return False
        if (room.resets_at or math.inf) < now.wall + _WORTH_WINDING_DOWN * lane.phase.history.mean_seconds:
            return False
        running = [
            id for id, slot in self._slots.items() if slot.lane.pool == pool.name and not slot.unit.stage
        ]
        return bool(running) and sum(map(quota.still_needed, running)) + (usual or 0) > room.left

    def can_go_on(self, now: Now) -> bool:
        """Whether a unit may yet start, if the run keeps waiting."""
        if self.closed or self.over_budget:
            return False
        if any(pool.doubts.sample for pool in self._pools.values()):
            return True
        lanes = [lane for lane in self._lanes() if lane.phase.status is PhaseStatus.OPEN]
        lanes = [lane for lane in lanes if lane.has_ready() or lane.backoffs]
        return any(self.paused or self._worth_waiting(*one, now) for lane in lanes for one in lane.targets)

    def _worth_waiting(self, name: str, family: str, now: Now) -> bool:
        pool = self._pools[name]
        if not all(breaker.worth_waiting(now) for breaker in pool.covering(family)):
            return False
        held = max(pool.throttled_until - now.mono, now.mono - pool.outage.since.mono if pool.outage else 0)
        return self._policy.interactive or held <= self._policy.max_wait

    def pacing(self, settled: bool = False) -> list[Pacing]:
        """The pools that run slower than the user's settings allow; with `settled`, for a known reason."""
        policy = self._policy
        return [
            Pacing(pool.name, pace.cap or policy.concurrency, max(pace.gap, policy.stagger), pace.why)
            for pool in self._pools.values()
            if policy.adaptive and ((pace := pool.pace).cap or pace.gap or (pace.searching and not settled))
        ]

    def why(self, now: Now, over: bool = False) -> str:
        """One line on why the next unit has not started."""
        if halt := self._halt(now):
            return halt
        waits = [(self._wait(lane, now) or Idle(WaitCause.STAGGER), lane) for lane in self._lanes()]
        if not waits:
            return "nothing is left to start"
        wait, lane = min(waits, key=lambda pair: pair[0])
        policy, pool, phase = self._policy, self._pools[lane.pool], lane.phase
        left = countdown(wait.until - now.mono) if wait.until < math.inf else ""
        probing = any(probes.out for probes in pool.probe_gates(lane.family))
        probe = "a probe is out" if probing else f"next probe in {left}" if left else "waiting to be resumed"
        probe = "another run is probing" if pool.leased_until(lane.family, now) > now.mono else probe
        probe = "the run does not wait for it" if over else probe
        match wait.cause:
            case WaitCause.SLOWED:
                return f"{pool.name} is slowed: {pool.pace.why}"
            case WaitCause.STAGGER:
                return f"starts are at least {format_duration(policy.stagger)} apart"
            case WaitCause.TURN:
                return f"taking turns with other runs on {pool.name}"
            case WaitCause.BUDGET:
                return f"the running units may spend the rest of the budget of ${policy.budget_usd:g}"
            case WaitCause.WINDOW:
                return f"the running units need what is left of {pool.name}'s quota window"
            case WaitCause.LIMIT:
                ids = " and ".join(breaker.limit.id for breaker in pool.covering(lane.family))
                every = "every choice is out; " if lane.route and len(lane.route.passed) > 1 else ""
                return f"{every}limit {ids} holds {pool.name}; {probe}"
            case WaitCause.OUTAGE:
                return f"{pool.name} is not answering; {probe}"
            case WaitCause.DOUBT:
                return f"checking whether {pool.name} or the units are at fault"
            case WaitCause.THROTTLE:
                return f"{pool.name} is throttled for another {left}"
            case WaitCause.RATE_LIMIT:
                return f"the running units use all of {pool.name}'s rate limit"
            case WaitCause.CAP:
                return f"the cap of {policy.concurrency} is reached"
            case WaitCause.PHASE_CAP:
                return f"{phase.name} is at its own cap of {phase.concurrency}"
            case WaitCause.BACKOFF:
                return f"the next retry is in {countdown(min(lane.backoffs.values()) - now.mono)}"
            case WaitCause.PREPARING:
                return "the next unit is being prepared"
            case WaitCause.DEPENDENCIES:
                return f"the other units of {phase.name} wait for their dependencies"
            case WaitCause.ONLY:
                return "--only allows no more units"
            case WaitCause.FIRST:
                return f"--first {policy.first} allows no more units"
            case _:
                return f"{phase.name} waits for {', '.join(n.name for n in phase.needs if not n.ended)}"
