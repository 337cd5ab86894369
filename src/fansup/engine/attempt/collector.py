"""The end of an attempt, told to the scheduler, the journal and the log."""

from fansup.common.time import Now
from fansup.core.events import AttemptEnded
from fansup.core.model import Unit
from fansup.core.outcomes import Outcome, Verdict
from fansup.core.states import State
from fansup.engine.attempt.judge import Fate, Mishap
from fansup.engine.reconcile import Roster
from fansup.engine.run import Run, now
from fansup.engine.stages.results import Result
from fansup.journal.rows import Attempt


class Recorder:
    def __init__(self, run: Run, roster: Roster) -> None:
        self._run, self._roster, self._scheduler = run, roster, run.scheduler

    def put_off(self, unit: Unit) -> None:
        """The attempt stays open, so the next run begins at the check and not at the agent."""
        unit.resumable = True
        self._scheduler.interrupted(unit.id, now())

    def succeed(self, unit: Unit, attempt: Attempt, result: Result) -> None:
        result.keep(self._run.journal, unit.id)
        unit.feedback = None
        self.record(unit, attempt, Verdict(Outcome.DONE), at := now())
        if unit.state is State.DONE:
            self._roster.feed(unit, at)

    def record(self, unit: Unit, attempt: Attempt, verdict: Verdict | Mishap, at: Now) -> None:
        run = self._run
        unit.activity = ""
        if isinstance(verdict, Verdict):
            self._scheduler.ended(unit.id, verdict, at)
        else:
            self._befall(unit, attempt, verdict, at)
        if isinstance(verdict, Mishap) and verdict.fate is Fate.NEVER_BEGAN:
            unit.attempts -= 1
            run.journal.drop_attempt(attempt)
            return
        attempt.outcome, attempt.evidence = verdict.outcome, verdict.evidence
        attempt.ended_at = attempt.ended_at or at.wall
        if attempt.outcome == Outcome.FAILED and not verdict.evidence:
            attempt.evidence = unit.error = f"exited {attempt.exit_code}"
        if attempt.ended_at < at.wall - 60 and unit.state is State.DONE:
            unit.ended_at = attempt.ended_at  # It ended while no supervisor was there.
        run.journal.put_attempt(attempt)
        run.note(attempt.outcome, unit, attempt.ended_at)
        run.emit(AttemptEnded(unit.id, attempt.number, attempt.outcome, attempt.evidence, unit.state))
        self._roster.collected(unit)

    def _befall(self, unit: Unit, attempt: Attempt, mishap: Mishap, at: Now) -> None:
        scheduler = self._scheduler
        match mishap.fate:
            case Fate.TIMED_OUT | Fate.REJECTED:
                scheduler.failed(unit.id, mishap.evidence, at)
            case Fate.STALLED:
                scheduler.stalled(unit.id, mishap.evidence, at)
            case Fate.CANCELLED:
                scheduler.cancelled(unit.id, at)
            case Fate.INTERRUPTED:
                unit.resumable |= attempt.agent == "command"
                scheduler.interrupted(unit.id, at)
            case Fate.CONVERSATION_GONE:
                unit.resumable, unit.conversation = False, None
                scheduler.returned(unit.id, at)
            case Fate.STARVED:
                self._run.obstruct(mishap.evidence)
                scheduler.returned(unit.id, at)
            case Fate.NEVER_BEGAN | Fate.TO_MEND:
                scheduler.returned(unit.id, at)
