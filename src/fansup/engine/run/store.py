"""Saving the scheduler's changes to the journal."""

from copy import deepcopy

from fansup.common.time import now
from fansup.core.model import Unit
from fansup.core.scheduler import Scheduler
from fansup.core.trips import Trip
from fansup.journal.database import Journal, Unwritable


class Store:
    def __init__(self, journal: Journal, scheduler: Scheduler) -> None:
        self.journal, self._scheduler = journal, scheduler
        self.unpublished: dict[str, Unit] = {}
        """The units that have been saved since the socket's clients last heard."""
        self._saved_limits: list[Trip] = []

    def set_results_aside(self) -> None:
        """Call this before a result is replaced."""
        for unit in self._scheduler.take_superseded():
            self.journal.set_result_aside(unit)

    def commit(self) -> bool:
        """Returns False if the journal cannot be written. Then nothing starts, and the changes wait."""
        self.set_results_aside()
        units, limits = self._scheduler.take_changes(), list(self._scheduler.trips)
        self.journal.put_units(units)
        self.unpublished.update(units)
        if limits != self._saved_limits:
            self.journal.put_trips(limits)
            self._saved_limits = deepcopy(limits)
        try:
            self.journal.commit()
        except Unwritable as error:
            self._scheduler.ran_short(str(error), now())
            return False
        return True
