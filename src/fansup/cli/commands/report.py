"""`fansup report`."""

from collections.abc import Iterator
from typing import Any

import click

from fansup.cli import parameters
from fansup.common.text import dollars, one_line, plural
from fansup.common.time import format_duration

_MOST_ROWS = 15


@click.command()
@parameters.plan_and_state
@parameters.as_json
def report(plan: str, state_dir: str | None, as_json: bool) -> None:
    """Tell what happened in a run, and where its time went."""
    from fansup.cli.output.json import print_json
    from fansup.cli.output.report import figures

    shape = figures(parameters.existing_run(plan, state_dir))
    if as_json:
        print_json(shape)
    else:
        for line in _lines(plan, shape):
            click.echo(one_line(line))


def _table(title: str, rows: list[list[str]], figures_from: int = 1) -> Iterator[str]:
    """Format a table whose first row is its header. Columns of figures are aligned to the right."""
    if len(rows) > 1:
        yield from ("", title)
        widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
        for row in rows:
            cells = (f"{c:{'>' if n >= figures_from else '<'}{widths[n]}}" for n, c in enumerate(row))
            yield f"  {'  '.join(cells)}".rstrip()


def _cost(row: dict[str, Any]) -> str:
    return "-" if row["cost_usd"] is None else dollars(row["cost_usd"], row["cost_estimated"])


def _lines(plan: str, shape: dict[str, Any]) -> Iterator[str]:
    from fansup.engine.reporting.messages import tally

    total = sum(shape["time"].values())
    attempts = plural(shape["attempts"], "attempt")
    yield f"{plan}: {tally(shape['counts'])}, in {format_duration(total)} and {attempts}"
    times = [
        [name.replace("_", " "), format_duration(s), f"{s / total:.0%}"]
        for name, s in shape["time"].items()
        if s
    ]
    yield from _table("Where the time went", [["the run was", "for", "share"], *times])
    phases = [
        [
            phase["name"],
            *(f"{phase[key]:,}" for key in ("units", "done", "failed", "attempts", "tokens")),
            _cost(phase),
        ]
        for phase in shape["phases"]
    ]
    if (controls := shape["controls"])["launches"]:
        phases.append(
            [
                "(controls)",
                "-",
                "-",
                "-",
                f"{controls['launches']:,}",
                f"{controls['tokens']:,}",
                _cost(controls),
            ]
        )
    yield from _table(
        "By phase", [["phase", "units", "done", "failed", "attempts", "tokens", "cost"], *phases]
    )
    agents = [
        [
            row["agent"],
            row["model"] or "-",
            row["pool"] or "-",
            *(f"{row[key]:,}" for key in ("done", "taken_over", "attempts", "tokens")),
            _cost(row),
        ]
        for row in shape["agents"]
    ]
    if len(agents) > 1:
        yield from _table(
            "By agent",
            [["agent", "model", "pool", "done", "taken over", "attempts", "tokens", "cost"], *agents],
            3,
        )
    failures = [[f"{len(f['units']):,}", one_line(f["cause"], 100), f["units"][0]] for f in shape["failures"]]
    yield from _table("Failures", [["units", "cause", "such as"], *failures], figures_from=3)
    limits = [
        [
            one["id"],
            one["pool"],
            one["kind"],
            one["tripped_at"],
            one["closed_at"] or "still open",
            one["message"],
        ]
        for one in shape["limits"]
    ]
    yield from _table(
        "Limits", [["id", "pool", "kind", "tripped", "lifted", "message"], *limits], figures_from=6
    )
    worst = sorted(shape["overloads"], key=lambda row: -row["overloaded"] - row["rate_limited"])[:_MOST_ROWS]
    minutes = [
        [row["minute"], *(f"{row[key]:,}" for key in ("overloaded", "rate_limited", "units", "starts"))]
        for row in shape["overloads"]
        if row in worst
    ]
    title = "Refusals by minute" + (
        f" (the worst {_MOST_ROWS})" if len(worst) < len(shape["overloads"]) else ""
    )
    yield from _table(title, [["minute", "529s", "429s", "units hit", "starts"], *minutes])
    advice = shape["suggested"]
    yield from ("", "Settings that would have suited this run", f"  # {advice['why']}", "  [run]")
    yield f"  concurrency = {advice['concurrency']}"
    yield f'  stagger = "{format_duration(advice["stagger"])}"'
