"""`fansup map`."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fansup.agents.registry import AGENTS, load_registry
from fansup.cli import parameters
from fansup.cli.commands.run import start
from fansup.common.errors import UserError


@click.command("map", short_help="Run a prompt or a command for each line of input.")
@click.argument("words", nargs=-1, required=True, metavar="PROMPT | -- COMMAND...")
@click.option(
    "--agent",
    shell_complete=parameters.agent_names,
    help=f"Give the prompt to {', '.join(AGENTS)}, or an agent of the config.",
)
@click.option("--model", help="The agent's model.")
@click.option("--permissions", type=click.Choice(["read", "edit", "all"]), help="What the agent may do.")
@parameters.running
@parameters.settings
@click.option("--retry-failed", is_flag=True, help="Try again the lines that failed in an earlier call.")
@click.option("--fresh", is_flag=True, help="Set an earlier call's run aside, and start over.")
def map_(
    words: tuple[str, ...],
    agent: str | None,
    model: str | None,
    permissions: str | None,
    no_tui: bool,
    as_json: bool,
    concurrency: int | None,
    stagger: float | None,
    on_limit: str | None,
    **rest: Any,
) -> int:
    """Run a prompt or a command once for each line of standard input.

    The line goes where {{ item }} stands, or else at the end. The plan is saved in .fansup/, and the same
    call with the same lines carries it on.

    \b
      git ls-files '*.py' | fansup map --agent claude --permissions read 'Review {{ item }}.'
      cat urls.txt | fansup map -- curl -sI {{item}}
    """
    from fansup.engine.options import RunOptions

    chosen = {"agent": agent, "model": model, "permissions": permissions}
    phase = {"name": "map", **_work(words, {key: value for key, value in chosen.items() if value})}
    plan = _save(phase, _read_lines(), rest["fresh"])
    flags = parameters.flags(concurrency, stagger, on_limit)
    options = RunOptions(plan=str(plan), flags=flags, **rest)
    click.echo(f"Saved as a plan. To carry on at any time: fansup run {plan}", err=True)
    if options.folder.journal.exists() and not options.fresh:
        click.echo(
            "This call has been made before, so only what is left runs. --fresh starts over.", err=True
        )
    # The pipe has been read to its end, and the TUI needs the keyboard.
    if sys.stdout.isatty() and not (no_tui or as_json):
        with suppress(OSError):
            os.dup2(os.open(os.ttyname(sys.stdout.fileno()), os.O_RDWR | os.O_NOCTTY), 0)
    return start(options, no_tui, as_json)


def _work(words: tuple[str, ...], agent: dict[str, str]) -> dict[str, Any]:
    placed = any(re.search(r"\{[{%][^}]*\bitem\b", word) for word in words)
    if "agent" in agent:
        if len(words) > 1:
            raise click.UsageError("put the prompt in quotes, as one argument.")
        return {**agent, "prompt": words[0] if placed else words[0] + "\n\n{{ item }}"}
    if agent:
        raise click.UsageError(f"--{min(agent)} goes with --agent.")
    if "{}" in words:
        raise click.UsageError("write {{item}} where the line goes, and not {}.")
    if len(words) == 1 and " " in words[0] and not os.path.exists(words[0]):
        raise click.UsageError("name an --agent for a prompt, or give a command word by word after --.")
    return {"command": [*words, *([] if placed else ["{{ item }}"])]}


def _read_lines() -> list[str]:
    from fansup.plan.items.sources import ItemError, read_lines

    if sys.stdin is None or sys.stdin.isatty():
        raise click.UsageError("pipe the items in, one on each line.")
    try:
        lines = read_lines(sys.stdin.buffer, "standard input", parameters.warn)
    except ItemError as fault:
        raise UserError(f"standard input: {fault}") from None
    places: dict[str, int] = {}
    for number, line in lines:
        if places.setdefault(line, number) != number:
            raise UserError(
                f"standard input: line {number} is a duplicate of line {places[line]}. Try `sort -u`."
            )
    if not places:
        raise UserError("standard input has no lines, so there is nothing to run.")
    return list(places)


def _save(phase: dict[str, Any], lines: list[str], fresh: bool) -> Path:
    """Save the call as a plan. If that plan has an error, remove it again."""
    from fansup.engine.config import read_config
    from fansup.engine.options import RunOptions
    from fansup.journal.folder import STATE
    from fansup.plan.ids import digest
    from fansup.plan.items.sources import unquote_path

    try:
        plan = Path(STATE, f"map-{digest([phase, lines])[:8]}", "plan.toml")
    except UnicodeError:
        raise UserError("the arguments are not UTF-8.") from None
    is_new, items = not os.path.exists(plan), [unquote_path(line, Path()) for line in lines]
    try:
        if is_new or (fresh and items != lines):
            _write(plan, phase, items)
        elif items != lines and rb'"\"' in plan.with_name("items.jsonl").read_bytes():
            parameters.warn(
                "an earlier call kept git's quoting in some paths. --fresh runs all with the real ones."
            )
        read_config(RunOptions(plan=str(plan)), load_registry())
    except UserError as error:
        if not is_new:
            raise
        shutil.rmtree(plan.parent, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(STATE)
        raise UserError(
            re.sub(rf'^{re.escape(str(plan))}:\d+: (\S+ of )?phase "map": ', "", str(error))
        ) from None
    return plan


def _write(plan: Path, phase: dict[str, Any], items: list[str]) -> None:
    import json

    import tomli_w

    item_file = plan.with_name("items.jsonl")
    try:
        plan.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        plan.with_name(".gitignore").write_text("*\n")
        item_file.write_text("".join(f"{json.dumps(item)}\n" for item in items))
        run = {"root": os.path.relpath(os.getcwd(), plan.parent.resolve())}
        tables = {"run": run, "phase": [{**phase, "for_each": {"file": str(item_file)}}]}
        plan.write_bytes(tomli_w.dumps(tables).encode())
    except OSError as error:
        raise UserError(f"cannot save the plan in {plan.parent}: {error.strerror}.") from None
