"""`fansup diff` and `fansup clean`, which show and remove the units' worktrees."""

import os
import sys

import click

from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import escape_controls, one_line, plural

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command(cls=parameters.AfterAPlan)
@parameters.plan_and_state
@click.argument("unit", required=False)
@click.option("--stat", is_flag=True, help="List the files, and not their lines.")
def diff(plan: str, state_dir: str | None, unit: str | None, stat: bool) -> int:
    """Show what units changed in their worktrees."""
    from fansup.engine.reporting.snapshot import snapshot, stored_units
    from fansup.engine.worktrees.diff import diff_of, has_later_edits

    folder = parameters.existing_run(plan, state_dir)
    units = stored_units(folder, unit) if unit else snapshot(folder)[0].units
    if not (units := [one for one in units if one.checkout.branch]):
        who = f"{unit} has no" if unit else "no unit has a"
        raise UserError(f"{who} branch. A unit gets one as it starts, in a phase with worktree = true.")
    code, is_terminal = 0, sys.stdout.isatty()
    for one in units:
        try:
            text = diff_of(folder, one, *(["--stat=110"] if stat else [] if is_terminal else ["--binary"]))
            if one.state == "done" and one.checkout.has_landed and has_later_edits(folder, one):
                news = f"{one.id} has been edited since it landed. `fansup ctl done` lands that too."
                click.echo(one_line(news), err=True)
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


@click.command()
@parameters.plan_and_state
@click.option("--branches", is_flag=True, help="Also remove the branches whose work has landed.")
@click.option("--earlier", is_flag=True, help="Also remove the runs that --fresh has set aside.")
def clean(plan: str, state_dir: str | None, branches: bool, earlier: bool) -> None:
    """Remove the worktrees whose work is committed."""
    import shutil

    from fansup.engine.run.lock import exclusive
    from fansup.engine.worktrees.clean import Cleaner
    from fansup.journal.folder import RunFolder

    folder = parameters.existing_run(plan, state_dir)
    cleaner, runs = Cleaner(lambda line: click.echo(one_line(line)), branches), 0
    with exclusive(folder, plan):
        cleaner.clean(folder)
        for old in map(RunFolder, sorted(folder.path.glob("earlier/*/")) if earlier else ()):
            try:
                with exclusive(old, plan):
                    if cleaner.clean(old, is_current=False):
                        shutil.rmtree(old.path)
                        runs += 1
                    else:
                        cleaner.tell(f"Kept {old.path}, which still has a worktree.")
            except (UserError, OSError) as error:
                cleaner.tell(f"Kept {old.path}: {error}")
    removed = [plural(cleaner.worktrees, "worktree")]
    removed += [f"{cleaner.branches:,} landed branch{'es' * (cleaner.branches != 1)}"] if branches else []
    removed += [plural(runs, "earlier run")] if earlier else []
    click.echo(f"Removed {' and '.join(removed)}." + " Every branch is still there." * (not branches))
    if cleaner.unsaved:
        click.echo("`git worktree remove --force PATH` removes a kept one, with all that is only there.")
