"""`fansup diff`."""

import os
import sys

import click

from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import escape_controls, one_line

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@parameters.plan_and_state
@click.argument("unit", required=False)
@click.option("--stat", is_flag=True, help="List the files, and not their lines.")
def diff(plan: str, state_dir: str | None, unit: str | None, stat: bool) -> int:
    """Show what units changed in their worktrees."""
    from fansup.engine.reporting.snapshot import snapshot, stored_units
    from fansup.engine.worktrees.diff import diff_of

    folder = parameters.existing_run(plan, state_dir)
    units = stored_units(folder, unit) if unit else snapshot(folder)[0].units
    if not (units := [one for one in units if one.checkout.branch]):
        who = f"{unit} has no" if unit else "no unit has a"
        raise UserError(f"{who} branch. A unit gets one as it starts, in a phase with worktree = true.")
    code, is_terminal = 0, sys.stdout.isatty()
    for one in units:
        try:
            text = diff_of(folder, one, *(["--stat=110"] if stat else [] if is_terminal else ["--binary"]))
        except (UserError, OSError) as error:
            click.echo(one_line(f"fansup: {error}"), err=True)
            code = 2
            continue
        if one.id != unit:
            state = (
                f"landed as {one.checkout.landed[:12]}"
                if one.checkout.landed and one.checkout.has_landed
                else one.state
            )
            click.secho(f"== {one_line(one.id)} ({state}){'' if text else ': no change'}", bold=True)
        if text and is_terminal:
            for line in escape_controls(text).split("\n"):
                click.secho(line, fg=None if "NO_COLOR" in os.environ else _COLOURS.get(line[:1]))
        elif text:
            click.echo(os.fsencode(text))
    return code
