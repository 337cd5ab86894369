"""Which units still wait for others. Counts are kept as units move, so that the gate never looks."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from fansup.core.model import Unit
from fansup.core.states import SETTLED, Reason, State


class Dependencies:
    def __init__(self, renews: bool) -> None:
        """With `renews`, a done unit may yet run again, so it counts only once its own dependencies end."""
        self._renews = renews
        self._dependents: defaultdict[str, dict[str, Unit]] = defaultdict(dict)
        self._done: Counter[str] = Counter()
        self._lost: Counter[str] = Counter()
        """For each unit, how many of its dependencies are done, and how many have ended in another way."""
        self._counted: dict[str, Counter[str] | None] = {}
        """Which of those two each dependency is counted in."""
        self.to_review: dict[str, Unit] = {}
        """The units for which `are_met` or `are_lost` may have changed."""

    def are_met(self, unit: Unit) -> bool:
        return not unit.after or self._done[unit.id] == len(unit.after)

    def are_lost(self, unit: Unit) -> bool:
        return bool(unit.after and self._lost[unit.id])

    def dependents(self, id: str) -> Iterable[Unit]:
        return self._dependents[id].values() if id in self._dependents else ()

    def add(self, unit: Unit, known: Iterable[Unit]) -> None:
        """`known` are those of the unit's dependencies that the run has so far."""
        for other in known:
            self._counted.setdefault(other.id, self._tally_of(other))
        for id in unit.after:
            self._dependents[id][unit.id] = unit
            if (tally := self._counted.get(id)) is not None:
                tally[unit.id] += 1
        self.recount(unit)

    def remove(self, unit: Unit) -> None:
        for id in unit.after:
            del self._dependents[id][unit.id]
        del self._done[unit.id], self._lost[unit.id]
        self.to_review.pop(unit.id, None)

    def recount(self, unit: Unit) -> None:
        """Count the unit by its present state."""
        waiting = [unit]
        while waiting:
            if (unit := waiting.pop()).id not in self._dependents:
                continue
            old, new = self._counted.get(unit.id), self._tally_of(unit)
            self._counted[unit.id] = new
            for other in self._dependents[unit.id].values() if old is not new else ():
                before = self.are_met(other), self.are_lost(other)
                for tally, step in (old, -1), (new, 1):
                    if tally is not None:
                        tally[other.id] += step
                if before != (self.are_met(other), self.are_lost(other)):
                    self.to_review[other.id] = other
                waiting.append(other)

    def _tally_of(self, unit: Unit) -> Counter[str] | None:
        if unit.gone:
            return None
        if unit.state is State.DONE:
            is_sure = not self._renews or self._done[unit.id] + self._lost[unit.id] == len(unit.after)
            return self._done if is_sure else None
        return self._lost if unit.state in SETTLED or unit.reason is Reason.DEPENDENCY else None
