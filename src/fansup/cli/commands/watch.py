"""`fansup watch`."""

import os

import click

from fansup.agents.registry import load_registry
from fansup.cli import parameters
from fansup.cli.commands.ctl import reach
from fansup.cli.commands.run import has_terminal
from fansup.common.errors import UserError


@click.command(short_help="Open the cockpit on a live or finished run.")
@parameters.plan_and_state
def watch(plan: str, state_dir: str | None) -> int:
    """Open the TUI on a run that is going on elsewhere, or has ended."""
    folder = parameters.existing_run(plan, state_dir)
    if not has_terminal():
        raise UserError("watch needs a terminal. Use `fansup status` in a script.")
    from fansup.engine.snapshot import snapshot
    from fansup.journal.database import Journal
    from fansup.tui.app import ExitReason, run_cockpit
    from fansup.tui.config import load_ui_config

    config = load_ui_config(os.environ)
    with Journal.read(folder):
        pass  # A journal that cannot be read is told of here, and not from inside the TUI.
    reason = run_cockpit(
        folder,
        reach(folder),
        owner=False,
        stored=lambda: snapshot(folder)[0],
        config=config,
        agents=load_registry(),
    )
    return int(reason is ExitReason.CRASHED)
