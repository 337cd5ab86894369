"""What exactly an attempt is given: its command line, its environment and its prompt."""

import os
from functools import cache

from fansup.agents.base import Adapter, Call
from fansup.core.model import Unit
from fansup.core.scheduler import CONTROL
from fansup.plan.job import Job
from fansup.plan.phase import PhasePlan
from fansup.plan.templates.jinja import as_text

_WHOLE_ANSWER = "End with your complete answer to the original request, in the format that it asked for."
CARRY_ON = (
    "You were cut off, and nobody meant to stop you. Carry on from where you were, without repeating "
    f"finished steps; a command that was under way may be half done. {_WHOLE_ANSWER}"
)
_CHECK_FAILED = "The work did not pass its check, which printed:\n\n{}\n\nMend the cause. " + _WHOLE_ANSWER
_LONGEST_VARIABLE = 100_000
"""Linux refuses to start a process with a variable of 128 kB."""
POINT_AT_A_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def _call(phase: PhasePlan, job: Job, conversation: str | None = None) -> Call:
    return Call(job.model, phase.spec.permissions, job.args, conversation)


def command_line(adapter: Adapter, phase: PhasePlan, job: Job, conversation: str | None = None) -> list[str]:
    return [*job.program, *adapter.arguments(_call(phase, job, conversation))]


def prompt(phase: PhasePlan, job: Job, feedback: str | None, continuing: bool) -> str | None:
    if not phase.spec.agent:
        return job.prompt
    if continuing:
        return CARRY_ON if feedback is None else _CHECK_FAILED.format(feedback)
    return job.prompt if feedback is None else f"{job.prompt}\n\n{_CHECK_FAILED.format(feedback)}"


@cache
def _inherited() -> dict[str, str]:
    """Reading `os.environ` decodes every variable, which shows when starts are a millisecond apart."""
    return dict(os.environ)


def environment(
    adapter: Adapter, phase: PhasePlan, job: Job, unit: Unit, attempt: int, call: Call | None = None
) -> dict[str, str]:
    env = adapter.environment(_inherited(), call or _call(phase, job))
    env.setdefault("PYTHONUNBUFFERED", "1")
    for name in POINT_AT_A_CHECKOUT if phase.spec.worktree else ():
        env.pop(name, None)
    item = as_text(unit.item) if phase.for_each and unit.id != CONTROL else ""
    env |= {**job.env, "FANSUP_UNIT": unit.id, "FANSUP_ITEM": item, "FANSUP_ATTEMPT": str(attempt)}
    # A shell line has no other way to its item, so there it is better to fail than to run without.
    for name in ("FANSUP_ITEM", "FANSUP_UNIT") if phase.spec.shell is None else ():
        if "\0" in env[name] or len(env[name].encode()) > _LONGEST_VARIABLE:
            del env[name]
    return env
