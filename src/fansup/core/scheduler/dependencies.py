"""Which units still wait for others. Counts are kept as units move, so that the gate never looks."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from fansup.core.model import Unit
from fansup.core.states import SETTLED, Reason, State


class Dependencies:
    def __init__(self) -> None:
        self._dependents: defaultdict[str, dict[str, Unit]] = defaultdict(dict)
        self._done: Counter[str] = Counter()
        self._lost: Counter[str] = Counter()
        """For each unit, how many of its dependencies are done, and how many have ended in another way."""
        self.to_review: dict[str, Unit] = {}
        """The units for which `are_met` or `are_lost` may have changed."""

    def are_met(self, unit: Unit) -> bool:
        return not unit.after or self._done[unit.id] == len(unit.after)

    def are_lost(self, unit: Unit) -> bool:
        return bool(unit.after and self._lost[unit.id])

    def add(self, unit: Unit, units: Mapping[str, Unit]) -> None:
        for id in unit.after:
            self._dependents[id][unit.id] = unit
            if id in units and (tally := self._tally_of(units[id])) is not None:
                tally[unit.id] += 1

    def remove(self, unit: Unit) -> None:
        for id in unit.after:
            del self._dependents[id][unit.id]
        del self._done[unit.id], self._lost[unit.id]
        self.to_review.pop(unit.id, None)

    def count(self, unit: Unit, step: int) -> None:
        """Count the unit's present state in, or with -1 out."""
        if unit.id in self._dependents and (tally := self._tally_of(unit)) is not None:
            for other in self._dependents[unit.id].values():
                before = self.are_met(other), self.are_lost(other)
                tally[other.id] += step
                if before != (self.are_met(other), self.are_lost(other)):
                    self.to_review[other.id] = other

    def _tally_of(self, unit: Unit) -> Counter[str] | None:
        if unit.state is State.DONE:
            return self._done
        return self._lost if unit.state in SETTLED or unit.reason is Reason.DEPENDENCY else None
