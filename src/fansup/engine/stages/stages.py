"""The stages that a unit passes before and after its agent. `runner` runs them.

Every stage can be run again after a crash. To add one, write its function and put it in one of the lists.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path

import anyio.to_thread

from fansup.common.records import replace
from fansup.common.text import some_of
from fansup.core.model import Unit
from fansup.core.outcomes import LocalOutcome
from fansup.core.records import Feedback, FeedbackKind
from fansup.engine.stages.results import Result
from fansup.engine.stages.step import SentBack, StepFailed, StepRunner
from fansup.engine.stages.task import Task, commit_message
from fansup.engine.worktrees import steps as worktrees
from fansup.plan.jobs.programs import as_argv
from fansup.plan.phase import PhasePlan
from fansup.process import machine

_MERGED = "\n\nThat branch has been merged into your worktree. Mend the cause, and keep the others' work."
_CONFLICTS = "\n\nThat branch is being merged into your worktree, and these files conflict:"
_RESOLVE = (
    "Edit them so that both your change (HEAD) and the other are kept, and remove the conflict markers. "
    "A file with no markers is binary, or one side has deleted, renamed or replaced it: `git status` says "
    "which, and `git show MERGE_HEAD:PATH` has the other side. Write such a file as it should be, delete "
    "it, or `touch` it to keep it as it is. "
    "Do not abort the merge. You need not run git."
)
_MOST_CONFLICTS = 200


class Resource(Flag):
    """What a stage holds while it runs."""

    NOTHING = 0
    SLOT = auto()
    """A place under the cap on concurrency."""
    WORKTREE_LIST = auto()
    """Git reads every worktree's entry when it adds one, and trips over an entry that is half written."""


@dataclass(frozen=True)
class Stage:
    name: str
    """Stored as `Unit.stage`, so a name that has been released must not change."""
    run: Callable[[Task], Awaitable[None]]
    applies: Callable[[PhasePlan, Unit], object]
    holds: Resource
    on_failure: LocalOutcome = LocalOutcome.BROKEN


async def _add_worktree(task: Task) -> None:
    land, job = task.phase.spec.land, task.job
    after = {} if land else _branches_before(task.unit, task.scheduler.units)
    await worktrees.create(
        task.steps, task.unit, job.cwd, task.config.worktree_dir, base=job.base, land=land, after=after
    )


def _branches_before(unit: Unit, units: Mapping[str, Unit]) -> dict[str, list[str]]:
    """A dependency that was finished by hand may have no branch. Its own dependencies then stand for it."""
    found, ids, seen = {}, list(unit.after), set(unit.after)
    for other in map(units.__getitem__, ids):
        if other.checkout.branch:
            found[other.id] = [f"refs/heads/{other.checkout.branch}", *filter(None, [other.checkout.head])]
        else:
            ids += [id for id in other.after if id not in seen]
            seen.update(other.after)
    return found


async def _catch_up(task: Task) -> None:
    """Give a unit that the merge queue has sent back the tip of the landing branch."""
    unit, land, path = task.unit, task.phase.spec.land, str(worktrees.path_of(task.config.folder, task.unit))
    if not task.phase.spec.agent:
        await worktrees.run_git(task.steps, "reset", path=path, land=land, head=unit.checkout.head)
        task.steps.forget("setup")
        return
    known = {"base": unit.checkout.base, "landed_head": unit.checkout.landed_head}
    merged = await worktrees.run_git(task.steps, "merge", path=path, land=land, **known)
    files = "".join(f"\n- {name}" for name in merged["conflicts"][:_MOST_CONFLICTS])
    note, feedback = f"{_CONFLICTS}\n{files}\n\n{_RESOLVE}" if files else _MERGED, unit.conversation.feedback
    feedback = Feedback(FeedbackKind.LANDING, feedback.text if feedback else "", note)
    task.scheduler.records.put(unit, replace(unit.conversation, feedback=feedback))


async def _confirm_resolved(task: Task) -> None:
    path = str(worktrees.path_of(task.config.folder, task.unit))
    if files := await worktrees.run_git(task.steps, "add", path=path):
        reason = f"its conflict with {task.phase.spec.land} is not resolved in {some_of(files)}"
        raise SentBack(reason, "Your work still has conflicts, so it cannot land.")


async def _land(task: Task) -> None:
    assert task.land
    await task.land(task)


async def _find_worktree(task: Task) -> None:
    if not worktrees.path_of(task.config.folder, task.unit).exists():
        raise StepFailed("its worktree", "is gone")
    await _add_worktree(task)


async def _set_up(task: Task) -> None:
    unit, job, in_worktree = task.unit, task.job, task.phase.spec.worktree
    cwd = (in_worktree and unit.checkout.cwd) or str(job.cwd)
    if unit.checkout.cwd not in (None, cwd):
        task.steps.forget("setup")
    task.scheduler.records.put(unit, replace(unit.checkout, cwd=cwd, prepared=False))
    if job.setup:
        env = task.environment(unit.attempts + 1)
        await task.steps.run("setup", "setup", job.setup, cwd=cwd, env=env, timeout=task.timeout, once=True)
    if in_worktree and not worktrees.is_in_worktree(task.config.folder, unit):
        raise StepFailed("setup", "removed the unit's directory")
    # After an attempt, the agent's changes could not be told from those of `setup`.
    if in_worktree and job.setup and not unit.attempts:
        await worktrees.note_setup(task.steps, unit)
    task.scheduler.records.put(unit, replace(unit.checkout, prepared=True))


async def ask_guard(task: Task, step: str = "guard") -> None:
    """Raises StepFailed if the plan has a guard, and the guard refuses."""
    root, hooks = task.config.plan.root, task.config.plan.settings.hooks
    if hooks.before_launch:
        env = task.environment(task.unit.attempts + 1) | {"FANSUP_POOL": task.unit.target.pool}
        argv = as_argv(hooks.before_launch)
        await task.steps.run(step, "the guard", argv, cwd=str(root), env=env, timeout=hooks.timeout)


async def _check(task: Task) -> None:
    unit, job = task.unit, task.job
    assert job.check and task.result
    if unit.checkout.branch and not task.steps.children.child(unit.id, f"{unit.attempts}.check").began:
        await worktrees.note_changes(task.steps, unit)
    await task.steps.run(
        f"{unit.attempts}.check",
        "the check",
        job.check,
        cwd=unit.checkout.cwd or str(job.cwd),
        env=task.environment(unit.attempts),
        timeout=task.timeout,
        stdin=task.result.content(),
        once=True,
    )


async def _commit(task: Task) -> None:
    message = commit_message(task.scheduler, task.unit, task.job, task.result)
    await worktrees.commit(task.steps, task.unit, task.job.cwd, message, checked=bool(task.job.check))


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
    return phase.spec.worktree and not unit.checkout.prepared


def _needs_setup(phase: PhasePlan, unit: Unit) -> bool:
    return bool(phase.spec.worktree or phase.spec.setup) and not unit.checkout.prepared


def _mends(phase: PhasePlan, unit: Unit) -> bool:
    return bool(phase.spec.land and unit.checkout.sent_back)


WORKTREE = Stage("worktree", _add_worktree, _needs_worktree, Resource.SLOT | Resource.WORKTREE_LIST)
CATCH_UP = Stage(
    "catch up",
    _catch_up,
    lambda phase, unit: _mends(phase, unit) and not unit.checkout.prepared,
    Resource.SLOT,
)
SETUP = Stage("setup", _set_up, _needs_setup, Resource.SLOT)
GUARD = Stage("guard", ask_guard, lambda phase, unit: True, Resource.SLOT, LocalOutcome.GUARD_REFUSED)
RESOLVED = Stage("resolved", _confirm_resolved, _mends, Resource.SLOT)
CHECK = Stage("check", _check, lambda phase, unit: phase.spec.check, Resource.SLOT, LocalOutcome.REJECTED)
COMMIT = Stage("commit", _commit, lambda phase, unit: unit.checkout.branch, Resource.SLOT)
LANDING = Stage("land", _land, lambda phase, unit: phase.spec.land and unit.checkout.branch, Resource.NOTHING)
WRITE = Stage("write", _write, lambda phase, unit: phase.spec.output, Resource.SLOT)

BEFORE_THE_AGENT = [WORKTREE, CATCH_UP, SETUP, GUARD]
AFTER_THE_AGENT = [RESOLVED, CHECK, COMMIT, LANDING, WRITE]
RELOCATE = [Stage("worktree", _find_worktree, _needs_worktree, WORKTREE.holds, LocalOutcome.REJECTED), SETUP]
"""These come first if a unit's worktree has moved or gone since its agent started."""


def stages_before(phase: PhasePlan, unit: Unit) -> list[Stage]:
    return [stage for stage in BEFORE_THE_AGENT if stage.applies(phase, unit)]


def stages_after(phase: PhasePlan, unit: Unit) -> list[Stage]:
    """The stages that the unit has yet to pass, from the one that it had reached before a restart."""
    reached = next((n for n, stage in enumerate(AFTER_THE_AGENT) if stage.name == unit.work.stage), 0)
    return [stage for stage in AFTER_THE_AGENT[reached:] if stage.applies(phase, unit)]
