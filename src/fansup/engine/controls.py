"""Running a control: the launch that tells whether the provider works, when a failure leaves that in doubt.

For an agent it is a one-line prompt in an empty directory, with the program, model and variables of a unit
in doubt and the least permissions. For a command it is the phase's `probe`.
"""

import os
import tempfile
from dataclasses import replace

from anyio.abc import TaskGroup

from fansup.agents import ADAPTERS
from fansup.agents.base import Call, Ending
from fansup.common.errors import UserError
from fansup.core.model import Unit
from fansup.core.outcomes import Outcome, Verdict
from fansup.core.pools.doubts import CONTROL, Control
from fansup.engine.attempt import invocation
from fansup.engine.reconcile import Roster
from fansup.engine.run import Run, now
from fansup.engine.stages.stages import Chores
from fansup.engine.stages.step import Aborted, StepFailed, Steps
from fansup.journal.folder import slug
from fansup.journal.rows import ControlTotals, Intent
from fansup.plan.job import Job
from fansup.plan.phase import PhasePlan
from fansup.process import output

PROMPT = "Reply with the single word OK. Use no tools."
AGENT_TIMEOUT = 600.0
"""An agent's own retries take about three minutes."""
PROBE_TIMEOUT = 120.0


class ControlRunner:
    def __init__(self, run: Run, roster: Roster, chores: Chores, tasks: TaskGroup) -> None:
        self._run, self._roster, self._chores, self._tasks = run, roster, chores, tasks
        self._totals = run.journal.get("controls", ControlTotals) or ControlTotals()
        self._under_way: dict[str, Steps] = {}
        self._charge_the_run(self._totals.tokens, self._totals.cost_usd)

    def start(self, control: Control) -> None:
        steps = Steps(self._run, Unit(CONTROL, control.sample.phase, pool=control.sample.pool))
        self._under_way[control.sample.pool] = steps
        self._tasks.start_soon(self._carry_out, control, steps)

    def stop(self) -> None:
        for steps in self._under_way.values():
            steps.intent = Intent.STOP

    async def _carry_out(self, control: Control, steps: Steps) -> None:
        run, phase = self._run, self._run.plan.phases[control.sample.phase]
        try:
            job = self._roster.job(control.sample)
            if control.prepare:
                await self._chores.ask_guard(steps, job, step=f"{slug(steps.unit.pool)}.guard")
                run.scheduler.control_cleared(control)
            else:
                verdict = await (self._ask_agent if phase.spec.agent else self._probe)(steps, phase, job)
                run.scheduler.control_ended(control, verdict, now())
        except Aborted:
            run.scheduler.control_aborted(control)
        except (StepFailed, UserError, OSError) as error:
            run.warn(f"A control could not be run: {error}")
            run.scheduler.control_ended(control, None, now())
        finally:
            del self._under_way[steps.unit.pool]
            run.wake()

    async def _probe(self, steps: Steps, phase: PhasePlan, job: Job) -> Verdict:
        assert job.probe
        env, root = invocation.environment(phase, job, steps.unit, 1), str(self._run.plan.root)
        self._count(launches=1)
        try:
            await steps(
                slug(steps.unit.pool), "the probe", job.probe, cwd=root, env=env, timeout=PROBE_TIMEOUT
            )
        except StepFailed as failure:
            return Verdict(Outcome.FAILED, str(failure))
        return Verdict(Outcome.DONE)

    async def _ask_agent(self, steps: Steps, phase: PhasePlan, job: Job) -> Verdict:
        adapter, call, name = ADAPTERS[phase.agent], Call(job.model, "read"), slug(steps.unit.pool)
        env, code = invocation.environment(phase, job, steps.unit, 1, call), 0
        # A program such as ./wrapper may exist only in the directory of its unit.
        program = os.path.join(job.cwd, job.program[0]) if "/" in job.program[0] else job.program[0]
        argv = [program, *job.program[1:], *adapter.arguments(call)]
        self._count(launches=1)
        with tempfile.TemporaryDirectory(prefix="fansup-control-", ignore_cleanup_errors=True) as cwd:
            try:
                await steps(
                    name, "a control", argv, cwd=cwd, env=env, timeout=AGENT_TIMEOUT, stdin=PROMPT.encode()
                )
            except StepFailed as failure:
                if failure.code is None:
                    raise
                code = failure.code
        child, reader = self._run.child(CONTROL, name), adapter.reader()
        ending = Ending(code, output.tail(child.stdout, output.CHUNK), output.tail(child.stderr), now().wall)
        for line in ending.stdout.encode().split(b"\n"):
            reader.feed(line, ending.now)
        self._count(tokens=reader.tokens, cost_usd=reader.cost_usd)
        verdict = reader.verdict(ending, self._run.rules)
        # Any answer from the model shows that the provider works, whatever the agent made of it.
        return replace(verdict, outcome=Outcome.DONE) if reader.worked else verdict

    def _count(self, launches: int = 0, tokens: int = 0, cost_usd: float | None = None) -> None:
        totals = self._totals
        totals.launches, totals.tokens = totals.launches + launches, totals.tokens + tokens
        if cost_usd is not None:
            totals.cost_usd = round((totals.cost_usd or 0) + cost_usd, 8)
        self._run.journal.put("controls", totals)
        self._charge_the_run(tokens, cost_usd)

    def _charge_the_run(self, tokens: int, cost_usd: float | None) -> None:
        self._run.tokens += tokens
        if cost_usd is not None:
            self._run.reports_cost = True
            self._run.scheduler.spend(cost_usd)
