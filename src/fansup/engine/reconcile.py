"""Bringing the scheduler's units into line with the plan: at start-up, at each result, and as phases open."""

import os
from collections import ChainMap, Counter
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from fansup.common.errors import UserError
from fansup.common.text import plural, some_of
from fansup.common.time import Now
from fansup.core.events import EventQueue
from fansup.core.model import Unit
from fansup.core.scheduler import Scheduler
from fansup.core.states import SETTLED, State
from fansup.engine.children import Children
from fansup.engine.config import RunConfig
from fansup.engine.forecast import earlier_in, with_dropped
from fansup.engine.jobs import JobFactory, Units
from fansup.engine.plan_diff import Changes, Differ
from fansup.engine.store import Store
from fansup.engine.worktrees.steps import after_move
from fansup.journal.rows import Attempt, ControlTotals, Intent
from fansup.plan.pipelines import derive
from fansup.plan.schema import MOST_UNITS


class Reconciler:
    def __init__(
        self,
        config: RunConfig,
        scheduler: Scheduler,
        events: EventQueue,
        store: Store,
        children: Children,
        jobs: JobFactory,
    ) -> None:
        self._config, self._plan, self._scheduler, self._events = config, config.plan, scheduler, events
        self._store, self._children, self._jobs = store, children, jobs
        self._stored = {unit.id: self._located(unit) for unit in store.journal.units()}
        self._open = {attempt.unit: attempt for attempt in store.journal.open_attempts()}
        self._differ = Differ(
            active=scheduler.units,
            stored=self._stored,
            open_attempts=self._open,
            derive=self._derive,
            has_changed=self._has_changed,
            retry_failed=config.options.retry_failed,
            rerun_changed=config.options.rerun_changed,
        )
        self._changed: set[str] = set()
        self._restart_if: dict[str, tuple[State, ...]] = {}
        """An adopted unit is run again if it ends in one of these states, as this run's flags ask."""
        self._lands = False
        """Only a supervisor puts done units into a merge queue, so `ctl` can drop one before that."""
        self.tally: Counter[str] = Counter()
        self.to_adopt: list[tuple[Unit, Attempt]] = []

    def start(self, now: Now) -> None:
        """Apply the plan to the journal's units, as `fansup run` does."""
        self._restore(now)
        self._lands = True
        self.apply(self._differ.whole_plan(self._planned(), now.wall), now)
        dropped = (unit for unit in self._stored.values() if unit.gone)
        self._scheduler.remember(with_dropped(earlier_in(self._store.journal), dropped))
        while opened := self._scheduler.open_next():
            self.phase_opened(opened.phase, now, warn=False)

    def load(self, now: Now) -> None:
        """Give the scheduler the plan's units as they are stored. Nothing is restarted or marked gone."""
        self._restore(now)
        changes = replace(self._differ, has_changed=lambda *_: False).additions(self._planned(), now.wall)
        self.apply(replace(changes, restart=set()), now)

    def fed_by(self, unit: Unit, now: Now) -> Changes:
        """What the unit's new result adds to later phases. Apply it once the unit is done."""
        self._jobs.forget_results(unit)
        return self._differ.additions(self._derive(unit, self._scheduler.units), now.wall)

    def phase_opened(self, phase: str, now: Now, warn: bool = True) -> None:
        self._jobs.forget_results()
        if self._plan.phases[phase].fans_in:
            self.apply(self._differ.opened_phase(phase), now, warn)

    def attempt_ended(self, unit: Unit) -> None:
        if (State.FAILED if unit.doubt else unit.state) in self._restart_if.pop(unit.id, ()):
            self._scheduler.steering.requeue(unit)

    def apply(self, changes: Changes, now: Now, warn: bool = False) -> None:
        """With `warn`, tell the user of changed units that stay as they are."""
        scheduler, options = self._scheduler, self._config.options
        for id, unit in changes.units.items():
            self._stored.pop(id, None)
            self._jobs.faults.pop(id, None)
            attempt = changes.adopted.get(id)
            scheduler.add(unit, now, attempt.target if attempt else None, stored=id not in changes.unsaved)
            if attempt:
                self._adopt(unit, attempt)
            if id in changes.restart:
                scheduler.steering.requeue(unit)
            elif self._lands and self._awaits_landing(unit):
                scheduler.steering.send_to_land(unit)
        for unit in changes.changed:
            if unit.id in changes.restart and unit.id not in changes.units:
                scheduler.steering.requeue(unit)
        self._jobs.faults.update(changes.faults)
        self._restart_if.update(dict.fromkeys(changes.restart_when_ended, (State.DONE, State.FAILED)))
        if unlanded := [unit.id for unit in changes.gone if self._awaits_landing(unit)]:
            self._events.warn(f"The plan no longer names {some_of(unlanded)}, whose work has not landed.")
        for unit in changes.gone:
            if not (scheduler.has_slot(unit.id) or scheduler.is_reserved(unit.id)):
                self._retire(unit)
        if any(unit.branch and unit.id in changes.restart for unit in changes.changed):
            self._events.warn(
                "Changed units run again in their worktrees, on top of their earlier work. "
                "--fresh would start every unit from HEAD."
            )
        changed = Counter(unit.phase for unit in changes.changed if unit.id not in self._changed)
        self._changed.update(unit.id for unit in changes.changed)
        self.tally.update(new=changes.new, changed=changed.total(), adopted=len(changes.adopted))
        for phase, count in changed.items() if warn and not options.rerun_changed else ():
            self._events.warn(
                f"{phase} has {plural(count, 'unit')} whose input has changed. See --rerun-changed."
            )

    def _awaits_landing(self, unit: Unit) -> bool:
        is_committed = unit.branch and unit.state is State.DONE
        phase = self._plan.phases.get(unit.phase)
        return bool(is_committed and phase and phase.spec.land and not unit.has_landed)

    def _restore(self, now: Now) -> None:
        journal = self._store.journal
        self._scheduler.restore(journal.limits(), now)
        controls = journal.get("controls", ControlTotals) or ControlTotals()
        self._scheduler.spend(controls.tokens, controls.cost_usd, controls.cost_estimated)
        for unit in self._stored.values():
            if unit.tokens or unit.cost_usd is not None:
                self._scheduler.spend(unit.tokens, unit.cost_usd, unit.cost_estimated)

    def _planned(self) -> Iterator[Unit]:
        """Take the units out of the plan, so that a large run does not hold them twice in memory."""
        for name in self._plan.order:
            units, former = self._plan.units.pop(name, []), self._plan.phases[name].former
            yield from (self._as_stored(unit, former.get(unit.id)) for unit in units) if former else units

    def _as_stored(self, unit: Unit, former: Unit | None) -> Unit:
        """A mended reading changes an id. A unit that has run keeps its old one, so it is not run again."""
        stored, options = self._stored.get(former.id) if former else None, self._config.options
        if not (former and stored) or stored.gone:
            return unit
        is_asked_for = options.rerun_changed or (options.retry_failed and stored.state is State.FAILED)
        if stored.id not in self._open and (stored.state not in SETTLED or is_asked_for):
            return unit
        self._events.warn(
            f"{unit.phase} has units that ran with a path in git's quoting, and they keep those ids. "
            "--rerun-changed runs them with the real path."
        )
        return former

    def _located(self, unit: Unit) -> Unit:
        """A unit whose directory is gone is set up again. A done one keeps a path, for later phases."""
        if not unit.prepared or os.path.isdir(unit.cwd or ""):
            return unit
        cwd = after_move(self._config.folder, unit) if unit.state is State.DONE else None
        return structs.replace(unit, prepared=False, cwd=cwd)

    def _derive(self, source: Unit, units: Units) -> Iterator[Unit]:
        for phase in self._plan.phases.values():
            if phase.source == source.phase:
                # The length of a ChainMap costs a pass over all its keys.
                room = MOST_UNITS - sum(map(len, getattr(units, "maps", [units])))
                yield from derive(phase, self._jobs.view(source, units), room, self._events.warn)

    def _has_changed(self, unit: Unit, units: Units) -> bool:
        if self._plan.phases[unit.phase].fans_in and not self._scheduler.is_open(unit.phase):
            return False
        # A dependency may come later in the plan, and so not have been matched yet.
        units = ChainMap(units, self._stored) if unit.after else units  # type: ignore[arg-type]
        try:
            return self._jobs.job(unit, units, choice=0).definition != unit.definition
        except UserError:
            return True

    def _adopt(self, unit: Unit, attempt: Attempt) -> None:
        del self._open[unit.id]
        self._store.journal.put_attempt(attempt)
        self.to_adopt.append((unit, attempt))
        if self._config.options.retry_failed and not self._children.child(unit.id, attempt.number).is_alive():
            self._restart_if[unit.id] = (State.FAILED,)

    def _retire(self, unit: Unit) -> None:
        """Mark a unit as gone, and end whatever an earlier supervisor left running for it."""
        children, attempt = self._children, self._open.get(unit.id)
        source = self._scheduler.units.get(unit.source or "")
        # A unit whose source is to run again is likely to come back, so it is not reported.
        self.tally["gone"] += unit.id in self._stored and (source is None or source.state is State.DONE)
        self._scheduler.retire(unit)
        self._stored[unit.id] = unit
        if attempt and self._scheduler.policy.budget_usd is not None:
            self._events.warn(
                "A unit left the plan in the middle of an attempt, so run.budget_usd may undercount."
            )
        if attempt and children.child(unit.id, attempt.number).is_alive():
            attempt.intent = attempt.intent or Intent.STOP
            self._store.journal.put_attempt(attempt)
            self._store.commit()
        if attempt or (not unit.prepared and children.child(unit.id, "setup").is_alive()):
            children.terminate_unit(unit.id)
