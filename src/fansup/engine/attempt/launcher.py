"""Taking units through their attempts: preparing, starting, following and checking them."""

import socket
from contextlib import suppress
from pathlib import Path

from anyio.abc import TaskGroup

from fansup.common.errors import UserError
from fansup.common.time import Now
from fansup.core.events import AttemptStarted
from fansup.core.model import Unit
from fansup.core.outcomes import Outcome, Verdict
from fansup.engine.attempt import invocation
from fansup.engine.attempt.collector import Recorder
from fansup.engine.attempt.judge import Fate, Mishap, judge
from fansup.engine.attempt.monitor import Following
from fansup.engine.controls import ControlRunner
from fansup.engine.reconcile import Roster
from fansup.engine.run import Run, now
from fansup.engine.stages.results import Result
from fansup.engine.stages.stages import Chores
from fansup.engine.stages.step import Aborted, StepFailed, Steps
from fansup.engine.stages.worktrees import is_in_worktree
from fansup.journal.rows import Attempt, Intent
from fansup.plan.answers import NoJson
from fansup.plan.job import Job
from fansup.process import machine
from fansup.process.child import Exit


class Work:
    def __init__(self, run: Run, roster: Roster, tasks: TaskGroup) -> None:
        self._run, self._roster, self._tasks, self._scheduler = run, roster, tasks, run.scheduler
        self._host = socket.gethostname()
        self._recorder = Recorder(run, roster)
        self.chores = Chores(run)
        self.controls = ControlRunner(run, roster, self.chores, tasks)
        self.following: dict[str, Following] = {}
        self.busy: dict[str, Steps] = {}
        """Units whose chores are under way."""
        self._gateway = None
        if run.plan.settings.run.gateway and not run.options.visiting:
            from fansup.engine.gateway import RunGateway

            self._gateway = RunGateway(run, self.following)

    def begin(self, at: Now) -> None:
        """Collect what has ended and adopt the rest, before a probe is asked for or the gateway serves."""
        self.poll(at)
        while any(one.behind and not one.child.is_alive() for one in self.following.values()):
            self.poll(at)
        if self._gateway:
            self._tasks.start_soon(self._gateway.serve)

    def poll(self, at: Now) -> None:
        """Take in every child's pending output and exit."""
        while self._roster.adopted:
            self._adopt(*self._roster.adopted.pop(), at)
        for following in list(self.following.values()):
            try:
                if exit := following.poll(at):
                    self._conclude(following, exit, at)
            except OSError as error:
                self._run.obstruct(machine.shortage(error) or f"a child's output cannot be read: {error}")

    def _adopt(self, unit: Unit, attempt: Attempt, at: Now) -> None:
        run = self._run
        self.following[unit.id] = following = Following(run, unit, attempt, None, at)
        if attempt.route and not run.options.visiting and following.child.is_alive():
            with suppress(UserError):
                env = invocation.environment(run.plan.phases[unit.phase], self._roster.job(unit), unit, 0)
                if self._gateway and self._gateway.adopt(following, env):
                    return
            run.warn("The gateway cannot serve the running agents as before, so they end and are continued.")
            following.end(Intent.STOP, at)

    def end(self, ids: list[str], intent: Intent) -> None:
        following = [self.following[id] for id in ids if id in self.following]
        for one in following:
            one.intend(intent)
        self._run.commit()
        for one in following:
            one.child.end(now().mono)
        for id in ids:
            if id in self.busy and self.busy[id].intent is not Intent.CANCEL:
                self.busy[id].intent = intent

    def prepare(self, unit: Unit) -> None:
        self.busy[unit.id] = steps = Steps(self._run, unit)
        self._tasks.start_soon(self._prepare, steps)

    async def _prepare(self, steps: Steps) -> None:
        scheduler, unit = self._scheduler, steps.unit
        try:
            job = self._roster.job(unit)
            await self.chores.set_up(steps, job)
            try:
                await self.chores.ask_guard(steps, job)
            except StepFailed as refusal:
                if not steps.intent:
                    scheduler.barred(unit.id, str(refusal), now())
                    self._run.warn(f"A start was refused: {refusal}")
                    return
            if steps.intent:
                raise Aborted
            scheduler.cleared(unit.id, now())
        except Aborted:
            (scheduler.cancelled if steps.intent is Intent.CANCEL else scheduler.returned)(unit.id, now())
        except (StepFailed, UserError) as error:
            scheduler.failed(unit.id, str(error), now())
        finally:
            self._finish_chores(unit)

    def _finish_chores(self, unit: Unit) -> None:
        del self.busy[unit.id]
        unit.activity = ""
        self._run.touch(unit)
        self._run.wake()

    def start(self, unit: Unit, probe: bool, at: Now) -> None:
        run, phase = self._run, self._run.plan.phases[unit.phase]
        try:
            job = self._roster.job(unit)
        except UserError as fault:
            unit.attempts -= 1
            self._scheduler.failed(unit.id, str(fault), at)
            return
        changed, unit.definition = unit.definition not in (None, job.definition), job.definition
        if changed:
            unit.resumable, unit.feedback = False, None
        if phase.spec.worktree:
            stale = changed or not is_in_worktree(run.folder, unit)
        elif not (stale := bool(job.setup) and unit.cwd != str(job.cwd)):
            unit.cwd, unit.branch = str(job.cwd), None
        if stale or not unit.cwd:
            # Since it was set up, the plan has changed or the worktree has gone.
            unit.attempts, unit.prepared = unit.attempts - 1, False
            self._scheduler.returned(unit.id, at)
            return
        self._launch(unit, job, unit.cwd, probe, at)

    def _launch(self, unit: Unit, job: Job, cwd: str, probe: bool, at: Now) -> None:
        run, phase = self._run, self._run.plan.phases[unit.phase]
        conversation = unit.conversation if unit.resumable and phase.spec.agent else None
        if not conversation:
            unit.resumable, unit.conversation, unit.warning = False, None, None
        argv = invocation.command_line(phase, job, conversation)
        attempt = Attempt(
            unit.id, unit.attempts, phase.agent, argv, cwd, self._host, at.wall, probe, conversation
        )
        following = Following(run, unit, attempt, job, at)
        prompt = invocation.prompt(phase, job, unit.feedback, conversation is not None)
        env = invocation.environment(phase, job, unit, attempt.number)
        if self._gateway:
            env |= self._gateway.divert(following, env)
        run.journal.put_attempt(attempt)
        # Record first: a crash between these lines must never leave an agent that we know nothing about.
        if not run.commit():
            self._recorder.record(unit, attempt, Mishap(Fate.NEVER_BEGAN), at)
            return
        try:
            following.child.spawn(argv, cwd, env, None if prompt is None else prompt.encode(errors="replace"))
        except (OSError, ValueError) as error:
            self._recorder.record(unit, attempt, self._could_not_start(error, attempt), at)
            return
        self._scheduler.spawned(now())
        self.following[unit.id] = following
        run.note("start", unit, at.wall)
        run.emit(AttemptStarted(unit.id, attempt.number, probe, conversation is not None))

    def _could_not_start(self, error: OSError | ValueError, attempt: Attempt) -> Verdict | Mishap:
        if isinstance(error, OSError):
            in_state_folder = str(error.filename or "").startswith(str(self._run.folder.path / "units"))
            shortage = machine.shortage(error)
            if shortage or in_state_folder:
                self._run.obstruct(shortage or f"the state folder cannot be written: {error.strerror}")
                return Mishap(Fate.NEVER_BEGAN)
        return Verdict(Outcome.FAILED, f"it could not be started: {error}")

    def _conclude(self, following: Following, exit: Exit, at: Now) -> None:
        run, unit, attempt = self._run, following.unit, following.attempt
        phase = run.plan.phases[unit.phase]
        verdict = judge(run, following, exit, at)
        del self.following[unit.id]
        attempt.exit_code, attempt.ended_at = exit.code, max(exit.at, attempt.started_at)
        self._warn_of_unseen_cost(following)
        if isinstance(verdict, Mishap) or verdict.outcome is not Outcome.DONE:
            self._recorder.record(unit, attempt, verdict, at)
            return
        self._scheduler.answered(unit.id, at, new_request=False)
        answer: str | Path = (
            following.child.stdout if attempt.agent == "command" else following.reader.result or ""
        )
        try:
            result = Result.of(answer, phase)
            spec = phase.spec
            if not (spec.check or spec.worktree or spec.output):
                self._recorder.succeed(unit, attempt, result)
            elif attempt.intent is Intent.CANCEL:
                self._recorder.record(unit, attempt, Mishap(Fate.CANCELLED), at)
            elif run.options.visiting:
                self._recorder.put_off(unit)
            else:
                job = following.job or self._roster.job(unit)
                self.busy[unit.id] = steps = Steps(run, unit, Intent.STOP if run.stopping else None)
                run.journal.put_attempt(attempt)
                self._tasks.start_soon(self._accept, steps, job, attempt, result)
        except NoJson as error:
            Result(answer).keep(run.journal, unit.id)
            self._recorder.record(
                unit, attempt, Mishap(Fate.REJECTED, f"{error}; `fansup logs` shows it"), at
            )
        except (UserError, OSError) as error:
            self._recorder.record(unit, attempt, Mishap(Fate.REJECTED, str(error)), at)

    def _warn_of_unseen_cost(self, following: Following) -> None:
        run, reader, agent = self._run, following.reader, following.attempt.agent
        if run.policy.budget_usd is None or reader.cost_usd is not None or agent == "command":
            return
        if reader.finished and reader.worked:
            run.warn(f"{agent} reports no cost, so run.budget_usd does not count its units.")
        elif reader.worked:
            run.warn(f"{agent} was cut off before it reported a cost, so run.budget_usd may undercount.")

    async def _accept(self, steps: Steps, job: Job, attempt: Attempt, result: Result) -> None:
        unit, checked = steps.unit, False
        try:
            await self.chores.check(steps, job, result)
            checked = True
            await self.chores.deliver(steps, job, result)
            self._recorder.succeed(unit, attempt, result)
        except Aborted:
            if steps.intent is Intent.CANCEL:
                self._recorder.record(unit, attempt, Mishap(Fate.CANCELLED), now())
            else:
                self._recorder.put_off(unit)
        except StepFailed as failure:
            result.keep(self._run.journal, unit.id)
            mend = (
                not checked and unit.check_retries_used < self._run.plan.phases[unit.phase].spec.check_retries
            )
            if mend:
                unit.check_retries_used, unit.feedback, unit.resumable = (
                    unit.check_retries_used + 1,
                    failure.feedback,
                    True,
                )
            self._recorder.record(
                unit, attempt, Mishap(Fate.TO_MEND if mend else Fate.REJECTED, str(failure)), now()
            )
        finally:
            self._finish_chores(unit)
