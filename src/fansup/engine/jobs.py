"""Rendering a unit into a job, from its item, its source, and the results of earlier phases."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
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

Units = Mapping[str, Unit]


class JobFactory:
    """Each method is given the run's units, because a diff renders units that the scheduler lacks as yet."""

    def __init__(self, plan: Plan, journal: Journal) -> None:
        self._plan, self._journal = plan, journal
        self.faults: dict[str, str] = {}
        """The error of each unit that stands for an unusable part of its source's result."""
        self._writers: dict[Path, str] = {}
        self._done: dict[str, list[Context]] = {}
        """The done units of each phase, for as long as none of their results changes."""
        # The units of one source are rendered one after another, and its result may be large.
        self._result = lru_cache(maxsize=16)(self._read_result)

    def job(self, unit: Unit, units: Units) -> Job:
        if fault := self.faults.get(unit.id):
            raise JobError(fault)
        phase = self._plan.phases[unit.phase]
        phases = {name: self._done_in(name, units) for name in phase.earlier} if phase.fans_in else {}
        context = {"item": unit.item, "vars": self._plan.vars, "phases": phases}
        if source := units.get(unit.source or ""):
            context["source"] = self.view(source, units)
        job = phase.job(unit, context)
        if job.output and (other := self._writers.setdefault(job.output, unit.id)) != unit.id:
            if other in units:
                raise same_output(phase, other, unit.id, job.output)
            self._writers[job.output] = unit.id
        return job

    def view(self, unit: Unit, units: Units) -> Context:
        """A done unit as the templates of later phases see it."""
        source = units.get(unit.source or "")
        return {
            "id": unit.id,
            "item": unit.item,
            "result": self._result(unit.id, unit.phase),
            "cwd": unit.cwd,
            "branch": unit.branch,
            "source": self.view(source, units) if source else None,
        }

    def forget_results(self, phase: str | None = None) -> None:
        """Drop what was cached of one phase's results, or of all."""
        self._result.cache_clear()
        for name in [phase] if phase else list(self._done):
            self._done.pop(name, None)

    def _read_result(self, id: str, phase: str) -> object:
        result = self._journal.result(id)
        # The plan may have asked for JSON only after the unit ran, which should not cost a second run.
        if isinstance(result, str) and self._plan.phases[phase].spec.result == "json":
            with suppress(NoJson):
                return find_json(result)
        return result

    def _done_in(self, phase: str, units: Units) -> list[Context]:
        if phase not in self._done:
            ordered = in_plan_order(units.values(), self._plan.phases)
            done = (unit for unit in ordered if unit.phase == phase and unit.state is State.DONE)
            self._done[phase] = [self.view(unit, units) for unit in done]
        return self._done[phase]
