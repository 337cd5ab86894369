"""`fansup logs`."""

import codecs
import sys
import time
from pathlib import Path
from typing import TextIO

import click

from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.text import escape_controls, one_line, plural


class _Copier:
    """Copies what is new in a file. A terminal gets escape sequences spelt out; a pipe gets the bytes."""

    def __init__(self, path: Path, to: TextIO) -> None:
        self._path, self._to, self._offset = path, to, 0
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def copy(self) -> None:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while chunk := file.read(1 << 16):
                self._offset += len(chunk)
                self._to.buffer.write(
                    escape_controls(self._decode(chunk)).encode() if self._to.isatty() else chunk
                )
        self._to.buffer.flush()


@click.command(short_help="Print an attempt's output.")
@parameters.plan_and_state
@click.argument("unit")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Not the latest, but this one.")
@click.option(
    "--step", type=click.Choice(["setup", "guard", "check", "land"]), help="Not the agent's, but this step's."
)
@click.option("--follow", "-f", is_flag=True, help="Keep printing until it ends.")
def logs(
    plan: str, state_dir: str | None, unit: str, attempt: int | None, step: str | None, follow: bool
) -> None:
    """Print an attempt's output: its stdout to ours, and its stderr to ours."""
    from fansup.core.model import describe_agent
    from fansup.engine.snapshot import stored_unit
    from fansup.journal.database import Journal
    from fansup.process.locks import is_held

    folder = parameters.existing_run(plan, state_dir)
    while True:
        found = stored_unit(folder, unit)
        number = attempt or found.attempts
        place = folder.step(unit, f"{number}.check" if step == "check" else step or number)
        if (place / "exit").exists():
            break
        if not (follow and is_held(folder.lock) and found.state not in ("done", "failed", "cancelled")):
            missing = f"no {step} has run" if step else f"it has had {plural(found.attempts, 'attempt')}"
            raise UserError(
                f"{unit} is {found.state}, and {missing}." + (f" {found.error}" if found.error else "")
            )
        time.sleep(0.1)
    if found.choices and not step and sys.stderr.isatty():
        with Journal.read(folder) as journal:
            for one in (one for one in journal.attempts(unit) if one.number == number):
                click.echo(
                    one_line(f"Attempt {number}, by {describe_agent(one.agent, one.model)}:"), err=True
                )
    copiers = _Copier(place / "stdout", sys.stdout), _Copier(place / "stderr", sys.stderr)
    while True:
        alive = follow and is_held(place / "exit")
        for copier in copiers:
            copier.copy()
        if not alive:
            return
        time.sleep(0.1)
