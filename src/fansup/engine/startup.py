"""Becoming a run's one supervisor: taking its lock, reading its plan and opening its journal."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from fansup.agents.registry import Registry
from fansup.common.errors import UserError
from fansup.core.events import Event, Noticed
from fansup.engine.assembly import Engine
from fansup.engine.config import read_config
from fansup.engine.debug import start_debug_log
from fansup.engine.options import RunOptions
from fansup.engine.stages import worktrees
from fansup.engine.supervisor import Supervisor
from fansup.journal.database import Journal
from fansup.journal.folder import RunFolder
from fansup.process import locks, machine


def supervise(
    options: RunOptions,
    agents: Registry,
    tell: Callable[[Event], None],
    ready: Callable[[], None] = lambda: None,
) -> int:
    """Run a plan in this process, and return the exit code. `ready` is called once the socket listens."""
    # The garbage collector would walk every unit again and again while they are being made.
    gc.disable()
    folder = options.folder
    # Reading a plan runs its `for_each.command`, which a second supervisor must not do. So the lock comes
    # first, except in a first run: there a plan with a mistake should leave no state folder behind.
    config = None if os.path.exists(folder.lock) else read_config(options, agents)
    with exclusive(folder, options.plan):
        config = config or read_config(options, agents)
        machine.allow_open_files(4 * config.plan.settings.run.concurrency + 64)
        aside = _set_aside(folder, options.plan) if options.fresh and folder.journal.exists() else None
        with Journal.write(folder) as journal:
            start_debug_log(folder)
            engine = Engine(config, journal)
            if aside:
                engine.events.append(Noticed(f"The old run is now in {aside}."))
            supervisor = Supervisor(engine, tell)
            gc.freeze()
            gc.enable()
            return anyio.run(supervisor.run, ready)


@contextmanager
def exclusive(folder: RunFolder, plan: str) -> Iterator[None]:
    """Hold the run's lock, which gives the right to write its journal."""
    folder.create()
    since = time.monotonic()
    # A reader holds the lock for an instant. A holder with no socket is starting, leaving, or is `ctl`.
    while (lock := locks.acquire(folder.lock)) is None:
        if time.monotonic() - since > (0.5 if folder.socket.exists() else 30):
            raise UserError(
                f"{plan} is already running. See it with `fansup watch {plan}`, "
                f"steer it with `fansup ctl {plan} VERB`, or end it with `fansup stop {plan}`."
            )
        time.sleep(0.02)
    try:
        folder.socket.unlink(missing_ok=True)
        yield
    finally:
        os.close(lock)


def _set_aside(folder: RunFolder, plan: str) -> Path:
    if any(locks.is_held(record) for record in folder.path.glob("units/*/*/*/exit")):
        raise UserError(f"agents of the old run are still at work. End them with `fansup stop {plan}` first.")
    aside = folder.set_aside()
    for link in aside.glob("worktrees/*/.git"):
        with suppress(UserError):
            worktrees.git(link.parent, "worktree", "repair")
    return aside
