"""Carrying out the user's commands. Each returns a line on what it did, or raises UserError."""

from collections.abc import Iterable

from fansup.common.errors import UserError
from fansup.common.text import plural
from fansup.common.time import format_duration
from fansup.core import commands
from fansup.core.model import Unit
from fansup.core.states import State
from fansup.engine.attempt.launcher import Work
from fansup.engine.reconcile import Roster
from fansup.engine.run import Run, now
from fansup.engine.snapshot import find_unit
from fansup.engine.stages.results import Result
from fansup.engine.stages.step import StepFailed, Steps
from fansup.engine.stages.worktrees import path_of
from fansup.journal.rows import Intent
from fansup.plan.answers import NoJson


class Steering:
    def __init__(self, run: Run, roster: Roster, work: Work) -> None:
        self._run, self._roster, self._work, self._scheduler = run, roster, work, run.scheduler

    async def execute(self, command: commands.Command) -> str:
        scheduler, units = self._scheduler, self._run.units.values()
        match command:
            case commands.Pause():
                scheduler.pause(True)
                return "Paused. Running agents go on."
            case commands.Unpause():
                scheduler.pause(False)
                return "Resumed."
            case commands.Resume():
                scheduler.pause(False)
                return "Resumed, and probing now." if scheduler.probe(now()) else "Resumed."
            case commands.Probe():
                if not scheduler.probe(now()):
                    return "No breaker is open."
                return "It will probe when the pause ends." if scheduler.gate.paused else "Probing now."
            case commands.Tune(concurrency, stagger):
                return self._tune(concurrency, stagger)
            case commands.Save():
                return self._save()
            case commands.Requeue(()):
                return self._requeue([unit for unit in units if unit.state is State.SKIPPED], "skipped")
            case commands.Requeue(ids):
                return self._requeue(self._find(ids, unless=(State.DONE, State.RUNNING)), "such")
            case commands.RetryFailed():
                return self._requeue([unit for unit in units if unit.state is State.FAILED], "failed")
            case commands.Cancel(ids):
                return self._cancel(self._find(ids, unless=(State.DONE,)))
            case commands.Finish(id, answer):
                return await self._finish(self._find([id], unless=(State.DONE, State.RUNNING))[0], answer)
            case commands.Drain():
                return self.drain()
            case commands.Stop():
                return self.stop("stopped")

    def _find(self, ids: Iterable[str], unless: tuple[State, ...]) -> list[Unit]:
        """All of them or none, so that a mistyped id does not leave a command half done."""
        units = [find_unit(id, self._run.units) for id in dict.fromkeys(ids)]
        for unit in units:
            if unit.state in unless:
                remedy = " Cancel it first." if unit.state is State.RUNNING else ""
                raise UserError(f"{unit.id} is {unit.state}.{remedy}")
        return units

    def _tune(self, concurrency: int | None, stagger: float | None) -> str:
        if (concurrency is not None and concurrency < 1) or (stagger is not None and stagger < 0):
            raise UserError("the cap must be at least 1, and the stagger at least 0.")
        self._scheduler.tune(concurrency, stagger)
        for name, value in ("concurrency", concurrency), ("stagger", stagger):
            if value is not None:
                self._run.plan.layers.set(f"run.{name}", value, "live")
        return f"Cap {self._run.policy.concurrency}, stagger {format_duration(self._run.policy.stagger)}."

    def _save(self) -> str:
        try:
            self._run.plan.layers.save(self._run.folder.saved)
        except OSError as error:
            raise UserError(f"{self._run.folder.saved} cannot be written: {error.strerror}.") from None
        policy = self._run.policy
        return f"Saved cap {policy.concurrency} and stagger {format_duration(policy.stagger)}."

    def _requeue(self, units: list[Unit], kind: str) -> str:
        scheduler = self._scheduler
        units = [unit for unit in units if unit.id not in scheduler.slots]
        if not units:
            return f"There are no {kind} units to re-queue."
        for unit in units:
            scheduler.requeue(unit)
        done = f"Re-queued {plural(len(units), 'unit')}"
        if self._run.options.visiting:
            for unit in units:
                scheduler.limits.label(unit, None)
            return f"{done}. `fansup run` starts them."
        if scheduler.probe(now(), units):
            return f"{done}; one goes first, as a probe."
        held = next((unit.reason for unit in units if unit.reason), None)
        return f"{done}; the {held} still holds some." if held else f"{done}."

    def _cancel(self, units: list[Unit]) -> str:
        active = self._work.following.keys() | self._work.busy.keys()
        self._work.end([unit.id for unit in units], Intent.CANCEL)
        for unit in units:
            if unit.id not in active and unit.state is not State.CANCELLED:
                self._let_go(unit, "cancelled")
                self._scheduler.cancel(unit)
        return f"Cancelled {units[0].id if len(units) == 1 else plural(len(units), 'unit')}."

    def _let_go(self, unit: Unit, outcome: str) -> None:
        """An earlier supervisor may have left its `setup` or its check running, and its attempt open."""
        run = self._run
        if any(run.child(unit.id, step).is_alive() for step in ("setup", f"{unit.attempts}.check")):
            run.reaper.terminate_all(run.mark(unit.id), now().mono)
        for attempt in run.journal.attempts(unit.id) if unit.attempts else ():
            if attempt.outcome is None:
                attempt.outcome = outcome
                run.journal.put_attempt(attempt)

    async def _finish(self, unit: Unit, answer: str) -> str:
        run, scheduler, phase = self._run, self._scheduler, self._run.plan.phases[unit.phase]
        if unit.id in scheduler.slots:
            raise UserError(f"{unit.id} is being set up. Cancel it first.")
        try:
            result = Result.of(answer or ("null" if phase.wants_json else ""), phase)
        except NoJson as error:
            raise UserError(f"{unit.id} needs a JSON result, and {error}.") from None
        # With no result to put there, an `output` stays as the user may have written it.
        output = self._roster.job(unit).output if answer and phase.spec.output else None
        # The unit keeps its place meanwhile, or a run that waits for nothing else would end.
        steps = Steps(run, unit)
        try:
            if path_of(run.folder, unit).exists():
                await self._work.chores.commit(steps)
            if output:
                await self._work.chores.write(steps, result, output)
        except StepFailed as failure:
            raise UserError(f"{unit.id} is unchanged: {failure}") from None
        finally:
            unit.activity = ""
            run.touch(unit)
        if unit.id in scheduler.slots or unit.state is State.DONE:
            raise UserError(f"{unit.id} was started meanwhile.")
        result.keep(run.journal, unit.id)
        self._let_go(unit, "done")
        scheduler.finish(unit, now())
        self._roster.feed(unit, now())
        return f"{unit.id} is done."

    def drain(self) -> str:
        gate, slots = self._scheduler.gate, self._scheduler.slots
        gate.closed = gate.closed or "stopped"
        self._work.end([id for id, slot in slots.items() if slot.preparing], Intent.STOP)
        self._work.controls.stop()
        running = sum(not slot.preparing for slot in slots.values())
        return f"Starting nothing more, and waiting for {plural(running, 'running unit')}."

    def stop(self, why: str) -> str:
        self._scheduler.gate.closed, self._run.stopping = why, True
        self._work.end(list(self._scheduler.slots), Intent.STOP)
        self._work.controls.stop()
        return f"Ending {plural(len(self._scheduler.slots), 'running unit')}."
