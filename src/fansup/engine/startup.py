"""Becoming a run's one supervisor: its plan, its lock and its journal."""

import gc
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import anyio

from fansup.agents import ADAPTERS
from fansup.common.errors import UserError
from fansup.core.commands import Command
from fansup.core.events import Event, Noticed
from fansup.engine.config import RunOptions
from fansup.engine.run import Run
from fansup.engine.stages import worktrees
from fansup.engine.supervisor import Supervisor
from fansup.journal.database import Journal
from fansup.journal.folder import RunFolder
from fansup.plan.load import Plan, load
from fansup.process import locks, machine

T = TypeVar("T")


def read_plan(options: RunOptions, thorough: bool = False) -> Plan:
    folder = options.folder
    plan = load(
        Path(options.plan),
        ADAPTERS,
        state=folder.path,
        saved=folder.saved,
        flags=options.flags,
        vars=options.vars,
        environ={"XDG_CONFIG_HOME": os.devnull} if options.throwaway else os.environ,
        thorough=thorough,
    )
    for phase in plan.phases.values():
        cwd = phase.spec.cwd or "."
        if (
            phase.spec.worktree
            and "{" not in cwd
            and (origin := plan.root / os.path.expanduser(cwd)).is_dir()
        ):
            try:
                worktrees.git(origin, "rev-parse", "--verify", "HEAD")
            except UserError as error:
                raise phase.fault(
                    "worktree", f"{origin} needs a git repository with a commit: {error}."
                ) from None
    return plan


@contextmanager
def exclusive(folder: RunFolder, plan: str) -> Iterator[None]:
    folder.create()
    since = time.monotonic()
    # A reader holds the lock for an instant. A holder with no socket is starting, leaving or only visiting.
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


def _with_supervisor(
    options: RunOptions, tell: Callable[[Event], None], act: Callable[[Supervisor], Awaitable[T]]
) -> T:
    # Collections would walk every unit again and again while they are being made.
    gc.disable()
    plan, folder = read_plan(options), options.folder
    machine.allow_open_files(4 * plan.settings.run.concurrency + 64)

    async def main(run: Run) -> T:
        async with anyio.create_task_group() as tasks:
            try:
                supervisor = Supervisor(run, tasks, tell)
                gc.freeze()
                gc.enable()
                outcome: T | UserError = await act(supervisor)
            except UserError as error:
                outcome = error
            tasks.cancel_scope.cancel()
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    with exclusive(folder, options.plan):
        aside = _set_aside(folder, options.plan) if options.fresh and folder.journal.exists() else None
        with Journal.write(folder) as journal:
            run = Run(plan, options, journal)
            if aside:
                run.emit(Noticed(f"The old run is now in {aside}."))
            return anyio.run(main, run)


def supervise(
    options: RunOptions, tell: Callable[[Event], None], ready: Callable[[], None] = lambda: None
) -> int:
    """Run a plan in this process. `ready` is called once the socket is listening."""
    return _with_supervisor(options, tell, lambda supervisor: supervisor.supervise(ready))


def visit(plan: str, state_dir: str | None, command: Command) -> str:
    """Carry out a command on a run that has no supervisor."""
    options = RunOptions(plan=plan, state_dir=state_dir, visiting=True)
    with Journal.read(options.folder) as journal:
        options.vars = journal.get("vars", dict[str, str]) or {}
    return _with_supervisor(options, lambda _: None, lambda supervisor: supervisor.visit(command))
