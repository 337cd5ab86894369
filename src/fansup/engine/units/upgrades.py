"""A stored run keeps the units that it had, where this release reads its items in another way."""

from collections.abc import Container, Iterator
from dataclasses import dataclass

from fansup.core.events import EventQueue
from fansup.core.model import Unit
from fansup.core.states import SETTLED, State
from fansup.engine.run.config import RunConfig
from fansup.engine.units.jobs import Units


@dataclass(frozen=True)
class Upgrades:
    config: RunConfig
    events: EventQueue
    stored: Units
    open_attempts: Container[str]

    def planned(self) -> Iterator[Unit]:
        """Take the units out of the plan, so that a large run does not hold them twice in memory."""
        for name in self.config.plan.order:
            units, former = self.config.plan.units.pop(name, []), self.config.plan.phases[name].former
            yield from (self._as_stored(unit, former.get(unit.id)) for unit in units) if former else units

    def _as_stored(self, unit: Unit, former: Unit | None) -> Unit:
        """Unquoting a git path changes its unit's id. A unit that has run keeps the old id, and its work."""
        stored, options = self.stored.get(former.id) if former else None, self.config.options
        if not (former and stored) or stored.gone:
            return unit
        is_asked_for = options.rerun_changed or (options.retry_failed and stored.state is State.FAILED)
        if stored.id not in self.open_attempts and (stored.state not in SETTLED or is_asked_for):
            return unit
        self.events.warn(
            f"{unit.phase} has units that ran with a path in git's quoting, and they keep those ids. "
            "--rerun-changed runs them with the real path."
        )
        return former
