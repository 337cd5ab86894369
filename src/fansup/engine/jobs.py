"""What a unit's templates see: its item, its source, and the results of earlier phases."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from fansup.core.model import Unit
from fansup.core.states import State
from fansup.journal.database import Journal
from fansup.journal.order import in_plan_order
from fansup.plan.answers import NoJson, find_json
from fansup.plan.load import Plan
from fansup.plan.templates.template import Context


class Contexts:
    def __init__(self, plan: Plan, units: Mapping[str, Unit], journal: Journal) -> None:
        self._plan, self._units, self._journal = plan, units, journal
        self._done: dict[str, list[Context]] = {}
        """By phase, for as long as none of its results changes."""
        # The units of one source are rendered one after another, and its result may be large.
        self._result = lru_cache(maxsize=16)(self._read_result)

    def forget(self) -> None:
        """A phase is opening, and must gather its input anew."""
        self._result.cache_clear()
        self._done.clear()

    def renew(self, unit: Unit) -> None:
        """This one unit has a new result."""
        self._result.cache_clear()
        self._done.pop(unit.phase, None)

    def _read_result(self, id: str) -> object:
        result = self._journal.result(id)
        # The plan may have asked for JSON only after the unit ran, which should not cost a second run.
        if isinstance(result, str) and self._plan.phases[self._units[id].phase].spec.result == "json":
            with suppress(NoJson):
                return find_json(result)
        return result

    def view(self, unit: Unit) -> Context:
        source = self._units.get(unit.source or "")
        return {
            "id": unit.id,
            "item": unit.item,
            "result": self._result(unit.id),
            "cwd": unit.cwd,
            "branch": unit.branch,
            "source": self.view(source) if source else None,
        }

    def of(self, unit: Unit) -> Context:
        phase = self._plan.phases[unit.phase]
        phases = {name: self._done_in(name) for name in phase.earlier} if phase.fans_in else {}
        context = {"item": unit.item, "vars": self._plan.vars, "phases": phases}
        source = self._units.get(unit.source or "")
        return context | {"source": self.view(source)} if source else context

    def _done_in(self, phase: str) -> list[Context]:
        if phase not in self._done:
            units = in_plan_order(self._units.values(), self._plan.phases)
            self._done[phase] = [self.view(u) for u in units if u.phase == phase and u.state is State.DONE]
        return self._done[phase]
