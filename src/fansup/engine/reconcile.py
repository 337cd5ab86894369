"""Matching the plan's units to the journal's, by id: what is new, changed, gone, or still running."""

import os
from collections import Counter
from pathlib import Path

from fansup.common.errors import UserError
from fansup.common.text import plural
from fansup.common.time import Now
from fansup.core.model import Unit
from fansup.core.phases import PhaseStatus
from fansup.core.states import Reason, State
from fansup.engine.jobs import Contexts
from fansup.engine.run import Run
from fansup.engine.stages.worktrees import after_move
from fansup.journal.rows import Attempt, Intent
from fansup.plan.job import Job, JobError
from fansup.plan.pipelines import derive
from fansup.plan.preflight import same_output
from fansup.plan.schema import MOST_UNITS


class Roster:
    def __init__(self, run: Run) -> None:
        self._run, self._plan = run, run.plan
        self._contexts = Contexts(run.plan, run.units, run.journal)
        self._absent = {unit.id: unit for unit in run.journal.units()}
        """Stored units that the plan has not named, so far."""
        self._open = {attempt.unit: attempt for attempt in run.journal.open_attempts()}
        self._faults: dict[str, str] = {}
        self._outputs: dict[Path, str] = {}
        self._changed: set[str] = set()
        self._due_again: dict[str, tuple[State, ...]] = {}
        self.tally: Counter[str] = Counter()
        self.adopted: list[tuple[Unit, Attempt]] = []
        """Attempts of an earlier supervisor, for this one to follow."""

    def populate(self, now: Now) -> None:
        run, stored = self._run, self._absent.values()
        run.tokens = sum(unit.tokens for unit in stored)
        run.reports_cost = any(unit.cost_usd is not None for unit in stored)
        run.scheduler.restore(run.journal.limits(), sum(unit.cost_usd or 0 for unit in stored), now)
        for name in self._plan.order:
            for unit in self._plan.units.pop(name, ()):
                self._add(unit, now)
            if source := self._plan.phases[name].source:
                for unit in list(run.units.values()):
                    if unit.phase == source and unit.state is State.DONE:
                        self._derive(name, unit, now)
        while opened := run.scheduler.open_next():
            self.opened(opened.phase, now, quietly=True)
        if not run.options.visiting:
            self._mark_gone(now)

    def _mark_gone(self, now: Now) -> None:
        run = self._run
        for unit in self._absent.values():
            if unit.gone:
                continue
            source = run.units.get(unit.source or "")
            # A unit whose source is to run again is likely to come back.
            self.tally["gone"] += source is None or source.state is State.DONE
            unit.gone = True
            run.touch(unit)
            attempt = self._open.get(unit.id)
            if attempt and run.policy.budget_usd is not None:
                run.warn(
                    "A unit left the plan in the middle of an attempt, so run.budget_usd may undercount."
                )
            if attempt and run.child(unit.id, attempt.number).is_alive():
                attempt.intent = attempt.intent or Intent.STOP
                run.journal.put_attempt(attempt)
                run.commit()
            if attempt or (not unit.prepared and run.child(unit.id, "setup").is_alive()):
                run.reaper.terminate_all(run.mark(unit.id), now.mono)

    def _add(self, planned: Unit, now: Now) -> None:
        run = self._run
        if planned.id in run.units:
            return
        unit = self._absent.pop(planned.id, planned)
        self._faults.pop(unit.id, None)
        if planned.error:
            self._faults[unit.id] = planned.error
        if unit is planned:
            unit.queued_at = now.wall
            self.tally["new"] += 1
            run.touch(unit)
            run.take_on(unit, now)
            return
        for field in ("item", "position", "source", "pool", "family", "gone"):
            if getattr(unit, field) != getattr(planned, field):
                setattr(unit, field, getattr(planned, field))
                run.touch(unit)
        if unit.prepared and not os.path.isdir(unit.cwd or ""):
            # Later stages still name a done unit's directory.
            unit.prepared, unit.cwd = (
                False,
                after_move(run.folder, unit) if unit.state is State.DONE else None,
            )
        if attempt := self._open.pop(unit.id, None):
            unit.state, unit.reason, unit.limit = State.RUNNING, None, None
            self.adopted.append((unit, attempt))
            run.touch(unit)
            if run.options.retry_failed and not run.child(unit.id, attempt.number).is_alive():
                self._due_again[unit.id] = (State.FAILED,)
        barred = unit.reason is Reason.GUARD
        run.take_on(unit, now)
        if barred and run.options.visiting:
            run.scheduler.limits.label(unit, (Reason.GUARD, None))
        if (unit.state is State.FAILED or unit.doubt) and run.options.retry_failed:
            run.scheduler.requeue(unit)
        is_open = run.scheduler.queue.phases[unit.phase].status is PhaseStatus.OPEN
        if is_open or not self._plan.phases[unit.phase].fans_in:
            self._compare(unit)

    def _compare(self, unit: Unit) -> bool:
        """Whether the unit is found, for the first time, to differ from what it ran as."""
        if unit.definition is None or unit.state is State.CANCELLED or self._run.options.visiting:
            return False
        try:
            if self.job(unit).definition == unit.definition:
                return False
        except UserError:
            pass
        if unit.doubt:
            self._run.scheduler.requeue(unit)
        elif self._run.options.rerun_changed and unit.state in (State.DONE, State.FAILED):
            self._retire_offspring(unit)
            self._run.scheduler.requeue(unit)
        elif self._run.options.rerun_changed and unit.state is State.RUNNING:
            self._due_again[unit.id] = State.DONE, State.FAILED
        is_news = unit.id not in self._changed
        self._changed.add(unit.id)
        self.tally["changed"] += is_news
        return is_news

    def collected(self, unit: Unit) -> None:
        """An attempt has ended. If it was adopted, this run's flags could not apply to it until now."""
        if (State.FAILED if unit.doubt else unit.state) in self._due_again.pop(unit.id, ()):
            self._run.scheduler.requeue(unit)

    def _retire_offspring(self, source: Unit) -> None:
        """Its next result decides which of them come back."""
        run = self._run
        fed = [name for name, phase in self._plan.phases.items() if phase.source == source.phase]
        if not any(run.scheduler.queue.phases[name].size for name in fed):
            return
        for unit in [unit for unit in run.units.values() if unit.source == source.id]:
            if unit.id not in run.scheduler.slots:
                self._retire_offspring(unit)
                run.scheduler.remove(unit)
                unit.gone, self._absent[unit.id] = True, unit
                run.touch(unit)

    def opened(self, phase: str, now: Now, quietly: bool = False) -> None:
        self._contexts.forget()
        if self._plan.phases[phase].fans_in:
            changed = sum(map(self._compare, [u for u in self._run.units.values() if u.phase == phase]))
            if changed and not quietly:
                self._tell_changed(phase, changed)

    def _tell_changed(self, phase: str, count: int) -> None:
        if not self._run.options.rerun_changed:
            self._run.warn(
                f"{phase} has {plural(count, 'unit')} whose input has changed. See --rerun-changed."
            )

    def feed(self, unit: Unit, now: Now) -> None:
        """A unit is done: add those that it gives to later stages."""
        self._contexts.renew(unit)
        for name, phase in self._plan.phases.items():
            if phase.source == unit.phase:
                before = self.tally["changed"]
                for derived in self._derive(name, unit, now):
                    if derived.state is State.DONE:
                        self.feed(derived, now)
                if self.tally["changed"] > before:
                    self._tell_changed(name, self.tally["changed"] - before)

    def _derive(self, phase: str, source: Unit, now: Now) -> list[Unit]:
        run = self._run
        room = MOST_UNITS - len(run.units)
        planned = list(derive(self._plan.phases[phase], self._contexts.view(source), room, run.warn))
        for unit in planned:
            self._add(unit, now)
        return [run.units[unit.id] for unit in planned]

    def job(self, unit: Unit) -> Job:
        if fault := self._faults.get(unit.id):
            raise JobError(fault)
        phase = self._plan.phases[unit.phase]
        job = phase.job(unit, self._contexts.of(unit))
        if job.output and (other := self._outputs.setdefault(job.output, unit.id)) != unit.id:
            if other in self._run.units:
                raise same_output(phase, other, unit.id, job.output)
            self._outputs[job.output] = unit.id
        return job
