"""What exactly an attempt is given: its command line, its environment and its prompt."""

import os
from functools import cache

from fansup.agents.base import Adapter, Call
from fansup.agents.prompts import Defused, defuse
from fansup.core.model import Unit
from fansup.core.scheduler import CONTROL
from fansup.engine.worktrees.git import POINT_AT_A_CHECKOUT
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


def _call(phase: PhasePlan, job: Job, conversation: str | None = None) -> Call:
    in_worktree = phase.spec.worktree or "source" in phase.templates.uses("cwd")
    return Call(job.model, phase.spec.permissions, job.args, conversation, in_worktree)


def command_line(adapter: Adapter, phase: PhasePlan, job: Job, conversation: str | None = None) -> list[str]:
    return [*job.program, *adapter.arguments(_call(phase, job, conversation))]


def prompt(adapter: Adapter, job: Job, unit: Unit, continuing: bool) -> Defused | None:
    """The text for the attempt's standard input, if there is any."""
    if job.prompt is None or not adapter.structured:
        return None if job.prompt is None else Defused(job.prompt, None)
    feedback = None if unit.feedback is None else _CHECK_FAILED.format(unit.feedback)
    text = feedback or CARRY_ON if continuing else "\n\n".join(filter(None, (job.prompt, feedback)))
    if not (adapter.mention and "@" in text) and not (adapter.has_commands and text.startswith("/")):
        return Defused(text, None)

    def is_file(name: str) -> bool:
        return os.path.exists(os.path.join(unit.cwd or job.cwd, os.path.expanduser(name.replace("\0", ""))))

    return defuse(adapter, text, () if continuing else job.written_signs(), is_file)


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
    # A program with no other way to its item must fail to start, and not run without it.
    if phase.spec.agent or "item" in phase.templates.names:
        for name in ("FANSUP_ITEM", "FANSUP_UNIT") if phase.spec.shell is None else ():
            if "\0" in env[name] or len(env[name].encode()) > _LONGEST_VARIABLE:
                del env[name]
    return env
