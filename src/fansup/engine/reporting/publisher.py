"""Telling of a run: first its journal, then the log, the notifications and the socket's clients."""

import math
from collections.abc import Callable

from fansup.common.time import Now
from fansup.core.events import AttemptEnded, AttemptStarted, Event, Noticed, Progressed, UnitSettled
from fansup.core.overview import Overview
from fansup.core.states import State
from fansup.engine.reporting.notify import Notifier
from fansup.engine.reporting.outlook import Outlook
from fansup.engine.run import Run
from fansup.ipc.server import Server

_PUBLISH_GAP, _STORE_GAP = 0.05, 5.0
_ROUTINE = (AttemptStarted, AttemptEnded, UnitSettled)


class Publisher:
    def __init__(self, run: Run, outlook: Outlook, notifier: Notifier, tell: Callable[[Event], None]) -> None:
        self._run, self._outlook, self._notifier, self._tell = run, outlook, notifier, tell
        self.server: Server | None = None
        self._published = self._stored = -math.inf
        self._progressed = outlook.started.mono, run.scheduler.queue.counts()

    def publish(self, at: Now, urgent: bool = False) -> None:
        """Routine changes are gathered, so that a busy run publishes no more often than a screen is drawn."""
        run, pending = self._run, self._run.scheduler.events
        urgent = urgent or any(not isinstance(event, _ROUTINE) for event in pending)
        if not urgent and at.mono < self._published + _PUBLISH_GAP:
            return
        self._published = at.mono
        overview = self._outlook.overview(at)
        if not run.options.visiting and (urgent or at.mono > self._stored + _STORE_GAP):
            self._stored = at.mono
            self._outlook.store(overview)
        run.commit()
        events, pending[:] = pending[:], []
        for event in events:
            if isinstance(event, UnitSettled) and event.state is State.DONE:
                self._outlook.learn(event.unit)
            self._tell(event)
            if not run.options.visiting:
                self._notifier.tell(event)
        if self.server:
            self.server.publish(overview, run.unpublished, list(filter(_is_worth_showing, events)))
        run.unpublished = {}
        self._tell_progress(overview, at)

    def _tell_progress(self, overview: Overview, at: Now) -> None:
        """Often at first, then once a minute; and rarely while nothing changes."""
        last, counts = self._progressed
        gap = min(60, 5 + (last - self._outlook.started.mono) / 2) if overview.counts != counts else 900
        if at.mono > last + gap and not self._outlook.ended:
            self._progressed = at.mono, overview.counts
            left = None if overview.ends_at is None else max(0, overview.ends_at - at.wall)
            self._tell(Progressed(overview.counts, overview.why, left, overview.tokens, overview.cost_usd))


def _is_worth_showing(event: Event) -> bool:
    """A client sees the routine in its units, and a command's line in its reply."""
    return not isinstance(event, _ROUTINE) and not (isinstance(event, Noticed) and event.command)
