"""`fansup stop`."""

import time
from contextlib import suppress

import click

from fansup.agents.registry import load_registry
from fansup.cli import parameters
from fansup.cli.commands.ctl import reach
from fansup.common.errors import UserError
from fansup.common.text import plural


@click.command()
@parameters.plan_and_state
def stop(plan: str, state_dir: str | None) -> None:
    """End a run's agents, whether or not a supervisor is alive. `fansup run` continues them."""
    from fansup.core.commands import Stop
    from fansup.process.locks import is_held

    folder = parameters.existing_run(plan, state_dir)
    if client := reach(folder):
        # It may leave, or die, before it answers. Either way, what follows makes sure.
        with client, suppress(UserError):
            click.echo(client.ask(Stop()))
        deadline = time.monotonic() + 60
        while is_held(folder.lock):
            if time.monotonic() > deadline:
                raise UserError("the supervisor has not ended after a minute. Is it suspended?")
            time.sleep(0.05)

    from fansup.engine.offline import end_orphans, execute_offline
    from fansup.engine.options import RunOptions
    from fansup.engine.startup import exclusive
    from fansup.journal.database import Journal

    with exclusive(folder, plan):
        count = end_orphans(folder)
    with Journal.read(folder) as journal:
        uncollected = journal.open_attempts()
    if uncollected and not client:
        # With a plan that no longer loads, the next run records them instead.
        with suppress(UserError):
            execute_offline(RunOptions(plan=plan, state_dir=state_dir), load_registry(), Stop())
    click.echo(f"Ended {plural(count, 'process group')} left behind." if count else "Nothing is running now.")
