"""`fansup stop`."""

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from fansup.agents.registry import load_registry
from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import plural

if TYPE_CHECKING:
    from fansup.journal.folder import RunFolder


@click.command()
@parameters.plan_and_state
def stop(plan: str, state_dir: str | None) -> None:
    """End a run's agents, whether or not a supervisor is alive. `fansup run` continues them."""
    from fansup.core.commands import Stop
    from fansup.engine.offline import execute_offline
    from fansup.engine.run.lock import exclusive
    from fansup.engine.run.options import RunOptions
    from fansup.engine.units.adoption import end_children
    from fansup.journal.database import Journal

    options = RunOptions(plan=plan, state_dir=state_dir)
    folder = options.folder
    if not os.path.exists(folder.journal) and (count := end_children(folder, is_writer=False)):
        click.echo(f"Ended {plural(count, 'process group')} of a run whose journal is gone.")
        return
    parameters.existing_run(plan, state_dir)
    try:
        was_live = _stop_supervisor(folder, plan)
    except UserError as error:
        count = end_children(folder, is_writer=False)
        raise UserError(f"{error} Ended {plural(count, 'process group')} without it.") from None
    with exclusive(folder, plan):
        count = end_children(folder, is_writer=True)
    # If the plan or the journal cannot be read, the next run records the endings or says why it cannot.
    with suppress(UserError):
        with Journal.read(folder) as journal:
            uncollected = journal.open_attempts()
        if uncollected and not was_live:
            execute_offline(options, load_registry(), Stop())
    click.echo(f"Ended {plural(count, 'process group')} left behind." if count else "Nothing is running now.")


def _stop_supervisor(folder: "RunFolder", plan: str) -> bool:
    """Stop the supervisor. Returns False if none is running, and raises UserError if it does not exit."""
    from fansup.core.commands import Stop
    from fansup.process.locks import is_held

    if not (client := parameters.reach(folder, plan, any_version=True)):
        return False
    patience = 1
    # The supervisor may exit or die before it answers.
    with client, suppress(UserError):
        click.echo(client.ask(Stop(), patience=10, expires=False))
        patience = 60
    deadline = time.monotonic() + patience
    while is_held(folder.lock):
        if time.monotonic() > deadline:
            raise UserError("the supervisor has not ended. If it is suspended, it will stop when it wakes.")
        time.sleep(0.05)
    return True
