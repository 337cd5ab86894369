"""Starting an attempt: render the unit, record the attempt in the journal, and then spawn its process."""

import dataclasses
import os
import socket
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fansup.common.errors import UserError
from fansup.common.records import replace
from fansup.common.time import Now, now
from fansup.core.events import AttemptStarted, EventQueue
from fansup.core.model import Unit
from fansup.core.outcomes import LocalOutcome, LocalVerdict, Outcome, Verdict
from fansup.core.scheduler import Scheduler
from fansup.engine.attempt import invocation
from fansup.engine.attempt.collector import Collector
from fansup.engine.attempt.monitor import AttemptMonitor
from fansup.engine.config import RunConfig
from fansup.engine.store import Store
from fansup.engine.units.inputs import InputTracker
from fansup.engine.units.jobs import JobFactory, verdict_on
from fansup.engine.worktrees.steps import is_in_worktree, path_of
from fansup.journal.rows import Attempt, Intent, TimelinePoint
from fansup.plan.jobs.job import Job
from fansup.process import machine

if TYPE_CHECKING:
    from fansup.engine.gateway.routes import RunGateway


_SCHEMA_FILE = "schema.json"


@dataclass
class Launcher:
    config: RunConfig
    scheduler: Scheduler
    events: EventQueue
    store: Store
    jobs: JobFactory
    collector: Collector
    inputs: InputTracker
    gateway: "RunGateway | None" = None
    host: str = field(default_factory=socket.gethostname)

    def start(self, unit: Unit, probe: bool, at: Now) -> None:
        phase, brief = self.config.phase_of(unit), self.jobs.briefs.pop(unit.id, None)
        try:
            job = self.jobs.job(unit, self.scheduler.units)
            if (cwd := self._directory(unit, job)) is None:
                self.scheduler.ended(unit.id, LocalVerdict(LocalOutcome.NEEDS_SETUP), at)
                return
            adapter, folder = self.config.adapter(job), self.config.folder.step(unit.id, unit.attempts + 1)
            conversation = unit.conversation.id if invocation.can_resume(unit, job) else None
            brief = brief if unit.routing.begun_on and not conversation else None
            if unit.follow_ups.between_turns and not conversation:
                self.events.warn(
                    f"A conversation of {phase.name} cannot be resumed, so its follow-up goes to a new one."
                )
            if not (conversation or brief):
                self.scheduler.records.started_afresh(unit)
            new_id = str(uuid.uuid4()) if adapter.takes_new_id and not conversation else None
            call = invocation.call_of(phase, job, conversation, new_id)
            call = invocation.with_schema(call, adapter, phase, job, f"{folder}/{_SCHEMA_FILE}")
            env = invocation.environment(adapter, phase, job, unit, unit.attempts + 1)
            if diversion := self.gateway.divert(unit, job, env, cwd) if self.gateway else None:
                call, env = (
                    dataclasses.replace(call, args=[*call.args, *diversion.arguments]),
                    env | diversion.variables,
                )
            to_ask_for = phase.answer_schema.text if phase.answer_schema and not call.schema else None
            prompt = invocation.prompt(adapter, job, unit, conversation is not None, brief, to_ask_for)
            argv = invocation.command_line(
                adapter, job, call, prompt.prompt if prompt else "", f"{folder}/prompt"
            )
            attempt = Attempt(
                unit.id, unit.attempts + 1, job.agent, argv, cwd, self.host, at.wall, probe, conversation
            )
            attempt.model, attempt.pool, attempt.family = job.model, unit.target.pool, unit.target.family
            attempt.agent_definition, attempt.choice = job.agent_definition, unit.routing.choice
            attempt.conversation, attempt.handed_over = new_id, brief is not None
            monitor = self.collector.monitor(attempt, job, at)
            attempt.config_folder = adapter.config_folder(env, cwd) if adapter.log_lines else None
            if self.gateway and diversion:
                self.gateway.open(monitor, diversion)
        except Exception as error:
            self.scheduler.ended(unit.id, verdict_on(error), at)
            return
        if "FANSUP_ITEM" not in env:
            self.events.warn(
                f"FANSUP_ITEM is not set for an item of {phase.name} that is over 100 kB or has a NUL."
            )
        if prompt and (prompt.warning or conversation is None):
            self.scheduler.records.warn(unit, "prompt", prompt.warning)
        self._spawn(monitor, env, prompt.prompt if prompt else None, at)

    def reconnect(self, monitor: AttemptMonitor, at: Now) -> None:
        """Have the gateway serve an adopted attempt that was sent there, or else end the attempt."""
        if not (monitor.attempt.route and monitor.child.is_alive()):
            return
        with suppress(UserError):
            job = self.jobs.job(monitor.unit, self.scheduler.units)
            env = invocation.environment(monitor.adapter, monitor.phase, job, monitor.unit, 0)
            diversion = self.gateway and self.gateway.divert(monitor.unit, job, env, monitor.attempt.cwd)
            if self.gateway and diversion and self.gateway.adopt(monitor, diversion):
                return
        self.events.warn(
            "The gateway cannot serve the running agents as before, so they end and are continued."
        )
        monitor.end(Intent.STOP, at)

    def _directory(self, unit: Unit, job: Job) -> str | None:
        """Returns None if the unit has to be set up again, because its plan or its worktree has changed."""
        # A follow-up is for the conversation that exists, so a unit that has changed stays changed.
        follows_up = bool(unit.follow_ups.texts) and invocation.can_resume(unit, job)
        definition = (follows_up and unit.ran_with.definition) or job.definition
        changed, edited = (
            unit.ran_with.definition not in (None, definition),
            self.inputs.note_start(unit, job),
        )
        if edited and follows_up:
            self.scheduler.records.mark_changed(unit, "its inputs were edited")
        self.scheduler.records.rendered(unit, definition, new_inputs=edited and not follows_up)
        if self.config.phase_of(unit).spec.worktree:
            earlier = self.store.journal.attempts(unit.id) if changed else []
            if earlier and Path(earlier[-1].cwd).is_relative_to(path_of(self.config.folder, unit)):
                self.scheduler.records.warn(
                    unit, "rerun", "its plan changed, and it ran again on top of its earlier work"
                )
            return None if changed or not is_in_worktree(self.config.folder, unit) else unit.checkout.cwd
        if follows_up and os.path.isdir(unit.checkout.cwd or ""):
            return unit.checkout.cwd
        if job.setup and unit.checkout.cwd != str(job.cwd):
            return None
        self.scheduler.records.put(unit, replace(unit.checkout, cwd=str(job.cwd), branch=None))
        return unit.checkout.cwd

    def _spawn(self, monitor: AttemptMonitor, env: dict[str, str], prompt: str | None, at: Now) -> None:
        unit, attempt = monitor.unit, monitor.attempt
        self.scheduler.records.launched(unit, attempt.agent, attempt.model)
        self.store.journal.put_attempt(attempt)
        # Record first: a crash between these lines must never leave an agent that we know nothing about.
        if not self.store.commit():
            self.collector.record(unit, attempt, LocalVerdict(LocalOutcome.NOT_STARTED), at)
            return
        try:
            child, stdin = monitor.child, None if prompt is None else prompt.encode(errors="replace")
            if stdin is not None and monitor.job and not monitor.job.prompt_on_stdin:
                child.give("prompt", stdin)
                stdin = None
            if schema := monitor.phase.answer_schema:
                child.give(_SCHEMA_FILE, schema.text.encode())
            if unit.conversation.feedback is not None and not monitor.adapter.structured:
                env["FANSUP_FEEDBACK"] = str(
                    child.give("feedback", f"{unit.conversation.feedback}\n".encode(errors="replace"))
                )
            held = [self.gateway.holder] if self.gateway and attempt.route else []
            child.spawn(attempt.argv, attempt.cwd, env, stdin, held)
        except (OSError, ValueError) as error:
            self.collector.record(unit, attempt, self._could_not_start(error, at), at)
            return
        self.scheduler.spawned(unit, now())
        self.collector.monitors[unit.id] = monitor
        self.store.journal.put_point(TimelinePoint(at.wall, "start", unit.id))
        self.events.append(
            AttemptStarted(
                unit.id,
                attempt.number,
                attempt.probe,
                attempt.continues is not None,
                attempt.agent,
                attempt.model,
            )
        )

    def _could_not_start(self, error: OSError | ValueError, at: Now) -> Verdict | LocalVerdict:
        if isinstance(error, OSError):
            in_state_folder = str(error.filename or "").startswith(str(self.config.folder.path / "units"))
            shortage = machine.shortage(error)
            if shortage or in_state_folder:
                self.scheduler.block(shortage or f"the state folder cannot be written: {error.strerror}", at)
                return LocalVerdict(LocalOutcome.NOT_STARTED)
        return Verdict(Outcome.FAILED, f"it could not be started: {error}")
