"""Running a unit's stages beside the loop. Whatever a stage raises ends that unit, and no other."""

from collections.abc import Awaitable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from threading import Thread

import anyio

from fansup.common.time import now
from fansup.core import records
from fansup.core.events import EventQueue
from fansup.core.model import Unit
from fansup.core.outcomes import LocalOutcome, LocalVerdict
from fansup.core.records import Feedback, FeedbackKind
from fansup.core.scheduler import Scheduler
from fansup.engine.attempt.collector import Answer, Collector, parse
from fansup.engine.attempt.invocation import can_resume
from fansup.engine.children import Children
from fansup.engine.config import RunConfig
from fansup.engine.landing.queues import Queues
from fansup.engine.reporting.debug import explain, log
from fansup.engine.stages.handover import write_brief
from fansup.engine.stages.results import Result
from fansup.engine.stages.stages import (
    AFTER_THE_AGENT,
    LANDING,
    RELOCATE,
    Resource,
    Stage,
    stages_after,
    stages_before,
)
from fansup.engine.stages.step import Aborted, SentBack, StepFailed, StepRunner
from fansup.engine.stages.task import Task
from fansup.engine.store import Store
from fansup.engine.units.jobs import JobFactory, verdict_on
from fansup.engine.units.reconcile import Reconciler
from fansup.engine.worktrees.steps import is_in_worktree, path_of
from fansup.journal.rows import Intent


@dataclass
class StageRunner:
    """`prepare`, `deliver` and `land` mark the unit as busy before they return, so no abort is missed."""

    config: RunConfig
    scheduler: Scheduler
    events: EventQueue
    store: Store
    children: Children
    jobs: JobFactory
    collector: Collector
    reconciler: Reconciler
    queues: Queues
    busy: dict[str, StepRunner] = field(default_factory=dict)
    _one_parser: anyio.Lock = field(default_factory=anyio.Lock)
    _locks: dict[Resource, anyio.Lock] = field(default_factory=lambda: {Resource.WORKTREE_LIST: anyio.Lock()})

    def prepare(self, unit: Unit) -> Awaitable[None]:
        """Run the stages before the agent."""
        self.busy[unit.id] = StepRunner(unit.id, self.children, self.scheduler, self.events)
        return self._prepare(unit)

    def deliver(self, answer: Answer) -> Awaitable[None]:
        """Run the stages after the agent."""
        intent = Intent.STOP if self.collector.stopping else None
        self.busy[answer.unit.id] = StepRunner(
            answer.unit.id, self.children, self.scheduler, self.events, intent
        )
        return self._deliver(answer)

    def land(self, unit: Unit) -> Awaitable[None]:
        """Land a unit that has no open attempt, because it was finished earlier or by hand."""
        self.busy[unit.id] = StepRunner(unit.id, self.children, self.scheduler, self.events)
        return self._land(unit)

    def abort(self, ids: list[str], intent: Intent) -> None:
        for id in ids:
            if id in self.busy and self.busy[id].intent is not Intent.CANCEL:
                self.busy[id].intent = intent
                self.queues.withdraw(id)

    async def _prepare(self, unit: Unit) -> None:
        verdict = await self._run(unit, stages_before(self.config.phase_of(unit), unit))
        if verdict is None and unit.routing.begun_on:
            verdict = await self._brief(unit)
        if intent := self.busy.pop(unit.id).intent:
            verdict = LocalVerdict(
                LocalOutcome.CANCELLED if intent is Intent.CANCEL else LocalOutcome.NOT_STARTED
            )
        elif verdict and verdict.outcome is LocalOutcome.GUARD_REFUSED:
            self.events.warn(f"A start was refused: {verdict.evidence}")
        self.scheduler.ended(unit.id, verdict or LocalVerdict(LocalOutcome.PREPARED), now())

    async def _brief(self, unit: Unit) -> LocalVerdict | None:
        """Write the hand-over, if the unit's next agent cannot resume its conversation."""
        config = self.config
        try:
            attempts = [
                one for one in self.store.journal.attempts(unit.id) if one.number >= unit.routing.begun_at
            ]
            if attempts and not can_resume(unit, self.jobs.job(unit, self.scheduler.units)):
                earlier = [
                    (one, config.adapter(one), self.children.child(unit.id, one.number).folder)
                    for one in attempts
                ]
                worktree = path_of(config.folder, unit) if unit.checkout.branch else None
                if brief := await anyio.to_thread.run_sync(write_brief, unit, earlier, worktree):
                    self.jobs.briefs[unit.id] = brief
        except Exception as error:
            return LocalVerdict(LocalOutcome.BROKEN, explain(error))
        return None

    async def _deliver(self, answer: Answer) -> None:
        unit, phase = answer.unit, self.config.phase_of(answer.unit)
        moved = phase.spec.worktree and not unit.is_parked and not is_in_worktree(self.config.folder, unit)
        parsed = answer if answer.is_parsed else await self._parse(answer)
        if isinstance(parsed, LocalVerdict):
            verdict: LocalVerdict | None = parsed
        else:
            answer, stages = parsed, [*(RELOCATE if moved else ()), *stages_after(phase, unit)]
            verdict = await self._run(unit, stages, answer) if stages else None
        intent = self.busy.pop(unit.id).intent
        if verdict is None:
            self.collector.accept(answer, now())
        elif verdict.outcome is not LocalOutcome.INTERRUPTED:
            self.collector.reject(answer, verdict, now())
        elif intent is Intent.CANCEL:
            self.collector.record(unit, answer.attempt, LocalVerdict(LocalOutcome.CANCELLED), now())
        else:
            self.collector.suspend(answer, now())

    async def _land(self, unit: Unit) -> None:
        stages = [LANDING] if LANDING.applies(self.config.phase_of(unit), unit) else []
        verdict, fed = await self._run(unit, stages), None
        intent = self.busy.pop(unit.id).intent
        if verdict is None:
            verdict, fed = LocalVerdict(LocalOutcome.DELIVERED), self.reconciler.fed_by(unit, now())
        elif verdict.outcome is LocalOutcome.INTERRUPTED:
            verdict = LocalVerdict(
                LocalOutcome.CANCELLED if intent is Intent.CANCEL else LocalOutcome.SUSPENDED
            )
        self.scheduler.ended(unit.id, verdict, now())
        if fed:
            self.reconciler.apply(fed, now(), warn=True)

    async def _parse(self, answer: Answer) -> Answer | LocalVerdict:
        """Search a long answer for its JSON in a thread, which is left to itself if the unit is stopped."""
        steps, parsed = self.busy[answer.unit.id], []
        phase = self.config.phase_of(answer.unit)
        self.scheduler.records.doing(answer.unit, "reading its answer")
        async with self._one_parser:
            thread = Thread(target=lambda: parsed.append(parse(answer, phase)), daemon=True)
            if not steps.intent:
                thread.start()
            while thread.is_alive() and not steps.intent:
                await anyio.sleep(0.005)
        return parsed[0] if parsed else LocalVerdict(LocalOutcome.INTERRUPTED)

    async def _run(
        self, unit: Unit, stages: list[Stage], answer: Answer | None = None
    ) -> LocalVerdict | None:
        """Returns None if the unit has passed every stage."""
        try:
            job = (answer and answer.job) or self.jobs.job(unit, self.scheduler.units)
            result = answer.result if answer else None
            result = result or (Result.stored(self.store.journal, unit.id) if unit.is_parked else None)
            task = Task(self.config, self.scheduler, self.busy[unit.id], unit, job, result, self.queues.land)
            for stage in stages:
                try:
                    await self._run_stage(stage, task)
                except StepFailed as failure:
                    feedback = (
                        Feedback(FeedbackKind.CHECK, failure.feedback)
                        if stage.on_failure is LocalOutcome.REJECTED
                        else None
                    )
                    return LocalVerdict(stage.on_failure, str(failure), feedback)
        except Aborted:
            return LocalVerdict(LocalOutcome.INTERRUPTED)
        except SentBack as error:
            return LocalVerdict(
                LocalOutcome.REJECTED, str(error), Feedback(FeedbackKind.LANDING, error.feedback)
            )
        except Exception as error:
            return (
                LocalVerdict(LocalOutcome.BROKEN, explain(error))
                if answer or unit.work.stage
                else verdict_on(error)
            )
        return None

    async def _run_stage(self, stage: Stage, task: Task) -> None:
        log.debug("%s has reached the stage %s", task.unit.id, stage.name)
        # The stages before the agent need no record of their own, because `Unit.prepared` is theirs.
        if stage in AFTER_THE_AGENT:
            self.scheduler.reached_stage(task.unit, records.Stage(stage.name), now())
            self.store.commit()
        async with AsyncExitStack() as held:
            for resource, lock in self._locks.items():
                if resource in stage.holds:
                    await held.enter_async_context(lock)
            await stage.run(task)
