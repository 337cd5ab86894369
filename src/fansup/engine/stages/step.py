"""Running a step, which is one command of a stage or a health check: the guard, git, `setup` or `check`.

A step is a child like an agent, so it is adopted after a crash, bounded by a timeout, and ended whole.
"""

import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from fansup.common.errors import UserError
from fansup.common.masking import mask
from fansup.common.text import one_line
from fansup.common.time import format_duration, now
from fansup.core.events import EventQueue
from fansup.core.outcomes import LocalOutcome, LocalVerdict, Verdict
from fansup.core.records import Feedback, FeedbackKind
from fansup.core.scheduler import SHORTAGE_PAUSE, Scheduler
from fansup.engine.run.children import Children
from fansup.journal.rows import Intent
from fansup.process import machine, output
from fansup.process.child import Child, Exit

_FEEDBACK = 16_000
"""How much of the end of each stream is kept of a step that failed."""


class Aborted(Exception):
    """The user stopped the run, or cancelled the unit."""


class Ended(UserError):
    """The unit gives up its slot here, with this verdict."""

    def __init__(self, verdict: Verdict | LocalVerdict) -> None:
        super().__init__(verdict.evidence)
        self.verdict = verdict


class Rejected(Ended):
    """The unit's work will not do as it is, and its agent may mend it."""

    def __init__(self, kind: FeedbackKind, reason: str, feedback: str, advice: str = "") -> None:
        super().__init__(
            LocalVerdict(LocalOutcome.REJECTED, mask(reason), Feedback(kind, mask(feedback)), advice)
        )


class StepFailed(UserError):
    def __init__(self, what: str, how: str, printed: str = "", code: int | None = None) -> None:
        last = one_line(printed.strip().rpartition("\n")[2].strip(), 400)
        super().__init__(f"{what} {how}: {last}" if last else f"{what} {how}")
        self.how, self.printed = how, printed
        self.code = code
        """The step's exit code, or None if it never ran."""

    @property
    def feedback(self) -> str:
        """The text for the agent. It says how the step ended, since a timeout prints nothing."""
        return f"{self.printed or '(nothing)'}\n\nIt {self.how}."


@dataclass
class StepRunner:
    """Runs the steps of one unit or health check, one after another."""

    owner: str
    children: Children
    scheduler: Scheduler
    events: EventQueue
    intent: Intent | None = None
    """Setting this aborts the present step and all later ones."""

    async def run(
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
        """Returns the step's standard output. With `once`, a success from before a crash stands."""
        if unit := self.scheduler.units.get(self.owner):
            self.scheduler.records.doing(unit, f"running {what}")
        child = self.children.child(self.owner, name)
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
            if not (shortage := machine.disk_shortage(self.children.folder.path)):
                break
            await self.wait_out(shortage)
        tails = (
            "[The start is left out.]\n" * (output.size(path) > _FEEDBACK)
            + output.masked_tail(path, _FEEDBACK).strip()
            for path in (child.stdout, child.stderr)
        )
        how = f"exited {exit.code}" if exit.code else "was killed"
        how = f"timed out after {format_duration(timeout)}" if overdue else how
        raise StepFailed(what, how, "\n".join(filter(None, tails)), exit.code or 128 + signal.SIGTERM)

    def forget(self, name: str) -> None:
        """Have a step run again, although it once succeeded."""
        shutil.rmtree(self.children.folder.step(self.owner, name), ignore_errors=True)

    async def wait_out(self, shortage: str) -> None:
        self.scheduler.ran_short(shortage, now())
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
        reaper = self.children.reaper
        # Wait for the clean-up of this step's last run. The two share a mark, so it would kill the new one.
        while reaper.is_pending(self.children.mark(self.owner, name)):
            reaper.hurry(time.monotonic())
            reaper.sweep(time.monotonic())
            await anyio.sleep(0.01)
        while not self.intent:
            child = self.children.child(self.owner, name)
            try:
                child.spawn(argv, cwd, env, stdin)
            except (OSError, ValueError) as error:
                if not (isinstance(error, OSError) and (shortage := machine.shortage(error))):
                    raise StepFailed(what, "could not be started", str(error)) from None
                await self.wait_out(shortage)
            else:
                return child
        raise Aborted

    async def _wait(self, child: Child, timeout: float) -> tuple[Exit, bool]:
        started, overdue = time.monotonic(), False
        while (exit := child.poll(at := time.monotonic())) is None:
            overdue = at - started > timeout
            if overdue or self.intent:
                child.end(at)
            self.children.reaper.sweep(at)
            await anyio.sleep(min(0.1, 0.003 + (at - started) / 10))
        return exit, overdue
