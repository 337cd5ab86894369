"""`fansup status`."""

import click

from fansup.cli import parameters


@click.command()
@parameters.plan_and_state
@parameters.as_json
def status(plan: str, state_dir: str | None, as_json: bool) -> None:
    """Show the state of a run, live or not."""
    import gc

    from fansup.cli.output import json, summary
    from fansup.common.text import one_line
    from fansup.common.time import format_duration
    from fansup.engine.reporting import messages
    from fansup.engine.snapshot import snapshot

    gc.disable()
    update, limits = snapshot(parameters.existing_run(plan, state_dir))
    overview = update.overview
    if as_json:
        json.print_json(json.status_shape(overview, limits, update.units))
        return
    life = f"live (pid {overview.pid})" if overview.pid else "not running"
    click.echo(one_line(f"{plan}: {life}; {overview.why}"))
    for line in *summary.headline(overview), *messages.describe_rest(overview):
        click.echo(line)
    if len(overview.phases) > 1:
        for name, counts in overview.phases.items():
            click.echo(f"  {name}: {messages.tally(counts)}")
    if overview.settings:
        click.echo(f"Pace: {messages.pace(overview.settings)}")
    for pace in overview.pacing:
        stagger = format_duration(pace.stagger)
        click.echo(one_line(f"  {pace.pool} is at cap {pace.concurrency}, stagger {stagger}: {pace.why}"))
    for line in summary.troubles(overview, update.units):
        click.echo(line)
