"""A run with the TUI. The supervisor gets a session of its own, and the TUI attaches like any client."""

import os
import subprocess
import sys
from functools import partial

import click
import msgspec

from fansup.agents.registry import load_registry
from fansup.common.errors import UserError
from fansup.common.text import one_line
from fansup.core.overview import WORK_LEFT
from fansup.engine.options import RunOptions
from fansup.ipc.client import Client

_READY = b"ready\n"


def run_interactive(options: RunOptions) -> int:
    from fansup.tui.app import ExitReason, run_cockpit
    from fansup.tui.config import load_ui_config

    config, folder = load_ui_config(os.environ), options.folder
    options.interactive = True
    # -P keeps the user's directory off the import path.
    argv = [sys.executable, "-P", "-m", "fansup", "supervise", msgspec.json.encode(options).decode()]
    supervisor = subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True
    )
    assert supervisor.stdout
    try:
        from fansup.cli.output.summary import closing_lines, command, headline
        from fansup.engine.snapshot import snapshot
        from fansup.engine.worktrees.diff import diff_of

        if supervisor.stdout.readline() != _READY:
            return supervisor.wait()
    except KeyboardInterrupt:
        supervisor.terminate()
        raise
    client = Client.connect(folder.socket)
    reason = run_cockpit(
        folder,
        client,
        owner=True,
        stored=lambda: snapshot(folder)[0],
        config=config,
        agents=load_registry(),
        read_diff=partial(diff_of, folder),
    )
    if client:
        client.close()
    if reason is not ExitReason.ENDED and options.throwaway:
        click.echo("The simulated provider lives in this process, so the demo ends here.")
        supervisor.terminate()
        supervisor.wait()
        return 0 if reason is ExitReason.DETACHED else WORK_LEFT
    if reason is not ExitReason.ENDED:
        watch, stop = command("watch", options), command("stop", options)
        click.echo(f"The run goes on. `{watch}` shows it, and `{stop}` ends it.")
        return 0 if reason is ExitReason.DETACHED else WORK_LEFT
    code = supervisor.wait()
    try:
        overview = snapshot(folder)[0].overview
    except UserError as error:
        click.echo(
            one_line(f"fansup: the state folder was moved or damaged during the run: {error}"), err=True
        )
        return WORK_LEFT
    if overview.ended_at is None:
        click.echo(f"fansup: the supervisor died. Its log is {folder.log}.", err=True)
        code = WORK_LEFT
    elif code < 0:
        code = overview.exit_code or 0  # It was killed, and another supervisor finished the run.
    for line in [*headline(overview), *closing_lines(options)]:
        click.echo(line)
    return code


def supervise_in_background(encoded: str) -> int:
    from fansup.cli.output.log import Log, Printer
    from fansup.engine.startup import supervise

    options = msgspec.json.decode(encoded, type=RunOptions)

    def ready() -> None:
        """Send further output to the log, because the user's terminal may close at any time from now on."""
        fd = os.open(options.folder.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.write(1, _READY)
        os.dup2(fd, 1)
        os.dup2(fd, 2)

    printer = Printer(1)
    try:
        return supervise(options, load_registry(), Log(printer), ready)
    finally:
        printer.close()
