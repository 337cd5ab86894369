"""What the parts of the engine share, and the one way in which their changes reach the journal."""

import os
import re
import secrets
import time
from collections.abc import Callable
from copy import deepcopy
from random import Random

from fansup.classify.rules import Rule
from fansup.common.time import Now
from fansup.core.events import Event, Noticed, UnitSettled
from fansup.core.model import Limit, Unit
from fansup.core.scheduler import Scheduler
from fansup.core.states import SETTLED, Reason
from fansup.engine.config import RunOptions
from fansup.journal.database import Journal, Unwritable
from fansup.journal.folder import RunFolder, slug
from fansup.journal.rows import TimelinePoint
from fansup.plan import schema
from fansup.plan.load import Plan
from fansup.process import machine
from fansup.process.child import Child
from fansup.process.reaper import ProcessReaper

SHORTAGE_PAUSE = 2.0


def now() -> Now:
    return Now(time.monotonic(), time.time())


def mark_prefix(folder: RunFolder, run_id: str) -> str:
    """How the marks of a run's processes begin. The inode tells a copy of the folder from its original."""
    return f"{run_id}.{os.stat(folder.path).st_ino}/"


def compile_rules(rules: list[schema.RuleSpec]) -> list[Rule]:
    return [Rule(re.compile(rule.match, re.MULTILINE), rule.outcome, rule.exit_code) for rule in rules]


def _is_final(unit: Unit) -> bool:
    return unit.state in SETTLED or unit.reason is Reason.DEPENDENCY


class Run:
    def __init__(self, plan: Plan, options: RunOptions, journal: Journal) -> None:
        self.plan, self.options, self.journal, self.folder = plan, options, journal, journal.folder
        self.id = journal.get("id", str) or secrets.token_hex(3)
        self.rules = compile_rules(plan.rules)
        self.policy = plan.layers.policy(interactive=options.interactive, first=options.first)
        self.scheduler = Scheduler(self.policy, plan.graph(), Random())
        self.units = self.scheduler.queue.units
        self.reaper = ProcessReaper()
        self.wake: Callable[[], None] = lambda: None
        self.began = time.time()
        self.stopping = False
        self.tokens = 0
        self.reports_cost = False
        self.unpublished: dict[str, Unit] = {}
        self._prefix = mark_prefix(self.folder, self.id)
        self._final: set[str] = set()
        self._stored_limits: list[Limit] = []
        self._full: dict[str, str] = {}
        self._told: set[str] = set()
        journal.put("id", self.id)

    def mark(self, unit: str, step: int | str = "") -> str:
        return f"{self._prefix}{slug(unit)}/{step}"

    def child(self, unit: str, step: int | str) -> Child:
        return Child(self.folder.step(unit, step), self.mark(unit, step), self.reaper)

    def take_on(self, unit: Unit, at: Now) -> None:
        if unit.state in SETTLED and unit.ended_at:
            self._final.add(unit.id)
        self.scheduler.add(unit, at)

    def touch(self, unit: Unit) -> None:
        self.scheduler.queue.moved[unit.id] = unit

    def emit(self, event: Event) -> None:
        self.scheduler.events.append(event)

    def warn(self, message: str) -> None:
        """Each warning is given once."""
        if message not in self._told:
            self._told.add(message)
            self.emit(Noticed(message, warning=True))

    def note(self, kind: str, unit: Unit, wall: float) -> None:
        self.journal.put_point(TimelinePoint(wall, kind, unit.id))

    def obstruct(self, shortage: str) -> None:
        self.scheduler.gate.obstructed = shortage, time.monotonic() + SHORTAGE_PAUSE
        self.warn(f"Nothing starts while {shortage}. The run goes on by itself when that is mended.")

    def disk_shortage(self, cwd: str | None = None) -> str | None:
        """Of the state folder, or of a unit's directory. One that is full is watched until it has room."""
        folders = {str(self.folder.path), *self._full, *filter(None, [cwd])}
        self._full = {folder: found for folder in folders if (found := machine.disk_shortage(folder))}
        return next(iter(self._full.values()), None)

    def commit(self) -> bool:
        """False if the journal cannot be written. Then nothing may start, and the changes wait."""
        moved, limits = self.scheduler.queue.moved, self.scheduler.limits.history
        for id, unit in moved.items():
            if not _is_final(unit):
                self._final.discard(id)
            elif id not in self._final and not unit.gone:
                self._final.add(id)
                self.emit(UnitSettled(id, unit.state, unit.error, unit.warning))
        self.journal.put_units(moved)
        self.unpublished.update(moved)
        moved.clear()
        if limits != self._stored_limits:
            self.journal.put_limits(limits)
            self._stored_limits = deepcopy(limits)
        try:
            self.journal.commit()
        except Unwritable as error:
            self.obstruct(str(error))
            return False
        return True
