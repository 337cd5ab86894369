"""Where each unit stands: its state, its lane and its backoff. The one place where a state changes."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

from fansup.core.clock import Now
from fansup.core.lanes import Lane, Tier
from fansup.core.phases import Phase
from fansup.core.records import Unit
from fansup.core.states import SETTLED, Move, Reason, State, after


class Board:
    def __init__(self, phases: Sequence[Phase], first: int | None) -> None:
        """`phases` come after the ones that they depend on. `first` is how many units may be tried."""
        self.phases = {phase.name: phase for phase in phases}
        self.units: dict[str, Unit] = {}
        self.lanes: dict[tuple[str, str, str], Lane] = {}
        self.moved: dict[str, Unit] = {}
        """Units that have changed since the owner of the board last emptied this."""
        self.held: defaultdict[tuple[str | None, State], int] = defaultdict(int)
        """How many units each limit holds, by state."""
        self.untried = first
        self._admitted: set[str] = set()
        self._timers: list[tuple[float, str]] = []

    def lane(self, unit: Unit) -> Lane:
        key = (unit.phase, unit.pool, unit.family)
        if (lane := self.lanes.get(key)) is None:
            self.lanes[key] = lane = Lane(self.phases[unit.phase], unit.pool, unit.family)
        return lane

    def counts(self) -> dict[State, int]:
        return {state: sum(phase.counts[state] for phase in self.phases.values()) for state in State}

    def add(self, unit: Unit) -> None:
        self.units[unit.id] = unit
        self._count(unit, +1)
        if unit.state is State.RUNNING:
            self._admitted.add(unit.id)

    def remove(self, unit: Unit) -> None:
        self.take(unit)
        self._count(unit, -1)
        del self.units[unit.id]

    def move(self, unit: Unit, move: Move, reason: Reason | None = None, limit: str | None = None) -> None:
        state = after(unit.state, move)
        if (state, reason, limit) != (unit.state, unit.reason, unit.limit):
            self._count(unit, -1)
            unit.state, unit.reason, unit.limit, unit.retry_at = state, reason, limit, None
            self._count(unit, +1)
            self.moved[unit.id] = unit

    def _count(self, unit: Unit, step: int) -> None:
        phase = self.phases[unit.phase]
        phase.counts[unit.state] += step
        if unit.state not in SETTLED and unit.reason is not Reason.DEPENDENCY:
            phase.unfinished += step
        if unit.limit:
            self.held[unit.limit, unit.state] += step

    def enqueue(self, unit: Unit, tier: Tier | None = None) -> None:
        lane = self.lane(unit)
        if unit.id in lane.waiting:
            lane.unready(unit)
        lane.waiting[unit.id] = unit
        if not unit.doubt and (self.untried != 0 or unit.id in self._admitted):
            lane.ready(unit, Tier.of(unit) if tier is None else tier)

    def take(self, unit: Unit) -> None:
        lane = self.lane(unit)
        lane.unready(unit)
        lane.waiting.pop(unit.id, None)

    def admit(self, unit: Unit) -> None:
        """Count a unit toward `first`. After the last, only those already tried stay ready."""
        if self.untried and unit.id not in self._admitted:
            self._admitted.add(unit.id)
            self.untried -= 1
            if not self.untried:
                for lane in self.lanes.values():
                    lane.keep_ready(self._admitted)

    def back_off(self, unit: Unit, delay: float, now: Now) -> None:
        self.move(unit, Move.BACK_OFF)
        unit.retry_at = now.wall + delay
        lane = self.lane(unit)
        lane.waiting[unit.id] = unit
        lane.backoffs[unit.id] = now.mono + delay
        heapq.heappush(self._timers, (now.mono + delay, unit.id))

    def end_backoffs(self, now: Now) -> float:
        """Queue the units whose backoff is over. Returns when the next one ends."""
        while self._timers:
            due, id = self._timers[0]
            unit = self.units.get(id)
            # An entry outlives its backoff when the unit was held, re-queued or cancelled meanwhile.
            if unit and self.lane(unit).backoffs.get(id) == due:
                if due > now.mono:
                    return due
                self.move(unit, Move.REQUEUE)
                self.enqueue(unit)
            heapq.heappop(self._timers)
        return math.inf
