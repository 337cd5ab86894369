"""The stages that a unit passes before and after its agent. `runner` runs them.

Every stage can be run again after a crash. To add one, write its function and put it in one of the lists.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import Flag, auto
from pathlib import Path

import anyio.to_thread

from fansup.core.model import Unit
from fansup.core.outcomes import LocalOutcome
from fansup.core.scheduler import Scheduler
from fansup.engine.attempt.invocation import environment
from fansup.engine.config import RunConfig
from fansup.engine.stages.results import Result
from fansup.engine.stages.step import StepFailed, StepRunner
from fansup.engine.worktrees import steps as worktrees
from fansup.plan.job import Job
from fansup.plan.phase import PhasePlan
from fansup.plan.programs import as_argv
from fansup.process import machine

STEP_TIMEOUT = 3600.0
"""How long `setup` and `check` may take, in a phase that sets no `timeout`."""


class Resource(Flag):
    """What a stage holds while it runs."""

    SLOT = auto()
    """A place under the cap on concurrency."""
    WORKTREE_LIST = auto()
    """Git reads every worktree's entry when it adds one, and trips over an entry that is half written."""


@dataclass(frozen=True)
class Task:
    """One unit, with what its stages need."""

    config: RunConfig
    scheduler: Scheduler
    steps: StepRunner
    unit: Unit
    job: Job
    result: Result | None = None

    @property
    def phase(self) -> PhasePlan:
        return self.config.plan.phases[self.unit.phase]

    @property
    def timeout(self) -> float:
        return self.phase.spec.timeout or STEP_TIMEOUT

    def environment(self, attempt: int) -> dict[str, str]:
        return environment(self.config.adapter(self.job), self.phase, self.job, self.unit, attempt)


@dataclass(frozen=True)
class Stage:
    name: str
    """Stored as `Unit.stage`, so a name that has been released must not change."""
    run: Callable[[Task], Awaitable[None]]
    applies: Callable[[PhasePlan, Unit], object]
    holds: Resource
    on_failure: LocalOutcome = LocalOutcome.FAILED


async def _add_worktree(task: Task) -> None:
    await worktrees.create(task.steps, task.unit, task.job.cwd, task.config.worktree_dir)


async def _find_worktree(task: Task) -> None:
    if not worktrees.path_of(task.config.folder, task.unit).exists():
        raise StepFailed("its worktree", "is gone")
    await _add_worktree(task)


async def _set_up(task: Task) -> None:
    unit, job, in_worktree = task.unit, task.job, task.phase.spec.worktree
    cwd = (in_worktree and unit.cwd) or str(job.cwd)
    if unit.cwd not in (None, cwd):
        task.steps.forget("setup")
    task.scheduler.placed(unit, cwd, unit.branch, prepared=False)
    if job.setup:
        env = task.environment(unit.attempts + 1)
        await task.steps.run("setup", "setup", job.setup, cwd=cwd, env=env, timeout=task.timeout, once=True)
    if in_worktree and not worktrees.is_in_worktree(task.config.folder, unit):
        raise StepFailed("setup", "removed the unit's directory")
    # After an attempt, the agent's changes could not be told from those of `setup`.
    if in_worktree and job.setup and not unit.attempts:
        await worktrees.note_setup(task.steps, unit)
    task.scheduler.placed(unit, cwd, unit.branch, prepared=True)


async def ask_guard(task: Task, step: str = "guard") -> None:
    """Raises StepFailed if the plan has a guard, and the guard refuses."""
    root, hooks = task.config.plan.root, task.config.plan.settings.hooks
    if hooks.before_launch:
        env = task.environment(task.unit.attempts + 1) | {"FANSUP_POOL": task.unit.pool}
        argv = as_argv(hooks.before_launch)
        await task.steps.run(step, "the guard", argv, cwd=str(root), env=env, timeout=hooks.timeout)


async def _check(task: Task) -> None:
    unit, job = task.unit, task.job
    assert job.check and task.result
    if unit.branch and not task.steps.children.child(unit.id, f"{unit.attempts}.check").began:
        await worktrees.note_changes(task.steps, unit)
    await task.steps.run(
        f"{unit.attempts}.check",
        "the check",
        job.check,
        cwd=unit.cwd or str(job.cwd),
        env=task.environment(unit.attempts),
        timeout=task.timeout,
        stdin=task.result.content(),
        once=True,
    )


async def _commit(task: Task) -> None:
    await worktrees.commit(task.steps, task.unit, task.job.cwd, checked=bool(task.job.check))


async def _write(task: Task) -> None:
    assert task.result and task.job.output
    await write_output(task.steps, task.result, task.job.output)


async def write_output(steps: StepRunner, result: Result, path: Path) -> None:
    while True:
        try:
            return await anyio.to_thread.run_sync(result.write, path)
        except OSError as error:
            if not (shortage := machine.shortage(error)):
                raise StepFailed(str(path), "cannot be written", error.strerror or "") from None
            await steps.wait_out(shortage)


def _needs_worktree(phase: PhasePlan, unit: Unit) -> bool:
    return phase.spec.worktree and not unit.prepared


def _needs_setup(phase: PhasePlan, unit: Unit) -> bool:
    return bool(phase.spec.worktree or phase.spec.setup) and not unit.prepared


WORKTREE = Stage("worktree", _add_worktree, _needs_worktree, Resource.SLOT | Resource.WORKTREE_LIST)
SETUP = Stage("setup", _set_up, _needs_setup, Resource.SLOT)
GUARD = Stage("guard", ask_guard, lambda phase, unit: True, Resource.SLOT, LocalOutcome.GUARD_REFUSED)
CHECK = Stage("check", _check, lambda phase, unit: phase.spec.check, Resource.SLOT, LocalOutcome.CHECK_FAILED)
COMMIT = Stage("commit", _commit, lambda phase, unit: unit.branch, Resource.SLOT)
WRITE = Stage("write", _write, lambda phase, unit: phase.spec.output, Resource.SLOT)

BEFORE_THE_AGENT = [WORKTREE, SETUP, GUARD]
AFTER_THE_AGENT = [CHECK, COMMIT, WRITE]
RELOCATE = [replace(WORKTREE, run=_find_worktree, on_failure=LocalOutcome.CHECK_FAILED), SETUP]
"""These come first if a unit's worktree has moved or gone since its agent started."""


def stages_before(phase: PhasePlan, unit: Unit) -> list[Stage]:
    return [stage for stage in BEFORE_THE_AGENT if stage.applies(phase, unit)]


def stages_after(phase: PhasePlan, unit: Unit) -> list[Stage]:
    """The stages that the unit has yet to pass, from the one that it had reached before a restart."""
    reached = next((n for n, stage in enumerate(AFTER_THE_AGENT) if stage.name == unit.stage), 0)
    return [stage for stage in AFTER_THE_AGENT[reached:] if stage.applies(phase, unit)]
