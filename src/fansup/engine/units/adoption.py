"""The children that an earlier supervisor has left: adopting their attempts, or ending them.

A child's folder says whether it lives and how it ended (see `process/child.py`), so to adopt an attempt is
only to follow that folder again.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from fansup.common.errors import UserError
from fansup.common.text import plural
from fansup.core.model import Unit
from fansup.engine.run.children import Children
from fansup.engine.run.part import EnginePart
from fansup.journal.database import Journal, Unwritable
from fansup.journal.folder import RunFolder
from fansup.journal.rows import Attempt, Intent
from fansup.process.reaper import ProcessReaper


@dataclass(eq=False)
class Adoption(EnginePart):
    def __post_init__(self) -> None:
        self.open = {attempt.unit: attempt for attempt in self.store.journal.open_attempts()}
        """The attempts that the journal has no verdict on, and that no unit of the plan has claimed yet."""
        self.pending: list[Attempt] = []

    def adopt(self, attempt: Attempt) -> None:
        self.pending.append(self.open.pop(attempt.unit))

    def take(self) -> list[Attempt]:
        taken, self.pending = self.pending[::-1], []
        return taken

    def is_alive(self, attempt: Attempt) -> bool:
        return self.children.child(attempt.unit, attempt.number).is_alive()

    def abandon(self, unit: Unit) -> None:
        """End whatever was left running for a unit that the plan no longer names."""
        attempt = self.open.get(unit.id)
        if attempt and self.scheduler.policy.budget_usd is not None:
            self.events.warn(
                "A unit left the plan in the middle of an attempt, so run.budget_usd may undercount."
            )
        if attempt and self.is_alive(attempt):
            attempt.intent = attempt.intent or Intent.STOP
            self.store.journal.put_attempt(attempt)
            self.store.commit()
        if attempt or (not unit.checkout.prepared and self.children.child(unit.id, "setup").is_alive()):
            self.children.terminate_unit(unit.id)

    def close(self, unit: Unit, outcome: str) -> None:
        """The user has settled a unit whose `setup` or check may still run, and whose attempt may be open."""
        if any(self.children.child(unit.id, step).is_alive() for step in ("setup", f"{unit.attempts}.check")):
            self.children.terminate_unit(unit.id)
        for attempt in self.store.journal.attempts(unit.id) if unit.attempts else ():
            if attempt.outcome is None:
                attempt.outcome = outcome
                self.store.journal.put_attempt(attempt)


def refuse_orphans(folder: RunFolder, plan: str) -> None:
    """Agents outlive a state folder that is deleted. A new run would do their work a second time."""
    if count := len(ProcessReaper().marks_under(folder.path / "units")):
        raise UserError(
            f"the journal in {folder.path} is gone, and its run still has {plural(count, 'agent')} at work. "
            f"End them with `fansup stop {plan}` first."
        )


def end_children(folder: RunFolder, is_writer: bool) -> int:
    """End the run's children, and return how many there were. A writer holds the run's lock.

    Neither a broken plan nor a damaged or deleted journal can prevent this.
    """
    reaper, since = ProcessReaper(), time.monotonic()
    try:
        with Journal.write(folder) if is_writer else Journal.read(folder) as journal:
            children = Children(folder, journal.get("id", str) or "")
            for attempt in journal.open_attempts() if is_writer else ():
                if children.child(attempt.unit, attempt.number).is_alive():
                    attempt.intent = attempt.intent or Intent.STOP
                    journal.put_attempt(attempt)
            with suppress(Unwritable):
                journal.commit()
        prefixes = {children.prefix}
    except UserError:
        # Without a journal to give the run's id, the children's wrappers show it in their arguments.
        prefixes = {mark.partition("/")[0] + "/" for mark in reaper.marks_under(folder.path / "units")}
    count = sum(reaper.terminate_all(prefix, since) for prefix in prefixes)
    while reaper.is_pending():
        reaper.sweep(time.monotonic())
        time.sleep(0.02)
    return count
