"""`fansup check`."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from fansup.agents.registry import load_registry
from fansup.cli import parameters
from fansup.common.text import escape_controls, one_line, plural, some_of
from fansup.common.time import format_duration

if TYPE_CHECKING:
    from fansup.engine.config import RunConfig
    from fansup.plan.job import Job
    from fansup.plan.load import Plan

_SHOWN_UNITS, _SHOWN_PROMPT_LINES = 10, 12


@click.command()
@parameters.plan_and_state
@parameters.settings
@parameters.variables
@click.option("--all", "every", is_flag=True, help="List every unit, and the whole prompt.")
def check(
    concurrency: int | None, stagger: float | None, on_limit: str | None, every: bool, **rest: Any
) -> None:
    """Check a plan, and show its units, commands and settings. Starts no agent."""
    from fansup.engine.config import read_config
    from fansup.engine.landing.preflight import check_branches
    from fansup.engine.options import RunOptions
    from fansup.engine.reporting.messages import narrate, pace
    from fansup.engine.warnings import advice

    options = RunOptions(flags=parameters.flags(concurrency, stagger, on_limit), **rest)
    config = read_config(options, load_registry(), thorough=True)
    check_branches(plan := config.plan)
    total = plural(sum(map(len, plan.units.values())), "unit")
    more = ", and more as results arrive" if len(plan.units) < len(plan.phases) else ""
    lines = [
        f"{options.plan}: {total}{more}; {pace(plan.layers.tunable())}",
        *_forecast(config),
        *(line for name in plan.phases for line in _phase(config, name, every)),
        "",
        *_settings(plan),
        *(f"\n{narrate(notice)}" for notice in advice(config)),
    ]
    click.echo(escape_controls("\n".join(lines)))


def _forecast(config: "RunConfig") -> list[str]:
    from fansup.engine.forecast import before_a_run
    from fansup.engine.reporting.messages import describe_forecast

    forecast = before_a_run(config)
    return [describe_forecast(forecast)] if forecast and forecast.units else []


def _phase(config: "RunConfig", name: str, every: bool) -> Iterator[str]:
    from fansup.core.model import Unit
    from fansup.engine.attempt.invocation import call_of, command_line

    phase, units = config.plan.phases[name], config.plan.units.get(name)
    size = f"fed by {phase.source}" if units is None else plural(len(units), "unit")
    after = f", after {' and '.join(phase.needs)}" if phase.needs else ""
    yield f"\n{name}: {size}{after}"
    shown = (units or [])[: None if every else _SHOWN_UNITS]
    for unit in shown:
        yield f"  {one_line(unit.id, 200)}" + (f"  (after {some_of(unit.after)})" if unit.after else "")
    if units and len(shown) < len(units):
        yield f"  … and {len(units) - len(shown):,} more (--all lists them)"
    if units == []:
        return
    unit = units[0] if units else Unit(name, name)
    jobs = [phase.job(unit, phase.trial_context(unit.item), number) for number in range(len(phase.choices))]

    def line_of(job: "Job") -> str:
        if job.agent == "command" and phase.spec.agent:
            return "known once its source is done"
        call = call_of(phase, job)
        return shlex.join(command_line(config.adapter(job), job, call, "PROMPT", "PROMPT-FILE"))

    job = jobs[0]
    yield f"  command: {line_of(job)}"
    cwd = phase.spec.cwd if phase.templates.awaits("cwd", phase.trial_context(unit.item)) else job.cwd
    yield f"  in: {'a worktree of ' if phase.spec.worktree else ''}{cwd}"
    if phase.spec.land:
        yield f"  lands on: {phase.spec.land}" + ("" if phase.spec.check else ", with no check")
    if units:
        yield f"  pool: {unit.pool}"
    for number, other in enumerate(jobs[1:], 1):
        pool = f", pool {unit.choices[number].pool}" if unit.choices else ""
        yield f"  fallback {number} (on {', '.join(phase.choices[number].on)}{pool}): {line_of(other)}"
    # Until the results are in, the template says more than its blanks would.
    awaits = phase.fans_in or "after" in phase.templates.names
    prompt = phase.spec.prompt if phase.spec.prompt and (phase.source or awaits) else job.prompt
    lines = (prompt or "").splitlines()
    cut = not every and len(lines) > _SHOWN_PROMPT_LINES
    for number, line in enumerate([*lines[:_SHOWN_PROMPT_LINES], "…"] if cut else lines):
        yield f"  {'prompt:' if not number else '':7} {line if every else one_line(line, 200)}"


def _settings(plan: "Plan") -> Iterator[str]:
    import json

    from fansup.plan.schema import Duration

    rows = []
    for key, value, source in plan.layers.each():
        if key.startswith("notify."):
            shown = "(set, and not shown)"
        elif key == "run.fallback":
            shown = plural(len(value), "choice")
        elif key == "run.env":
            shown = ", ".join(f"{name}=…" for name in value)
        elif isinstance(value, Duration) or key == "run.stagger":
            shown = format_duration(value)
        else:
            shown = one_line(value if isinstance(value, str) else json.dumps(value), 60)
        rows.append((key, shown, source))
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    return (f"{key:{widths[0]}}  {shown:{widths[1]}}  {source}" for key, shown, source in rows)
