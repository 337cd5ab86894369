"""How the first releases read a phase's items, where that differs. A stored run is not changed unasked."""

from dataclasses import dataclass, field
from typing import Protocol

from fansup.core.model import Unit


@dataclass
class Difference:
    """Each set has the ids of units, or those of items, which stand for all of their trials."""

    added: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)
    adds_all: bool = False
    drops_all: bool = False
    reread: set[str] = field(default_factory=set)
    """Those whose item had other content."""
    renamed: dict[str, Unit] = field(default_factory=dict)
    """For a unit whose path was left in git's quoting, the unit as it was made then."""

    def note(self, id: str, is_kept: bool, was_kept: bool) -> None:
        if is_kept != was_kept:
            (self.added if is_kept else self.dropped).add(id)

    def adds(self, unit: Unit) -> bool:
        return self.adds_all or unit.id in self.added or unit.trial_of in self.added

    def drops(self, unit: Unit) -> bool:
        return self.drops_all or unit.id in self.dropped or unit.trial_of in self.dropped

    def rereads(self, unit: Unit) -> bool:
        return (unit.trial_of or unit.id) in self.reread


class StoredRun(Protocol):
    """What a phase asks about the differences that show only once other phases have results."""

    def fed(self, phase: str, source: str, units: list[Unit], difference: Difference) -> list[Unit]:
        """The units that a result is to feed, given those that it feeds as it is read now."""

    def is_wanted(self, phase: str, now: bool) -> bool:
        """Decide a `when` that used to give the opposite of what it gives `now`."""
