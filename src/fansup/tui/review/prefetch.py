"""Reading something slow for many units in a thread, with those on the screen first."""

from collections import deque
from collections.abc import Callable, Iterable
from threading import Lock, Thread
from typing import Generic, TypeVar

from fansup.core.model import Unit
from fansup.core.states import State

T = TypeVar("T")


def stamp_of(unit: Unit) -> tuple[object, ...]:
    """A unit's work is read again once this changes."""
    checkout = unit.checkout
    return unit.attempts, unit.times.ended_at, checkout.branch, checkout.head, unit.state is State.DONE


class Prefetcher(Generic[T]):
    def __init__(
        self,
        read: Callable[[Unit], T],
        tell: Callable[[bool], None],
        most: int | None = None,
        rest: Callable[[], None] = lambda: None,
    ) -> None:
        """The thread calls `tell` after each read, with whether that was urgent, and `rest` as it ends."""
        self._read, self._tell, self._most, self._rest = read, tell, most, rest
        self._known: dict[str, tuple[object, T]] = {}
        self._urgent: deque[Unit] = deque()
        self._later: deque[Unit] = deque()
        self._lock = Lock()
        self._is_working = False
        self._failure: Exception | None = None
        self.version = 0

    def get(self, id: str) -> T | None:
        """Return what was last read for a unit, even if a newer reading is on its way."""
        if self._failure:
            raise self._failure
        known = self._known.get(id)
        return known[1] if known else None

    @property
    def backlog(self) -> int:
        return len(self._later)

    def want_now(self, units: Iterable[Unit]) -> None:
        self._replace(self._urgent, units)

    def want_later(self, units: Iterable[Unit]) -> None:
        self._replace(self._later, units)

    def stop(self) -> None:
        self.want_now(())
        self.want_later(())

    def forget(self, id: str | None = None) -> None:
        """Forget what was read for one unit, or for all."""
        with self._lock:
            self._known = {key: known for key, known in self._known.items() if id not in (None, key)}

    def _lacks(self, unit: Unit) -> bool:
        known = self._known.get(unit.id)
        return known is None or known[0] != stamp_of(unit)

    def _replace(self, queue: deque[Unit], units: Iterable[Unit]) -> None:
        wanted = list(filter(self._lacks, units))
        with self._lock:
            queue.clear()
            queue.extend(wanted)
            if wanted and not self._is_working:
                self._is_working = True
                Thread(target=self._work, daemon=True).start()

    def _next(self) -> tuple[Unit, bool] | None:
        with self._lock:
            if queue := self._urgent or self._later:
                return queue.popleft(), queue is self._urgent
            self._rest()
            self._is_working = False
        return None

    def _work(self) -> None:
        try:
            while job := self._next():
                unit, is_urgent = job
                if self._lacks(unit):
                    self._keep(unit, self._read(unit))
                self._tell(is_urgent)
        except Exception as error:
            self._failure = error
            self._tell(True)

    def _keep(self, unit: Unit, value: T) -> None:
        with self._lock:
            self._known.pop(unit.id, None)
            self._known[unit.id] = stamp_of(unit), value
            if self._most and len(self._known) > self._most:
                del self._known[next(iter(self._known))]
            self.version += 1
