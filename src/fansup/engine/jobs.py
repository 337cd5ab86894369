"""Rendering a unit into a job, from its item, its source, and the results of earlier phases."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fansup.core.model import Unit
from fansup.core.states import State
from fansup.journal.database import Journal
from fansup.journal.order import in_plan_order
from fansup.plan.answers import NoJson, find_json
from fansup.plan.job import Job, JobError
from fansup.plan.load import Plan
from fansup.plan.preflight import same_output
from fansup.plan.templates.template import Context
from fansup.plan.templates.views import MORE_FIELDS, UNIT_FIELDS, View

Units = Mapping[str, Unit]
_CACHED_RESULTS = 16


class JobFactory:
    """Each method is given the run's units, because a diff renders units that the scheduler lacks as yet."""

    def __init__(self, plan: Plan, journal: Journal) -> None:
        self._plan, self._journal = plan, journal
        self.faults: dict[str, str] = {}
        """The error of each unit that stands for an unusable part of its source's result."""
        self.briefs: dict[str, str] = {}
        """The hand-over for each unit that has been prepared for one, until it starts."""
        self._writers: dict[Path, str] = {}
        self._done: dict[str, list[Context]] = {}
        """The done units of each phase, for as long as none of their results changes."""
        self._results: dict[str, object] = {}
        """The results that were read last, since the units of one source are rendered in a row."""

    def job(self, unit: Unit, units: Units, choice: int | None = None, cwd: str | None = None) -> Job:
        """Render the unit for its present choice and directory, unless others are given."""
        if fault := self.faults.get(unit.id):
            raise JobError(fault)
        phase = self._plan.phases[unit.phase]
        phases = View(
            lambda name: self._done_in(name, units), phase.earlier_in_order if phase.fans_in else ()
        )
        context = {"item": unit.item, "vars": self._plan.vars, "phases": phases}
        if source := units.get(unit.source or ""):
            context["source"] = self.view(source, units)
        if phase.for_each and phase.for_each.after:
            context["after"] = [self.view(units[id], units) for id in unit.after if id in units]
        if cwd := cwd or (unit.cwd if phase.spec.worktree else None):
            context["cwd"] = cwd
        job = phase.job(unit, context, unit.choice if choice is None else choice)
        if job.output and (other := self._writers.setdefault(job.output, unit.id)) != unit.id:
            if other in units:
                raise same_output(phase, other, unit.id, job.output)
            self._writers[job.output] = unit.id
        return job

    def view(self, unit: Unit, units: Units) -> Context:
        """A done unit as the templates of later phases see it."""

        def load(field: str) -> object:
            if field == "source":
                return self.view(source, units) if (source := units.get(unit.source or "")) else None
            return self._result(unit) if field == "result" else getattr(unit, field)

        return View(load, UNIT_FIELDS, MORE_FIELDS)

    def forget_results(self, unit: Unit | None = None) -> None:
        """Drop what was cached of one unit's result and its phase, or of all."""
        if unit:
            self._results.pop(unit.id, None)
            self._done.pop(unit.phase, None)
        else:
            self._results.clear()
            self._done.clear()

    def _result(self, unit: Unit) -> object:
        if unit.id in self._results:
            result = self._results.pop(unit.id)
        else:
            result = self._journal.result(unit.id)
            # The plan may have asked for JSON only after the unit ran, which should not cost a second run.
            if isinstance(result, str) and self._plan.phases[unit.phase].spec.result == "json":
                with suppress(NoJson):
                    result = find_json(result).value
        self._results[unit.id] = result
        if len(self._results) > _CACHED_RESULTS:
            del self._results[next(iter(self._results))]
        return result

    def _done_in(self, phase: str, units: Units) -> list[Context]:
        if phase not in self._done:
            ordered = in_plan_order(units.values(), self._plan.phases)
            done = (unit for unit in ordered if unit.phase == phase and unit.state is State.DONE)
            self._done[phase] = [self.view(unit, units) for unit in done]
        return self._done[phase]
