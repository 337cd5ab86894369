"""`fansup demo`."""

import os
import tempfile
from pathlib import Path

import click

from fansup.cli import parameters
from fansup.cli.commands.run import start

_PLAN = "simulated-demo.toml"


@click.command(short_help="Watch a simulated fan-out. It needs no account.")
@click.option("--no-tui", is_flag=True, help="Print a log instead.")
@parameters.as_json
@click.option("--scale", type=click.FloatRange(0.01, 1), default=1.0, hidden=True)
def demo(no_tui: bool, as_json: bool, scale: float) -> int:
    """Watch a simulated fan-out meet 529s and a usage limit, and fall back. No account, no network."""
    from fansup.engine.run.options import RunOptions
    from fansup.simulator import demo
    from fansup.simulator.provider import Provider

    with (
        tempfile.TemporaryDirectory(prefix="fansup-demo-") as name,
        Provider(demo.script(scale)) as provider,
    ):
        folder = Path(name)
        os.chdir(folder)
        (folder / _PLAN).write_text(demo.plan(provider.url, folder, scale))
        # The user's hooks, notifications and keys have no business in a simulation.
        for variable in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "FANSUP_CONCURRENCY", "FANSUP_STAGGER"):
            os.environ.pop(variable, None)
        click.echo("This is simulated: real processes, and a made-up provider on this machine.", err=as_json)
        return start(RunOptions(plan=_PLAN, throwaway=True), no_tui, as_json)
