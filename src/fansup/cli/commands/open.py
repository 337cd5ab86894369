"""`fansup open`."""

import os
import shlex
from typing import NoReturn

import click

from fansup.agents.registry import load_registry
from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import one_line


@click.command("open", short_help="Open a unit's conversation, to finish it by hand.")
@parameters.plan_and_state
@click.argument("unit")
def open_(plan: str, state_dir: str | None, unit: str) -> NoReturn:
    """Open a unit's conversation in its agent, in its directory, to finish it by hand."""
    from fansup.core.states import SETTLED
    from fansup.engine.config import read_config
    from fansup.engine.jobs import JobFactory
    from fansup.engine.options import RunOptions
    from fansup.engine.snapshot import find_unit, snapshot
    from fansup.journal.database import Journal

    folder = parameters.existing_run(plan, state_dir)
    update, _ = snapshot(folder)
    units = {one.id: one for one in update.units}
    found = find_unit(unit, units)
    if found.state == "running" or (update.overview.pid and found.state not in SETTLED):
        raise UserError(
            f"{unit} is {found.state}, and two agents would share it. `fansup ctl cancel` it first."
        )
    if not (found.conversation and found.cwd):
        raise UserError(
            f"{unit} has no conversation to open." + (f" It ran in {found.cwd}." if found.cwd else "")
        )
    if not os.path.isdir(found.cwd):
        raise UserError(
            f"{found.cwd} is gone." + (f" The work is on {found.branch}." if found.branch else "")
        )
    with Journal.read(folder) as journal:
        vars = journal.get("vars", dict[str, str]) or {}
        options = RunOptions(plan=plan, state_dir=state_dir, vars=vars)
        config = read_config(options, load_registry(), stored=update.units)
        owner = [one for one in journal.attempts(unit) if one.conversation == found.conversation][-1:]
        attempt, job = (owner or journal.attempts(unit))[-1], None
        if phase := config.plan.phases.get(found.phase):
            jobs, numbers = JobFactory(config.plan, journal), (attempt.choice, *range(len(phase.choices)))
            job = next(
                (one for n in numbers if (one := jobs.job(found, units, n)).agent == attempt.agent), None
            )
        if job is None:
            raise UserError(f"the plan no longer has the phase and the agent that {unit} ran with.")
    if job.own_arguments:
        raise UserError(
            f"fansup does not know how {job.agent} opens a conversation. {unit} ran in {found.cwd}."
        )
    argv = [*job.program[job.launcher_words :], *config.adapter(job).open_arguments(found.conversation)]
    done = ["fansup", "ctl", plan, "done", unit, *(["--state-dir", state_dir] if state_dir else [])]
    click.echo(one_line(f"When it is finished: {shlex.join(done)}"), err=True)
    os.chdir(found.cwd)
    try:
        os.execvpe(argv[0], argv, {**os.environ, **job.env, "PWD": found.cwd})
    except OSError as error:
        raise UserError(f'cannot run "{argv[0]}": {error.strerror}.') from None
