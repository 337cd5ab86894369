"""`fansup clean`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import one_line, plural

if TYPE_CHECKING:
    from fansup.core.model import Unit


@click.command()
@parameters.plan_and_state
def clean(plan: str, state_dir: str | None) -> None:
    """Remove the worktrees whose work is committed. Their branches stay."""
    from fansup.engine.run_lock import exclusive
    from fansup.engine.worktrees import steps as worktrees
    from fansup.engine.worktrees.unsaved import remove
    from fansup.journal.database import Journal

    folder = parameters.existing_run(plan, state_dir)
    removed = kept = 0
    with exclusive(folder, plan), Journal.read(folder) as journal:
        units = journal.units()
        needed = dict(_needs(units))
        for unit in units:
            if not (path := worktrees.path_of(folder, unit)).exists():
                continue
            try:
                if unit.id in needed:
                    raise UserError(f"{needed[unit.id]} may still need it")
                remove(path, unit.base)
                removed += 1
            except UserError as reason:
                kept += unit.id not in needed
                click.echo(one_line(f"Kept {path} ({unit.id}): {str(reason).rstrip('.')}."))
    click.echo(f"Removed {plural(removed, 'worktree')}. Every branch is still there.")
    if kept:
        click.echo("`git worktree remove --force PATH` removes a kept one, with all that is only there.")


def _needs(units: list["Unit"]) -> Iterator[tuple[str, str]]:
    """Each unit whose directory must stay, with what may yet run in it."""
    from fansup.core.states import SETTLED, State

    by_id = {unit.id: unit for unit in units}
    for unit in units:
        unfinished = unit.state not in SETTLED and not unit.gone
        if unfinished:
            yield unit.id, "the run"
        source = unit
        while source.source in by_id and not unit.gone:
            source = by_id[source.source]
            # A retry can make a unit's own worktree again, but not its source's.
            ran_there = source.cwd and unit.cwd and unit.cwd.startswith(source.cwd)
            if unfinished or (unit.state is State.FAILED and ran_there):
                yield source.id, unit.id
