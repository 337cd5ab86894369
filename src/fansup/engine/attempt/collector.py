"""Polling the running attempts, and recording the end of each with the scheduler and in the journal."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fansup.common.time import Now
from fansup.core.events import AttemptEnded, EventQueue
from fansup.core.model import Unit
from fansup.core.outcomes import LocalOutcome, LocalVerdict, Outcome, Verdict
from fansup.core.records import Feedback, FeedbackKind
from fansup.core.scheduler import Scheduler
from fansup.core.states import State
from fansup.engine.attempt.judge import CANNOT_FORK, NO_PROCESSES, ExitFacts, judge
from fansup.engine.attempt.monitor import AttemptMonitor
from fansup.engine.attempt.prices import Prices
from fansup.engine.children import Children
from fansup.engine.config import RunConfig
from fansup.engine.reporting.debug import explain, log
from fansup.engine.stages.results import Misfit, Result
from fansup.engine.stages.stages import stages_after
from fansup.engine.store import Store
from fansup.engine.units.inputs import InputTracker
from fansup.engine.units.reconcile import Reconciler
from fansup.journal.rows import Attempt, Intent, TimelinePoint
from fansup.plan.answers import NoJson
from fansup.plan.jobs.job import Job
from fansup.plan.phase import PhasePlan
from fansup.process import machine, output
from fansup.process.child import Exit

_QUICK_TO_PARSE = 16_000
_RECORDED_AS = {
    LocalOutcome.FAILED: Outcome.FAILED,
    LocalOutcome.TIMED_OUT: Outcome.FAILED,
    LocalOutcome.BROKEN: Outcome.FAILED,
    LocalOutcome.BAD_INPUT: Outcome.FAILED,
    LocalOutcome.REJECTED: Outcome.FAILED,
    LocalOutcome.STALLED: Outcome.TRANSIENT,
    LocalOutcome.CANCELLED: "cancelled",
}
"""The journal's word for a local outcome. Any other is recorded as `interrupted`."""


class Answer(NamedTuple):
    """An attempt that has succeeded, and whose unit has stages still to pass."""

    unit: Unit
    attempt: Attempt
    job: Job | None
    result: Result
    is_parsed: bool = True
    """If not, the result is too long to search for JSON on the loop, and the stage runner does that first."""


def parse(answer: Answer, phase: PhasePlan) -> Answer | LocalVerdict:
    try:
        return answer._replace(result=Result.of(answer.result.answer, phase), is_parsed=True)
    except NoJson as error:
        reasons = error.reasons if isinstance(error, Misfit) else [str(error)]
        feedback = "\n".join(f"- {reason}" for reason in reasons)
        return LocalVerdict(
            LocalOutcome.REJECTED,
            str(error),
            Feedback(FeedbackKind.SCHEMA, feedback),
            "; `fansup logs` shows it",
        )
    except Exception as error:
        return LocalVerdict(LocalOutcome.BROKEN, explain(error))


@dataclass
class Collector:
    config: RunConfig
    scheduler: Scheduler
    events: EventQueue
    store: Store
    children: Children
    reconciler: Reconciler
    prices: Prices
    inputs: InputTracker
    monitors: dict[str, AttemptMonitor] = field(default_factory=dict)
    disks: machine.Disks = field(default_factory=machine.Disks)
    stopping: bool = False
    """The user has stopped the run, so an attempt that a signal ends is only interrupted."""
    began: float = field(default_factory=time.time)

    def monitor(self, attempt: Attempt, job: Job | None, now: Now) -> AttemptMonitor:
        phase = self.config.phase_of(self.scheduler.units[attempt.unit])
        adapter, child = self.config.adapter(attempt), self.children.child(attempt.unit, attempt.number)
        return AttemptMonitor(
            self.scheduler, self.store, self.prices, phase, adapter, attempt, child, job, now
        )

    def adopt(self, now: Now) -> list[AttemptMonitor]:
        """Begin to follow the attempts that the reconciler has found open."""
        adopted = [self.monitor(attempt, None, now) for _, attempt in reversed(self.reconciler.to_adopt)]
        self.reconciler.to_adopt.clear()
        self.monitors.update((monitor.unit.id, monitor) for monitor in adopted)
        return adopted

    def end(self, ids: list[str], intent: Intent, now: Now) -> None:
        monitors = [self.monitors[id] for id in ids if id in self.monitors]
        for monitor in monitors:
            monitor.intend(intent)
        self.store.commit()
        for monitor in monitors:
            monitor.child.end(now.mono)

    def poll(self, now: Now) -> list[Answer]:
        """Take in every attempt's output and exit. An error in doing so fails only that attempt's unit."""
        answers = []
        for monitor in list(self.monitors.values()):
            verdict: Verdict | LocalVerdict
            try:
                if (exit := monitor.poll(now)) is None:
                    continue
                verdict = judge(
                    self._facts(monitor, exit, now), monitor.reader, self.config.rules_for(monitor.attempt)
                )
                monitor.attempt.exit_code = exit.code
                monitor.attempt.ended_at = max(exit.at, monitor.attempt.started_at)
            except OSError as error:
                self.scheduler.block(
                    machine.shortage(error) or f"a child's output cannot be read: {error}", now
                )
                continue
            except Exception as error:
                monitor.child.end(now.mono)
                verdict = LocalVerdict(LocalOutcome.BROKEN, explain(error))
            del self.monitors[monitor.unit.id]
            self._warn_of_unseen_cost(monitor)
            if verdict.outcome is not Outcome.DONE:
                self.record(monitor.unit, monitor.attempt, verdict, now)
            elif answer := self._read_answer(monitor, now):
                answers.append(answer)
        return answers

    def _facts(self, monitor: AttemptMonitor, exit: Exit, now: Now) -> ExitFacts:
        attempt, child, phase = monitor.attempt, monitor.child, monitor.phase
        return ExitFacts(
            exit=exit,
            now=now.wall,
            argv=attempt.argv,
            stdout=output.tail(child.stdout) if monitor.printed else "",
            stderr=output.tail(child.stderr) if monitor.printed else "",
            began=exit.code is not None or child.began,
            structured=monitor.adapter.structured,
            continued=attempt.continues is not None,
            through_gateway=attempt.route is not None,
            through_launcher=bool(phase.spec.launcher),
            has_schema=phase.answer_schema is not None,
            adopted=monitor.adopted,
            unwatched=monitor.adopted and exit.at < self.began,
            intent=attempt.intent,
            stopping=self.stopping,
            timeout=phase.spec.timeout or 0,
            idle_timeout=monitor.idle_timeout,
            refusal=monitor.refusal,
            gateway_refusal=monitor.gateway_refusal,
            disk_shortage=self.disks.shortage(self.config.folder.path, attempt.cwd),
        )

    def _read_answer(self, monitor: AttemptMonitor, now: Now) -> Answer | None:
        """Read a successful attempt's answer. Returns None if the unit has no stages left, or has failed."""
        unit, attempt = monitor.unit, monitor.attempt
        self.scheduler.answered(unit.id, now, new_request=False)
        text: str | Path = (
            (monitor.reader.result or "")
            if monitor.adapter.structured and not monitor.adapter.prints_text
            else monitor.child.stdout
        )
        answer = Answer(unit, attempt, monitor.job, Result(text), is_parsed=not monitor.phase.wants_json)
        if not answer.is_parsed and answer.result.size < _QUICK_TO_PARSE:
            parsed = parse(answer, monitor.phase)
            if isinstance(parsed, LocalVerdict):
                self.reject(answer, parsed, now)
                return None
            answer = parsed
        if answer.is_parsed and not stages_after(monitor.phase, unit):
            self.accept(answer, now)
        elif attempt.intent is Intent.CANCEL:
            self.record(unit, attempt, LocalVerdict(LocalOutcome.CANCELLED), now)
        else:
            self.store.journal.put_attempt(attempt)
            return answer
        return None

    def accept(self, answer: Answer, now: Now) -> None:
        """Mark the unit done. Its result is stored first, so an error there can still fail the unit."""
        unit, attempt = answer.unit, answer.attempt
        try:
            answer.result.keep(self.store.journal, unit.id)
            fed = self.reconciler.fed_by(unit, now)
        except Exception as error:
            verdict = LocalVerdict(LocalOutcome.BROKEN, f"its result could not be kept: {explain(error)}")
            self.record(unit, attempt, verdict, now)
            return
        self.scheduler.records.warn(unit, "result", answer.result.warning)
        self.record(unit, attempt, Verdict(Outcome.DONE), now)
        if unit.state is State.DONE:
            self.reconciler.apply(fed, now, warn=True)

    def reject(self, answer: Answer, verdict: LocalVerdict, now: Now) -> None:
        """Record a failed stage. The answer is stored all the same, so that the user can read it."""
        try:
            answer.result.keep(self.store.journal, answer.unit.id)
        except OSError as error:
            log.debug("the rejected answer of %s is lost: %s", answer.unit.id, error)
        self.record(answer.unit, answer.attempt, verdict, now)

    def suspend(self, answer: Answer, now: Now) -> None:
        """The attempt stays open, so the next run begins at the unit's stage and not at its agent."""
        self.scheduler.ended(answer.unit.id, LocalVerdict(LocalOutcome.SUSPENDED), now)

    def record(self, unit: Unit, attempt: Attempt, verdict: Verdict | LocalVerdict, now: Now) -> None:
        journal = self.store.journal
        log.debug("attempt %d of %s ended: %s", attempt.number, unit.id, verdict)
        if verdict.outcome is LocalOutcome.STARVED:
            self.disks.watch(attempt.cwd)
            self.scheduler.block(verdict.evidence, now)
        elif verdict.outcome is Outcome.TRANSIENT and CANNOT_FORK.search(verdict.evidence):
            self.scheduler.block(NO_PROCESSES, now)
        self.inputs.note_end(unit, attempt.ended_at if (attempt.ended_at or now.wall) < self.began else None)
        self.scheduler.ended(unit.id, verdict, now, attempt.ended_at)
        if verdict.outcome is LocalOutcome.NOT_STARTED:
            journal.drop_attempt(attempt)
            self.scheduler.records.never_began(unit)
            return
        outcome = verdict.outcome
        attempt.outcome = (
            outcome if isinstance(outcome, Outcome) else _RECORDED_AS.get(outcome, "interrupted")
        )
        attempt.evidence, attempt.ended_at = verdict.evidence, attempt.ended_at or now.wall
        if isinstance(verdict, LocalVerdict) and verdict.feedback:
            attempt.rejected_by = verdict.feedback.kind
        journal.put_attempt(attempt)
        journal.put_point(TimelinePoint(attempt.ended_at, attempt.outcome, unit.id))
        self.events.append(
            AttemptEnded(unit.id, attempt.number, attempt.outcome, attempt.evidence, unit.state)
        )
        self.reconciler.attempt_ended(unit)

    def _warn_of_unseen_cost(self, monitor: AttemptMonitor) -> None:
        reader, agent = monitor.reader, monitor.attempt.agent
        if (
            self.scheduler.policy.budget_usd is None
            or monitor.attempt.spent.cost_usd is not None
            or not reader.worked
        ):
            return
        if reader.finished:
            self.events.warn(f"{agent} reports no cost, so run.budget_usd does not count its units.")
        else:
            self.events.warn(
                f"{agent} was cut off before it reported a cost, so run.budget_usd may undercount."
            )
