"""Choosing among a unit's choices: the phase's own agent and model, and then each of its `fallback`.

- Each start goes to the first choice that is open. One that is out is still probed, so work returns to it.
- A limit that resets soon, or an outage that has just begun, is waited out.
- A unit that has begun on one agent and pool stays there for as long as that is open.
- A unit that has moved on for its own failure never moves back.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fansup.common.records import replace
from fansup.common.time import Now
from fansup.core.choices import Choice, Trigger
from fansup.core.events import FellBack
from fansup.core.model import Unit
from fansup.core.overview import Chain, ChoiceState
from fansup.core.records import Retries
from fansup.core.scheduler.part import SchedulerPart
from fansup.core.scheduler.pools.breaker_probes import Breaker
from fansup.core.scheduler.unit_queue import Lane, Route
from fansup.core.trips import Trip, TripKind

_MOST_CHAINS_SHOWN = 8


class _Obstacle(NamedTuple):
    trigger: Trigger
    trip: Trip | None
    lasts: bool
    """It will last too long to be waited out."""

    @property
    def ends_at(self) -> float:
        """An outage may end at any moment, and a limit without a reset time perhaps never."""
        return (self.trip.resets_at or math.inf) if self.trip else -math.inf


@dataclass(eq=False)
class Router(SchedulerPart):
    now: Now = Now(0, 0)  # noqa: RUF009
    _in_use: dict[tuple[str, tuple[Choice, ...], int], int] = field(default_factory=dict)
    """The choice that was last announced, for each phase, list of choices and lowest choice allowed."""
    _escalations: set[FellBack] = field(default_factory=set)

    def refresh(self, now: Now) -> list[Lane]:
        """Point each lane at the choice for its next start. Returns the lanes whose route has changed."""
        self.now, changed = now, []
        for lane in self.queue.lanes.values():
            before, lane.route = lane.route, None
            route = self.route(lane)
            if before is None or before.choice != route.choice or before.trip is not route.trip:
                changed.append(lane)
        return changed

    def route(self, lane: Lane) -> Route:
        if lane.route is None:
            lane.route = route = self._find_route(lane)
            passed = (number for number in route.passed if number != route.choice)
            lane.choice = next((n for n in passed if self._wants_a_probe(lane.choices[n])), route.choice)
            lane.target = lane.choices[lane.choice]
        return lane.route

    def _find_route(self, lane: Lane) -> Route:
        allowed = range(lane.floor, len(lane.choices))
        own = [
            number
            for number in allowed
            if ((choice := lane.choices[number]).agent, choice.pool) == lane.begun_on
            and (number == lane.floor or choice.on != (Trigger.FAILURE,))
        ]
        if own and not (route := self._walk(lane.choices, own)).all_out:
            return route
        return self._walk(lane.choices, allowed)

    def _walk(self, choices: tuple[Choice, ...], numbers: Iterable[int]) -> Route:
        out: dict[int, _Obstacle] = {}
        for number in numbers:
            if out and not any(obstacle.trigger in choices[number].on for obstacle in out.values()):
                continue
            obstacle = self._obstacle(choices[number])
            if obstacle is None or not obstacle.lasts:
                return Route(number, obstacle and obstacle.trip, tuple(out))
            out[number] = obstacle
        soonest = min(out, key=lambda number: out[number].ends_at)
        return Route(soonest, out[soonest].trip, tuple(out), all_out=True)

    def _obstacle(self, choice: Choice) -> _Obstacle | None:
        pool, policy = self.pools[choice.pool], self.policy
        if breakers := pool.covering(choice):
            last = max(breakers, key=lambda breaker: breaker.trip.resets_at or math.inf)
            return _Obstacle(Trigger.LIMIT, last.trip, self._lasts(last))
        if pool.health.outage:
            age = self.now.mono - pool.health.outage.since.mono
            return _Obstacle(Trigger.OUTAGE, None, age >= min(policy.fallback_after, policy.max_wait))
        return None

    def _lasts(self, breaker: Breaker) -> bool:
        """The wait is measured from the trip, so that work does not stop again as the reset comes near."""
        trip, policy = breaker.trip, self.policy
        if trip.kind is TripKind.STREAK:
            return False  # A streak points to a mistake in the plan, which another choice would only hide.
        if trip.resets_at is None:
            return True
        if policy.on_limit != "wait":
            # The run will not wait for the reset, but it does wait for a probe of one that has passed.
            return trip.resets_at > breaker.since.wall or not breaker.probes.requested
        overdue = self.now.mono - breaker.since.mono >= policy.fallback_after + policy.reset_margin
        return overdue or trip.resets_at - breaker.since.wall >= min(policy.fallback_after, policy.max_wait)

    def _wants_a_probe(self, choice: Choice) -> bool:
        pool, now = self.pools[choice.pool], self.now
        for breaker in pool.covering(choice) if self.policy.on_limit == "exit" else ():
            breaker.probe_at_reset(now)
        gates = pool.probe_gates(choice)
        is_free = max(pool.throttled_until, pool.leased_until(choice, now)) <= now.mono
        return is_free and all(probes.opens_at(now) <= now.mono for probes in gates)

    def announce(self, unit: Unit) -> None:
        """The unit is at work on its choice. If new starts now go there and did not before, say so."""
        choice, floor = unit.routing.choice, unit.routing.floor
        if choice == (before := self._in_use.get(key := (unit.phase, unit.choices, floor), floor)):
            return
        route = self._walk(unit.choices, range(floor, len(unit.choices)))
        if not route.all_out and choice == route.choice:
            self._in_use[key], obstacle = choice, self._obstacle(unit.choices[before])
            why = obstacle.trigger if obstacle and choice > before else "reopened"
            self.events.append(FellBack(unit.phase, unit.choices[before].name, unit.target.name, why))

    def stronger(self, unit: Unit) -> int | None:
        """The choice that the unit goes to if it fails by its own doing, if it has one left."""
        on_failure = [number for number, choice in enumerate(unit.choices) if Trigger.FAILURE in choice.on]
        failed_at = unit.routing.choice if unit.routing.choice in on_failure else unit.routing.floor
        return next((number for number in on_failure if number > failed_at), None)

    def escalate(self, unit: Unit, floor: int) -> None:
        """Move a unit up to that choice, where it has its retries again."""
        self.queue.take(unit)
        routing = replace(unit.routing, floor=floor, escalated_for=unit.failure.message or "it failed")
        self.queue.put(
            unit, routing, Retries(in_streak=unit.retries.in_streak, spent_before=unit.retries.spent_before)
        )
        event = FellBack(unit.phase, unit.target.name, unit.choices[floor].name, Trigger.FAILURE)
        if event not in self._escalations:
            self._escalations.add(event)
            self.events.append(event)

    def chains(self) -> list[Chain]:
        """The state of every choice, for the phases that have a fallback and units left."""
        lanes = (lane for lane in self.queue.lanes.values() if lane.choices[1:] and lane.phase.unfinished)
        unique = list(dict.fromkeys((lane.phase.name, lane.choices) for lane in lanes))
        return [self._chain(phase, choices) for phase, choices in unique[:_MOST_CHAINS_SHOWN]]

    def _chain(self, phase: str, choices: tuple[Choice, ...]) -> Chain:
        route, states = self._walk(choices, range(len(choices))), []
        for number, choice in enumerate(choices):
            obstacle = self._obstacle(choice)
            state = obstacle.trigger.value if obstacle else "in use" if number == route.choice else "open"
            limit = obstacle.trip.id if obstacle and obstacle.trip else None
            states.append(ChoiceState(choice.agent, choice.model, choice.pool, state, limit))
        return Chain(phase, states, route.trip.id if route.trip else None)
