"""`fansup classify`."""

import time
from collections import deque
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO

import click

from fansup.agents.registry import AGENTS, adapter_of, load_registry
from fansup.cli import parameters


def _instant(_: click.Context, __: click.Parameter, text: str | None) -> float:
    try:
        return time.time() if text is None else datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise click.BadParameter(f"{text!r}: write a time such as 2026-09-14T15:00:00Z.") from None


@click.command()
@click.option(
    "--agent",
    shell_complete=parameters.agent_names,
    required=True,
    help=f"{', '.join(AGENTS)}, command, or an agent that is defined.",
)
@click.option("--exit-code", required=True, type=int, metavar="N")
@click.option("--stdout", type=click.File("rb"), help="What it printed. - is standard input.")
@click.option("--stderr", type=click.File("rb"))
@click.option("--now", metavar="ISO", callback=_instant, help="When it ended, if not just now.")
@click.option("--plan", type=click.Path(path_type=Path), help="Apply this plan's rules and agents too.")
@parameters.as_json
def classify(
    agent: str,
    exit_code: int,
    stdout: BinaryIO | None,
    stderr: BinaryIO | None,
    now: float,
    plan: Path | None,
    as_json: bool,
) -> None:
    """Show how an ending is read: its outcome, its reset time and the evidence."""
    from fansup.agents.base import Ending
    from fansup.cli.output.json import iso, print_json
    from fansup.common.text import one_line
    from fansup.core.outcomes import Basis
    from fansup.engine.run.config import compile_rules
    from fansup.plan.load import read_rules

    registry = load_registry()
    planned, custom = read_rules(plan, registry, agent)
    rules = compile_rules([*(custom.rules if custom else ()), *planned])
    adapter = adapter_of(registry, agent, custom)
    reader = adapter.reader()
    tails = [
        _feed(file, partial(feed, now=now))
        for file, feed in ((stdout, reader.feed), (stderr, reader.feed_stderr))
    ]
    verdict = reader.verdict(Ending(exit_code, tails[0], tails[1], now), rules)
    shape = {
        "outcome": verdict.outcome,
        "resets_at": iso(verdict.resets_at),
        "evidence": verdict.evidence,
        "scope": verdict.scope,
    }
    in_doubt = verdict.basis in (Basis.UNKNOWN_ERROR, Basis.NOTHING)
    if as_json:
        print_json({"schema": 1, **shape, "basis": verdict.basis.name.lower(), "in_doubt": in_doubt})
        return
    for name, value in shape.items():
        click.echo(f"{name + ':':10} {one_line(value or 'none')}")
    if in_doubt:
        control = "a control launch" if adapter.structured else "the phase's `probe`, if it has one,"
        click.echo(f"in doubt:  nothing explains this failure, so {control} would settle whose fault it is")


def _feed(file: BinaryIO | None, feed: Callable[[bytes], object]) -> str:
    """Feed each line of a file to a reader, and return the file's end as a run would keep it."""
    from fansup.process.output import LONGEST_LINE, TAIL

    tail: deque[int] = deque(maxlen=TAIL)
    while file and (line := file.readline(LONGEST_LINE)):
        feed(line.removesuffix(b"\n"))
        tail.extend(line[-TAIL:])
    return bytes(tail).decode(errors="replace")
