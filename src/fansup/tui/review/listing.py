"""Which units the review page lists, in which order, and which of them are selected and marked."""

import math
import time
from collections.abc import Iterable

from fansup.core.model import Unit
from fansup.core.states import BLOCKING, State
from fansup.tui.review.readings import Readings
from fansup.tui.unit_list import UnitList

Rank = tuple[int, int]
"""A unit's group, and its place among the kinds of that group."""
_REST = 10
"""News reorders the list only after this multiple of the time that it last took, which bounds its CPU use."""


def _rank(unit: Unit) -> Rank | None:
    match unit.state:
        case State.BLOCKED:
            return 0, BLOCKING.index(unit.reason) if unit.reason in BLOCKING else 0
        case State.DONE:
            return 1 + unit.review.is_approved, 0
        case State.CANCELLED:
            return 3, 0
    return None


class Listing:
    def __init__(self, unit_list: UnitList, readings: Readings) -> None:
        self._unit_list, self._readings = unit_list, readings
        self.ids: list[str] = []
        self.total = 0
        """How many units there are to list, whatever the search."""
        self.selected: str | None = None
        self.marked: set[str] = set()
        self.by_size = False
        self.text = ""
        self._indexes: dict[str, int] = {}
        self._ranks: dict[str, Rank] = {}
        self._pinned: dict[str, Rank] = {}
        """A unit that the user has decided on stays where it was, whatever becomes of it."""
        self._made_from: object = None
        self._rested_at = -math.inf

    @property
    def index(self) -> int | None:
        return self._indexes.get(self.selected or "")

    @property
    def unit(self) -> Unit | None:
        return None if (index := self.index) is None else self.at(index)

    def at(self, index: int) -> Unit:
        return self._unit_list.units[self.ids[index]]

    def targets(self) -> list[Unit]:
        """A key acts on the marked units that are listed, or else on the selected one."""
        indexes = sorted(self._indexes[id] for id in self.marked if id in self._indexes)
        return [self.at(index) for index in indexes] or ([unit] if (unit := self.unit) else [])

    def select(self, index: int) -> None:
        if self.ids:
            self.selected = self.ids[max(0, min(index, len(self.ids) - 1))]

    def pin(self, units: Iterable[Unit]) -> None:
        for unit in units:
            if rank := _rank(unit):
                self._pinned.setdefault(unit.id, rank)

    def regroup(self) -> None:
        """Let the units that were decided on go to their new places."""
        self._pinned.clear()
        self.rebuild()

    def search(self, text: str) -> None:
        self.text = text
        self._readings.search_answers(text.casefold())
        self.rebuild()

    def catch_up(self) -> None:
        if self._sources() == self._made_from:
            return
        if time.monotonic() >= self._rested_at or not self._indexes.keys() <= self._unit_list.units.keys():
            self.rebuild()

    @property
    def is_behind(self) -> bool:
        return self._sources() != self._made_from

    def _sources(self) -> object:
        readings, uses_changes = self._readings, self.by_size or self.text
        return self._unit_list.version, uses_changes and readings.changes.version, readings.matches.version

    def rebuild(self) -> None:
        began, before, readings = time.thread_time(), self.index or 0, self._readings
        self._made_from = self._sources()
        # The selected unit is never taken away, or a key that was meant for it would act on another.
        kept = {self.selected: self._ranks.get(self.selected or "")}
        ranked = [
            (rank, unit)
            for unit in self._unit_list.in_order().values()
            if (rank := self._pinned.get(unit.id) or _rank(unit) or kept.get(unit.id))
        ]
        self._ranks = {unit.id: rank for rank, unit in ranked}
        ranked.sort(key=lambda one: (one[0][0], -self._size(one[1])) if self.by_size else one[0])
        units = [unit for _, unit in ranked]
        self.total = len(units)
        readings.changes.want_later(unit for unit in units if unit.checkout.branch)
        if needle := self.text.casefold():
            readings.matches.want_later(units)
            units = [unit for unit in units if self._matches(unit, needle)]
        self.ids = [unit.id for unit in units]
        self._indexes = {id: index for index, id in enumerate(self.ids)}
        if self.index is None:
            self.select(0 if needle else before)
        self._rested_at = time.monotonic() + _REST * (time.thread_time() - began)

    def _size(self, unit: Unit) -> int:
        changes = self._readings.changes.get(unit.id)
        return changes.added + changes.removed if changes else 0

    def _matches(self, unit: Unit, needle: str) -> bool:
        changes = self._readings.changes.get(unit.id)
        return (
            needle in f"{unit.id}\n{unit.reason or unit.state}\n{unit.error or ''}".casefold()
            or bool(changes and needle in changes.paths)
            or bool(self._readings.matches.get(unit.id))
        )
