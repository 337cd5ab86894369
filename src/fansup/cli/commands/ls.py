"""`fansup ls`."""

from pathlib import Path
from typing import Any

import click

from fansup.cli import parameters
from fansup.common.text import one_line


@click.command()
@parameters.as_json
def ls(as_json: bool) -> None:
    """List your runs on this machine, the live ones first."""
    from fansup.cli.output import machine
    from fansup.cli.output.json import print_json

    runs = machine.runs()
    if as_json:
        print_json({"schema": 1, "runs": runs})
        return
    for line in map(describe, runs) if runs else ["There are no runs. Start one with `fansup run`."]:
        click.echo(line)


def describe(run: dict[str, Any]) -> str:
    from fansup.engine.reporting.messages import tally
    from fansup.journal.folder import RunFolder

    is_usual = RunFolder.of(Path(run["plan"])).path == Path(run["state_dir"])
    where = run["plan"] + ("" if is_usual else f" --state-dir {run['state_dir']}")
    counts = tally(run["counts"]) if run["counts"] else "its journal cannot be read"
    return one_line(f"{'live' if run['live'] else 'not running':11}  {where}: {counts}")
