"""Stopping a phase whose `check` cannot pass, so that the plan's mistake is not paid for in every unit.

The check is broken if it cannot be run, or if it has failed unit after unit in the same words. That holds
only while no unit of the phase has passed it. The finished units keep their answers and wait at the check,
which is run on them again before anything more is paid for.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fansup.common.records import replace
from fansup.common.time import Now
from fansup.core.error_text import same_words, without_names
from fansup.core.events import Resumed, Tripped
from fansup.core.model import Unit
from fansup.core.outcomes import COULD_NOT_RUN, LocalVerdict
from fansup.core.phases import PhaseState
from fansup.core.records import Stage
from fansup.core.scheduler.holds import Holds
from fansup.core.scheduler.part import SchedulerPart
from fansup.core.scheduler.slots import Slot
from fansup.core.scheduler.trip_breaker import Trips
from fansup.core.states import SETTLED, State
from fansup.core.trips import OF_A_PHASE, Trip, TripKind

ADVICE = (
    "No unit has passed this check. Mend it; finished work is then checked again, and not paid for twice."
)
_TIMINGS = re.compile(r"\d+(?:\.\d+)? ?(?:ms|s|seconds?)\b")


def _plain(printed: str, unit: Unit) -> str:
    return _TIMINGS.sub("", without_names(printed, unit))


@dataclass(eq=False)
class BrokenChecks(SchedulerPart):
    holds: Holds
    trips: Trips
    _streaks: dict[str, tuple[str, list[Unit]]] = field(default_factory=dict)
    """For each phase, what the check printed for the latest failed units, and those units."""

    def stops_the_phase(self, slot: Slot, verdict: LocalVerdict, is_final: bool, now: Now) -> bool:
        """Judge a failed check. `is_final` says that the unit would be marked failed for it."""
        unit, phase = slot.unit, slot.phase
        if verdict.check_code is None or phase.has_passed:
            return False
        is_broken = verdict.check_code in COULD_NOT_RUN
        if before := unit.retries.rechecks:
            # If the check says what it did before, the user has asked for the agent in spite of that.
            is_final = not same_words(_plain(before, unit), _plain(verdict.evidence, unit))
        if not (units := [unit] if is_broken else self._extend_streak(slot, verdict) if is_final else []):
            return False
        self.queue.put(unit, verdict.failure)
        if is_new := phase.stopped_by is None:
            scope, advice = OF_A_PHASE + phase.name, ADVICE
            if is_broken:
                advice += f" If the fault is {unit.id}'s own, `ctl redo` or `ctl cancel` it."
            phase.stopped_by = Trip(
                "", slot.target.pool, TripKind.STREAK, verdict.evidence, now.wall, scope, advice=advice
            )
            self.trips.record(phase.stopped_by)
            self._relabel(phase)
        for one in units:
            retries, talk = (
                replace(one.retries, in_streak=not is_broken),
                replace(one.conversation, resumable=True),
            )
            self.holds.put_back(one, retries, talk, replace(one.work, stage=Stage.CHECK))
        if is_new and phase.stopped_by:
            self.events.append(Tripped(phase.stopped_by, *self.queue.held_by(phase.stopped_by), waits=False))
        return True

    def _extend_streak(self, slot: Slot, verdict: LocalVerdict) -> list[Unit]:
        """Returns the units of the streak that this failure completes or joins."""
        unit, phase, length = slot.unit, slot.phase, self.policy.failure_streak
        # In a comparison, failing the check is a result like any other.
        if not length or unit.trial_of or unit.retries.in_streak:
            return []
        words, earlier = self._streaks.get(phase.name, ("", []))
        printed = _plain(verdict.printed or verdict.evidence, unit)
        if (is_same := same_words(words, printed)) and phase.stopped_by:
            return [unit]
        streak = [*(one for one in earlier if is_same and one is not unit and self._still_fails(one)), unit]
        self._streaks[phase.name] = printed, streak
        # Stop the phase only if that saves other units from being paid for.
        has_more = any(lane.has_ready() for lane in self.queue.lanes.values() if lane.phase is phase)
        return streak if len(streak) >= length and has_more else []

    def _still_fails(self, unit: Unit) -> bool:
        awaits_agent = unit.retries.rechecks and unit.state not in SETTLED and unit.id not in self.slots
        return not unit.gone and bool(awaits_agent or unit.state is State.FAILED)

    def try_again(self, now: Now, phases: Iterable[PhaseState] | None = None) -> int:
        """Have the stopped phases run their checks again. Returns how many there were."""
        stopped = [
            (phase, trip) for phase in phases or self.queue.phases.values() if (trip := phase.stopped_by)
        ]
        for phase, trip in stopped:
            self.events.append(Resumed(trip, sum(self.queue.held_by(trip))))
            trip.closed_at, phase.stopped_by = now.wall, None
            self._relabel(phase)
        return len(stopped)

    def passed(self, unit: Unit, digest: str, now: Now) -> None:
        phase = self.queue.phases[unit.phase]
        self.queue.put(unit, replace(unit.work, passed_check=digest), replace(unit.retries, rechecks=None))
        phase.passed_checks.add(digest)
        if phase.has_passed:
            self.try_again(now, [phase])

    def _relabel(self, phase: PhaseState) -> None:
        self.holds.relabel(lane for lane in self.queue.lanes.values() if lane.phase is phase)
