"""A stored run keeps the units that it had, where this release reads its items in another way.

A unit that the new reading adds waits for `--rerun-changed`. One that it drops stays if it has ended or is at
work, and otherwise never starts. Both are named.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec

from fansup.common.records import replace
from fansup.common.text import some_of
from fansup.core.events import EventQueue
from fansup.core.model import Unit
from fansup.core.states import SETTLED, State
from fansup.engine.run.config import RunConfig
from fansup.engine.units.jobs import Units
from fansup.plan.units.expand import as_planned
from fansup.plan.units.former import Difference

_MOST_NAMED = 20


class _Upgrade(msgspec.Struct, frozen=True):
    """What the first supervisor of this release found. An item that is added later is not held back."""

    at: float = 0
    """The time of the upgrade, or 0 if the run goes by the present reading alone."""
    differing: frozenset[str] = frozenset()
    """The units that differed then, of those that are known before the run."""


@dataclass(eq=False)
class Upgrades:
    config: RunConfig
    events: EventQueue
    stored: Units
    open_attempts: Container[str]

    def __post_init__(self) -> None:
        self._quoted: set[str] = set()
        """The units that were found to keep an id in git's quoting, which a reload must not take away."""
        path, options = self.config.folder.path / "upgrade.json", self.config.options
        is_over = not self.stored or (options.rerun_changed and not self.config.only)
        known = _Upgrade() if is_over else _read(path)
        self._had = {} if known and not known.at else {u.id: u for u in self.stored.values() if not u.gone}
        """The run's units when this supervisor began. `stored` loses each one that joins the scheduler."""
        self._at_work = {id for id in self._had if id in self.open_attempts}
        self._by_source: defaultdict[tuple[str, str | None], list[Unit]] = defaultdict(list)
        for unit in self._had.values():
            self._by_source[unit.phase, unit.source].append(unit)
        self._upgrade = known or _Upgrade(time.time(), frozenset(self._differing()))
        if self.config.is_supervisor and (is_over or not known):
            with suppress(OSError):  # Without the file, the next supervisor only holds back more.
                path.write_bytes(msgspec.json.encode(self._upgrade))

    def planned(self) -> Iterator[Unit]:
        """Take the units out of the plan, so that a large run does not hold them twice in memory."""
        plan = self.config.plan
        for phase in plan.phases.values():
            phase.stored_run = self if self._upgrade.at else None
        for name in plan.order:
            units, former = plan.units.pop(name, []), plan.phases[name].former
            if self._upgrade.differing:
                units = self._as_before(name, units, self._of_phase(name), former, self._upgrade.differing)
            renamed = former.renamed
            yield from (self._as_quoted(unit, renamed.get(unit.id)) for unit in units) if renamed else units

    def fed(self, phase: str, source: str, units: list[Unit], difference: Difference) -> list[Unit]:
        if not self._had_ended(self._had.get(source)):
            return units
        return self._as_before(phase, units, self._by_source.get((phase, source), []), difference)

    def is_wanted(self, phase: str, now: bool) -> bool:
        needed = chain.from_iterable(map(self._of_phase, self.config.plan.phases[phase].earlier))
        if not all(map(self._had_ended, needed)) or self.config.options.rerun_changed:
            return now
        if now:
            self._name(phase, "adds", [f"the units of {phase}"], "They wait for --rerun-changed.")
            return False
        has_begun = any(map(self._has_work, own := self._of_phase(phase)))
        remedy = "They stay until --rerun-changed." if has_begun else "They will not start."
        self._name(phase, "drops", [unit.id for unit in own], remedy)
        return has_begun

    def _differing(self) -> Iterator[str]:
        for name, units in self.config.plan.units.items():
            former = self.config.plan.phases[name].former
            yield from (unit.id for unit in self._of_phase(name) if former.drops(unit))
            for unit in units:
                had = self._had.get(unit.id)
                if (had.after != unit.after or former.rereads(unit)) if had else former.adds(unit):
                    yield unit.id

    def _as_before(
        self,
        phase: str,
        units: list[Unit],
        had: list[Unit],
        difference: Difference,
        differing: Container[str] | None = None,
    ) -> list[Unit]:
        def is_held(unit: Unit) -> bool:
            return (differing is None or unit.id in differing) and not self._is_asked_for(unit)

        planned = {unit.id: unit for unit in units}
        added = [u.id for u in units if difference.adds(u) and u.id not in self._had and is_held(u)]
        dropped = [u for u in had if difference.drops(u) and u.id not in planned and is_held(u)]
        kept = {unit.id: as_planned(unit) for unit in dropped if self._has_work(unit)}
        self._name(phase, "adds", added, "They wait for --rerun-changed.")
        self._name(phase, "drops", kept, "They stay until --rerun-changed.")
        self._name(phase, "drops", [u.id for u in dropped if u.id not in kept], "They will not start.")
        for id in added:
            del planned[id]
        # A prompt may show what the unit came after, so new dependencies would make it count as changed.
        for old in had:
            if (unit := planned.get(old.id)) and self._has_work(old) and is_held(old):
                item = old.item if difference.rereads(unit) else unit.item
                planned[old.id] = replace(unit, after=old.after, item=item)
        return list(_closed_up(planned | kept, units))

    def _of_phase(self, name: str) -> list[Unit]:
        return [unit for (phase, _), units in self._by_source.items() if phase == name for unit in units]

    def _has_work(self, unit: Unit) -> bool:
        return unit.state in SETTLED or unit.id in self._at_work

    def _had_ended(self, unit: Unit | None) -> bool:
        return bool(unit and unit.state in SETTLED and (unit.times.ended_at or 0) < self._upgrade.at)

    def _is_asked_for(self, unit: Unit) -> bool:
        options, only = self.config.options, self.config.only
        is_named = options.rerun_changed or (options.retry_failed and unit.state is State.FAILED)
        return is_named and (not only or only(unit.id))

    def _name(self, phase: str, verb: str, ids: Collection[str], remedy: str) -> None:
        if ids:
            self.events.warn(
                f"This release reads the items or the `when` of {phase} in another way, "
                f"which {verb} {some_of(list(ids), _MOST_NAMED)}. {remedy}"
            )

    def _as_quoted(self, unit: Unit, former: Unit | None) -> Unit:
        """Unquoting a git path changes its unit's id. A unit that has run keeps the old id, and its work."""
        if not former:
            return unit
        stored = self.stored.get(former.id)
        has_ended = stored and stored.state in SETTLED and not self._is_asked_for(stored)
        if stored and not stored.gone and (has_ended or stored.id in self.open_attempts):
            self._quoted.add(former.id)
        if former.id not in self._quoted:
            return unit
        self.events.warn(
            f"{unit.phase} has units that ran with a path in git's quoting, and they keep those ids. "
            "--rerun-changed runs them with the real path."
        )
        return former


def _closed_up(units: dict[str, Unit], every: Iterable[Unit]) -> Iterator[Unit]:
    """A unit that came after one that is held back comes after that one's dependencies instead."""
    held = {unit.id: unit.after for unit in every if unit.id not in units}
    for unit in units.values():
        found, waiting = dict.fromkeys(unit.after), list(unit.after)
        while waiting:
            more = [id for id in held.get(waiting.pop(), ()) if id not in found]
            found.update(dict.fromkeys(more))
            waiting += more
        after = tuple(id for id in found if id in units)
        yield unit if after == unit.after else replace(unit, after=after)


def _read(path: Path) -> _Upgrade | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Upgrade)
    except (OSError, msgspec.DecodeError):
        return None
