"""`fansup clean`."""

import click

from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import one_line, plural


@click.command()
@parameters.plan_and_state
@click.option("--branches", is_flag=True, help="Also remove the branches whose work has landed.")
@click.option("--earlier", is_flag=True, help="Also remove the runs that --fresh has set aside.")
def clean(plan: str, state_dir: str | None, branches: bool, earlier: bool) -> None:
    """Remove the worktrees whose work is committed."""
    import shutil

    from fansup.engine.run_lock import exclusive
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
