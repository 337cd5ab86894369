"""What is done for a unit before and after its agent, beside the loop and never on it."""

from pathlib import Path

import anyio.to_thread

from fansup.engine.attempt.invocation import environment
from fansup.engine.run import Run
from fansup.engine.stages.results import Result
from fansup.engine.stages.step import StepFailed, Steps
from fansup.engine.stages.worktrees import Worktrees, is_in_worktree, path_of
from fansup.plan.job import Job
from fansup.plan.programs import as_argv
from fansup.process import machine

STEP_TIMEOUT = 3600.0
"""For `setup` and `check`, in a phase that sets no `timeout`."""


class Chores:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._worktrees = Worktrees()

    async def set_up(self, steps: Steps, job: Job) -> None:
        unit, folder = steps.unit, self._run.folder
        phase = self._run.plan.phases[unit.phase]
        if unit.prepared or not (phase.spec.worktree or job.setup):
            return
        elsewhere = unit.cwd not in (None, str(job.cwd))
        if not path_of(folder, unit).exists() if phase.spec.worktree else elsewhere:
            steps.forget("setup")
        unit.cwd = await self._worktrees.add(steps, job.cwd) if phase.spec.worktree else str(job.cwd)
        if job.setup:
            env = environment(phase, job, unit, unit.attempts + 1)
            timeout = phase.spec.timeout or STEP_TIMEOUT
            await steps("setup", "setup", job.setup, cwd=unit.cwd, env=env, timeout=timeout, once=True)
        if phase.spec.worktree and not is_in_worktree(folder, unit):
            raise StepFailed("setup", "removed the unit's directory")
        unit.prepared = True

    async def ask_guard(self, steps: Steps, job: Job, step: str = "guard") -> None:
        """Raises StepFailed unless it says yes."""
        plan, unit = self._run.plan, steps.unit
        hooks = plan.settings.hooks
        if hooks.before_launch:
            env = environment(plan.phases[unit.phase], job, unit, unit.attempts + 1)
            env["FANSUP_POOL"] = unit.pool
            argv = as_argv(hooks.before_launch)
            await steps(step, "the guard", argv, cwd=str(plan.root), env=env, timeout=hooks.timeout)

    async def check(self, steps: Steps, job: Job, result: Result) -> None:
        unit = steps.unit
        phase = self._run.plan.phases[unit.phase]
        if phase.spec.worktree and not is_in_worktree(self._run.folder, unit):
            if not path_of(self._run.folder, unit).exists():
                raise StepFailed("its worktree", "is gone")
            unit.prepared = False
            await self.set_up(steps, job)
        if job.check:
            await steps(
                f"{unit.attempts}.check",
                "the check",
                job.check,
                cwd=unit.cwd or str(job.cwd),
                env=environment(phase, job, unit, unit.attempts),
                timeout=phase.spec.timeout or STEP_TIMEOUT,
                stdin=result.content(),
                once=True,
            )

    async def deliver(self, steps: Steps, job: Job, result: Result) -> None:
        """Commit the unit's work, and write its output."""
        await self.commit(steps)
        if job.output:
            await self.write(steps, result, job.output)

    async def commit(self, steps: Steps) -> None:
        if branch := steps.unit.branch:
            await self._worktrees.commit(steps, branch)

    async def write(self, steps: Steps, result: Result, path: Path) -> None:
        while True:
            try:
                return await anyio.to_thread.run_sync(result.write, path)
            except OSError as error:
                if not (shortage := machine.shortage(error)):
                    raise StepFailed(str(path), "cannot be written", error.strerror or "") from None
                await steps.sit_out(shortage)
