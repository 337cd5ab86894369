"""The engine's functions that the cockpit needs. The cockpit may not import the engine itself."""

import signal
import subprocess
from collections.abc import Callable
from functools import partial

from fansup.agents.registry import load_registry
from fansup.common.errors import UserError
from fansup.core.commands import Command
from fansup.engine.reporting.snapshot import snapshot
from fansup.engine.run.options import RunOptions
from fansup.engine.worktrees.diff import diff_of
from fansup.tui.connection import Host


def host_for(options: RunOptions) -> Host:
    folder, plain = options.folder, RunOptions(plan=options.plan, state_dir=options.state_dir)
    return Host(
        lambda: snapshot(folder)[0],
        partial(diff_of, folder),
        partial(_offline, plain),
        partial(_conversation, plain),
    )


def _offline(options: RunOptions, command: Command) -> str:
    from fansup.engine.offline import execute_offline

    return execute_offline(options, load_registry(), command)


def _conversation(options: RunOptions, id: str) -> Callable[[], object]:
    from fansup.engine.commands.conversation import opening

    _, argv, cwd, env = opening(options, load_registry(), id)

    def converse() -> None:
        # Ctrl-C is meant for the agent, so the cockpit's event loop must not be woken by the signal.
        wakeup = signal.set_wakeup_fd(-1)
        try:
            subprocess.run(argv, cwd=cwd, env=env)
        except OSError as error:
            raise UserError(f'cannot run "{argv[0]}": {error.strerror}.') from None
        finally:
            signal.set_wakeup_fd(wakeup)

    return converse
