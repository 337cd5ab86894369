"""`fansup logs`."""

import codecs
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from fansup.cli import parameters
from fansup.common.errors import UserError
from fansup.common.masking import learn
from fansup.common.text import escape_controls, one_line, plural

if TYPE_CHECKING:
    from fansup.core.model import Unit
    from fansup.journal.folder import RunFolder


class _Copier:
    """This copies a file as it grows. Control characters are escaped for a terminal, but not for a pipe."""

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


@click.command(short_help="Print an attempt's output.", cls=parameters.AfterAPlan)
@parameters.plan_and_state
@click.argument("unit")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Not the latest, but this one.")
@click.option(
    "--step", type=click.Choice(["setup", "guard", "check", "land"]), help="Not the agent's, but this step's."
)
@click.option("--follow", "-f", is_flag=True, help="Keep printing until it ends.")
@click.option(
    "--text", is_flag=True, help="A readable transcript: the prompt, the tool calls and the answer."
)
def logs(
    plan: str,
    state_dir: str | None,
    unit: str,
    attempt: int | None,
    step: str | None,
    follow: bool,
    text: bool,
) -> None:
    """Print an attempt's output: its stdout to ours, and its stderr to ours.

    UNIT is an id, or a pattern with *.
    """
    from fansup.engine.reporting.snapshot import stored_units

    folder = parameters.existing_run(plan, state_dir)
    units = stored_units(folder, unit)
    started = [one for one in units if (_place(folder, one, attempt, step) / "exit").exists()]
    for one in units if follow else started or units[:1]:
        if len(units) > 1:
            click.echo(f"== {one_line(one.id)}")
        one = _wait_for_start(folder, one, attempt, step, follow)
        _print(folder, one, attempt or one.attempts, step, follow, text)


def _place(folder: "RunFolder", unit: "Unit", attempt: int | None, step: str | None) -> Path:
    number = attempt or unit.attempts
    return folder.step(unit.id, f"{number}.check" if step == "check" else step or number)


def _wait_for_start(
    folder: "RunFolder", unit: "Unit", attempt: int | None, step: str | None, follow: bool
) -> "Unit":
    from fansup.engine.reporting.snapshot import stored_units
    from fansup.process.locks import is_held

    while not (_place(folder, unit, attempt, step) / "exit").exists():
        if not (
            follow and is_held(folder.lock) and unit.state not in ("done", "failed", "cancelled", "blocked")
        ):
            missing = f"no {step} has run" if step else f"it has had {plural(unit.attempts, 'attempt')}"
            raise UserError(
                f"{unit.id} is {unit.state}, and {missing}." + (f" {unit.error}" if unit.error else "")
            )
        time.sleep(0.1)
        (unit,) = stored_units(folder, unit.id)
    return unit


def _print(
    folder: "RunFolder", unit: "Unit", number: int, step: str | None, follow: bool, text: bool
) -> None:
    from fansup.cli.output.transcript import Transcript
    from fansup.core.choices import describe_agent
    from fansup.journal.database import Journal
    from fansup.process.locks import is_held

    with Journal.read(folder) as journal:
        learn(journal.get("vars", dict[str, str]) or {})
        attempt = (
            None if step else next((one for one in journal.attempts(unit.id) if one.number == number), None)
        )
    if attempt and unit.choices[1:] and sys.stderr.isatty():
        click.echo(
            one_line(f"Attempt {number}, by {describe_agent(attempt.agent, attempt.model)}:"), err=True
        )
    place = _place(folder, unit, number, step)
    transcript = Transcript.of(attempt, unit, place) if attempt and text else None
    copiers = transcript or _Copier(place / "stdout", sys.stdout), _Copier(place / "stderr", sys.stderr)
    while True:
        alive = follow and is_held(place / "exit")
        for copier in copiers:
            copier.copy()
        if not alive:
            break
        time.sleep(0.1)
    if transcript:
        transcript.end()
