"""What the user's commands, a changed plan and the end of a run do to the scheduler.

A command on a unit requires that the unit holds no slot.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from fansup.common.time import Now
from fansup.core.model import LAND, Unit
from fansup.core.pacing.pacer import Pacer
from fansup.core.policy import Policy
from fansup.core.scheduler.faults import Faults
from fansup.core.scheduler.gate import Gate
from fansup.core.scheduler.limits import LimitTracker
from fansup.core.scheduler.pools.pool import Pools
from fansup.core.scheduler.queue import UnitQueue
from fansup.core.states import SETTLED, Move, State


@dataclass
class Steering:
    policy: Policy
    queue: UnitQueue
    pools: Pools
    gate: Gate
    limits: LimitTracker
    faults: Faults

    def pause(self, paused: bool) -> None:
        self.gate.paused = paused
        for pool in self.pools.values():
            if pool.pace.searching and len(pool.link.account.members) <= 1:
                pool.tell_pace(Pacer.interrupt)
        for lane in self.queue.lanes.values():
            lane.forget_clearances()

    def close(self, why: str) -> None:
        """Start nothing more in this process."""
        self.gate.closed = why

    def tune(self, concurrency: int | None, stagger: float | None) -> None:
        self.policy.concurrency = concurrency or self.policy.concurrency
        self.policy.stagger = self.policy.stagger if stagger is None else stagger
        cap, gap = math.inf if concurrency is None else 0, -1 if stagger is None else math.inf
        for pool in self.pools.values():
            # The user has set a value and expects to see it in effect, so the learnt one is dropped.
            pool.tell_pace(Pacer.interrupt)
            pool.tell_pace(lambda pace: pace.forget(cap, gap))

    def set_budget(self, budget_usd: float) -> None:
        self.policy.budget_usd = budget_usd
        self.limits.relabel(self.queue.lanes.values())

    def probe(self, now: Now, units: Iterable[Unit] | None = None) -> int:
        """Ask for a probe of each limit and outage, or of those that hold `units`. Returns how many."""
        if units is None:
            lanes = {lane for lane in self.queue.lanes.values() if lane.waiting}
        else:
            lanes = set(map(self.queue.lane, units))
        targets = {target for lane in lanes for target in lane.targets}
        gates = {probes for pool, family in targets for probes in self.pools[pool].probe_gates(family)}
        for probes in gates:
            probes.request(now)
        return len(gates)

    def requeue(self, unit: Unit) -> None:
        """Queue a unit again. One that had ended gets a fresh conversation, in the same directory."""
        if unit.state in SETTLED or unit.doubt:
            self.faults.drop_case(unit)
            self.queue.update(unit, attempts_counted=0, stalls=0, check_retries_used=0, unknown_errors=0)
            self.queue.take(unit)
            self.queue.update(unit, land_retries_used=0, sent_back=False, stage=None)
            self.queue.update(
                unit, resumable=False, in_streak=False, floor=0, escalated_for=None, begun_on=None
            )
            self.queue.update(unit, conversation=None, feedback=None, error=None, warning=None, warnings=None)
            self.queue.move(unit, Move.REQUEUE)
        self.limits.park(unit)
        if self.gate.closed:
            self.queue.move(unit, Move.REQUEUE)  # The next run probes its limits anew.

    def revoke(self, unit: Unit, error: str) -> None:
        """Fail a unit that was done, because its result is lost."""
        self.queue.move(unit, Move.REQUEUE)
        self.queue.update(unit, error=error)
        self.queue.move(unit, Move.FAIL)

    def cancel(self, unit: Unit) -> None:
        self.faults.drop_case(unit)
        self.queue.take(unit)
        self.queue.move(unit, Move.CANCEL)
        self.queue.update(unit, stage=None)

    def send_to_land(self, unit: Unit, by_hand: bool = False) -> None:
        """The unit's work is committed, and it is done once that has landed."""
        self.faults.drop_case(unit)
        self.queue.take(unit)
        self.queue.move(unit, Move.REQUEUE)
        self.queue.update(unit, stage=LAND, error=None, feedback=None, land_retries_used=0)
        self.queue.update(unit, by_hand=unit.by_hand or by_hand)
        self.limits.park(unit)

    def reserve(self, unit: Unit) -> None:
        """Keep a unit from starting, and the run from ending, until `unreserve`."""
        self.queue.reserved.add(unit.id)
        self.queue.lane(unit).unready(unit)

    def unreserve(self, unit: Unit) -> None:
        self.queue.reserved.remove(unit.id)
        self.queue.update(unit, activity="")
        if unit.id in self.queue.lane(unit).waiting:
            self.limits.park(unit)

    def finish(self, unit: Unit, now: Now) -> None:
        """The user has done the unit's work by hand."""
        self.queue.update(unit, by_hand=True)
        if unit.state is State.DONE:
            return
        self.faults.drop_case(unit)
        self.queue.take(unit)
        self.queue.move(unit, Move.FINISH_BY_HAND)
        self.queue.update(unit, error=None, feedback=None, stage=None, ended_at=now.wall)

    def wind_up(self) -> None:
        """The run is ending, so no unit is in backoff any more, and those that had begun are interrupted."""
        for lane in self.queue.lanes.values():
            for unit in list(lane.waiting.values()):
                if unit.state is State.RETRYING:
                    self.limits.park(unit)
                if unit.state is State.QUEUED and unit.resumable:
                    self.queue.move(unit, Move.INTERRUPT)
