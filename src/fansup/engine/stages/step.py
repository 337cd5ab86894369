"""The commands around an attempt: the guard, git, `setup` and `check`.

Each is a child like an agent, so it is adopted after a crash, bounded by a timeout, and ended whole.
"""

import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from fansup.common.text import one_line
from fansup.common.time import format_duration
from fansup.core.model import Unit
from fansup.core.pools.doubts import CONTROL
from fansup.engine.run import SHORTAGE_PAUSE, Run
from fansup.journal.rows import Intent
from fansup.process import machine, output
from fansup.process.child import Child, Exit

_FEEDBACK = 16_000
"""How much of the end of each stream is kept of a step that failed."""


class Aborted(Exception):
    """The user stopped the run, or cancelled the unit."""


class StepFailed(Exception):
    def __init__(self, what: str, how: str, printed: str = "", code: int | None = None) -> None:
        last = one_line(printed.strip().rpartition("\n")[2].strip(), 200)
        super().__init__(f"{what} {how}: {last}" if last else f"{what} {how}")
        self.how, self.printed = how, printed
        self.code = code
        """Its exit code. None if it never ran."""

    @property
    def feedback(self) -> str:
        """For an agent, which cannot tell a timeout from the output alone."""
        return f"{self.printed or '(nothing)'}\n\nIt {self.how}."


@dataclass
class Steps:
    """Runs one unit's steps, one after another."""

    run: Run
    unit: Unit
    intent: Intent | None = None
    """Set from outside, to abort."""

    async def __call__(
        self,
        name: str,
        what: str,
        argv: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        timeout: float,
        stdin: bytes | Path | None = None,
        once: bool = False,
    ) -> str:
        """Returns its standard output. With `once`, a success from before a crash stands."""
        self.unit.activity = f"running {what}"
        if self.unit.id != CONTROL:
            self.run.touch(self.unit)
        child = self.run.child(self.unit.id, name)
        if child.began:
            exit, _ = await self._wait(child, timeout)
            if once and exit.code == 0 and not exit.signalled:
                return output.tail(child.stdout)
        while True:
            child = await self._spawn(name, what, argv, cwd, env, stdin)
            exit, overdue = await self._wait(child, timeout)
            if exit.code == 0 and not (exit.signalled and (overdue or self.intent)):
                return output.tail(child.stdout)
            if self.intent:
                raise Aborted
            if not (shortage := machine.disk_shortage(self.run.folder.path)):
                break
            await self.sit_out(shortage)
        tails = (output.tail(path, _FEEDBACK).strip() for path in (child.stdout, child.stderr))
        how = f"exited {exit.code}" if exit.code else "was killed"
        how = f"timed out after {format_duration(timeout)}" if overdue else how
        raise StepFailed(what, how, "\n".join(filter(None, tails)), exit.code or 128 + signal.SIGTERM)

    def forget(self, name: str) -> None:
        """Have a step run again, although it once succeeded."""
        shutil.rmtree(self.run.folder.step(self.unit.id, name), ignore_errors=True)

    async def sit_out(self, shortage: str) -> None:
        self.run.obstruct(shortage)
        await anyio.sleep(SHORTAGE_PAUSE)
        if self.intent:
            raise Aborted

    async def _spawn(
        self,
        name: str,
        what: str,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        stdin: bytes | Path | None,
    ) -> Child:
        run = self.run
        # The new child has its forerunner's mark, and must not be taken for a leftover of it.
        while run.reaper.is_pending(run.mark(self.unit.id, name)):
            run.reaper.hurry(time.monotonic())
            run.wake()
            await anyio.sleep(0.01)
        while not self.intent:
            child = run.child(self.unit.id, name)
            try:
                child.spawn(argv, cwd, env, stdin)
            except (OSError, ValueError) as error:
                if not (isinstance(error, OSError) and (shortage := machine.shortage(error))):
                    raise StepFailed(what, "could not be started", str(error)) from None
                await self.sit_out(shortage)
            else:
                return child
        raise Aborted

    async def _wait(self, child: Child, timeout: float) -> tuple[Exit, bool]:
        started, overdue = time.monotonic(), False
        while (exit := child.poll(at := time.monotonic())) is None:
            overdue = at - started > timeout
            if overdue or self.intent:
                child.end(at)
            if self.run.reaper.due <= at:
                self.run.wake()
            await anyio.sleep(min(0.1, 0.003 + (at - started) / 10))
        return exit, overdue
