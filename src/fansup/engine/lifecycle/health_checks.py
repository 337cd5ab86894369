"""Running a health check: the launch that tells whether the provider works, when a failure is in doubt.

Users know it as a control. For an agent it is a one-line prompt in an empty directory, with the program,
model and variables of a unit in doubt and the least permissions. For a command it is the
phase's `probe`.
"""

import os
import tempfile
from dataclasses import dataclass, field, replace

from fansup.agents.base import Call, Ending
from fansup.common.time import now
from fansup.core.model import Unit
from fansup.core.outcomes import COULD_NOT_RUN, Outcome, Verdict
from fansup.core.records import Spending
from fansup.core.scheduler import HEALTH_CHECK, HealthCheck
from fansup.engine.attempt import invocation
from fansup.engine.attempt.prices import Prices
from fansup.engine.run.debug import explain
from fansup.engine.run.part import EnginePart
from fansup.engine.stages.context import StageContext
from fansup.engine.stages.stages import ask_guard
from fansup.engine.stages.step import Aborted, StepFailed, StepRunner
from fansup.engine.units.jobs import JobFactory
from fansup.journal.folder import slug
from fansup.journal.rows import HealthCheckTotals, Intent
from fansup.process import output

PROMPT = "Reply with the single word OK. Use no tools."
AGENT_TIMEOUT = 600.0
"""An agent's own retries take about three minutes."""
PROBE_TIMEOUT = 120.0


@dataclass(eq=False)
class HealthChecks(EnginePart):
    jobs: JobFactory
    prices: Prices
    _by_pool: dict[str, StepRunner] = field(default_factory=dict)

    def start(self, check: HealthCheck) -> None:
        self._by_pool[check.sample.target.pool] = steps = StepRunner(
            HEALTH_CHECK, self.children, self.scheduler, self.events
        )
        self.background.start(self._run(check, steps))

    def stop(self) -> None:
        for steps in self._by_pool.values():
            steps.intent = Intent.STOP

    async def _run(self, check: HealthCheck, steps: StepRunner) -> None:
        scheduler, sample = self.scheduler, check.sample
        stand_in, verdict = Unit(HEALTH_CHECK, sample.phase, choices=(sample.target,)), None
        try:
            context = StageContext(self.jobs, steps, stand_in)
            context.job = self.jobs.job(sample, scheduler.units)
            if check.prepare:
                await ask_guard(context, step=f"{slug(stand_in.target.pool)}.guard")
                scheduler.health_check_stopped(check, cleared=True)
                return
            verdict = await (
                self._ask_agent(context, sample) if context.phase.spec.agent else self._probe(context)
            )
        except Aborted:
            scheduler.health_check_stopped(check)
            return
        except Exception as error:
            self.events.warn(f"A control could not be run: {explain(error)}")
        finally:
            del self._by_pool[stand_in.target.pool]
        scheduler.health_check_ended(check, verdict, now())

    async def _probe(self, context: StageContext) -> Verdict:
        assert context.job.probe
        name, env, root = slug(context.unit.target.pool), context.environment(1), str(self.config.plan.root)
        self._count(1, Spending())
        try:
            await context.steps.run(
                name, "the probe", context.job.probe, cwd=root, env=env, timeout=PROBE_TIMEOUT
            )
        except StepFailed as failure:
            if failure.code is None or failure.code in COULD_NOT_RUN:
                raise  # That says nothing about the service.
            return Verdict(Outcome.FAILED, str(failure))
        return Verdict(Outcome.DONE)

    async def _ask_agent(self, context: StageContext, sample: Unit) -> Verdict:
        adapter, name, code = self.config.adapter(context.job), slug(context.unit.target.pool), 0
        self._count(1, Spending())
        with tempfile.TemporaryDirectory(prefix="fansup-control-", ignore_cleanup_errors=True) as cwd:
            job, call = self.jobs.job(sample, self.scheduler.units, cwd=cwd), Call(context.job.model, "read")
            env = invocation.environment(adapter, context.phase, job, context.unit, 1, call)
            file = self.children.child(HEALTH_CHECK, name).give("prompt", PROMPT.encode())
            program, *arguments = invocation.command_line(adapter, job, call, PROMPT, str(file))
            # A program such as ./wrapper may exist only in the directory of its unit.
            argv = [os.path.join(job.cwd, program) if "/" in program else program, *arguments]
            try:
                stdin = file if job.prompt_on_stdin else None
                await context.steps.run(
                    name, "a control", argv, cwd=cwd, env=env, timeout=AGENT_TIMEOUT, stdin=stdin
                )
            except StepFailed as failure:
                if failure.code is None:
                    raise
                code = failure.code
        child, reader = self.children.child(HEALTH_CHECK, name), adapter.reader()
        ending = Ending(code, output.tail(child.stdout, output.CHUNK), output.tail(child.stderr), now().wall)
        for line in ending.stdout.encode().split(b"\n"):
            reader.feed(line, ending.now)
        # The log in which an agent names its default model is not read for a health check.
        has_price = job.model or reader.model or any(one.cost_usd for one in reader.meter.charges)
        spent = self.prices.spending(reader, adapter, job.model) if has_price else Spending(reader.tokens)
        self._count(0, spent)
        verdict = reader.verdict(ending, self.config.rules_for(job))
        # Any answer from the model shows that the provider works, whatever the agent made of it.
        return (
            replace(verdict, outcome=Outcome.DONE) if reader.worked and not adapter.prints_text else verdict
        )

    def _count(self, launches: int, spent: Spending) -> None:
        before = self.store.journal.health_checks()
        self.store.journal.put(
            "health checks",
            HealthCheckTotals(before.launches + launches, Spending.total([before.spent, spent])),
        )
        self.scheduler.spend(spent)
