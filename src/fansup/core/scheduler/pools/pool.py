"""What is known of one account: its open breakers, a throttle, an outage, its failures and its pace."""

import math
from collections import Counter

from fansup.core.model import Limit, Unit
from fansup.core.outcomes import Window
from fansup.core.pacing.pacer import Pacer
from fansup.core.scheduler.pools.breaker import Breaker, Probes
from fansup.core.scheduler.pools.doubts import Doubts
from fansup.core.scheduler.pools.outage import Outage


class Pool:
    def __init__(self, name: str) -> None:
        self.name = name
        self.breakers: dict[str, Breaker] = {}
        """The open breakers, by scope."""
        self.closings = 0
        self.last_closed: dict[str, tuple[int, Limit]] = {}
        """For each scope, the limit that closed last, and the value of `closings` after it did."""
        self.throttled_until = -math.inf
        self.outage: Outage | None = None
        self.unanswered: Counter[str] = Counter()
        """The attempts charged to each unit since the provider last answered anyone."""
        self.outage_ended_at = -math.inf
        self.worked = False
        """The provider has answered someone, in this run or an earlier one."""
        self.served_from = -math.inf
        """A request that was made at this time or later has been answered."""
        self.last_succeeded = False
        """A unit has succeeded since a breaker last tripped."""
        self.refused_at: dict[str, float] = {}
        """When each unit that keeps meeting transient errors began the first such attempt."""
        self.doubts = Doubts()
        self.streak: list[Unit] = []
        self.escalated = "", 0
        """The last error that sent a unit to a stronger choice before any work, and how often it has."""
        self.windows: dict[str, Window] = {}
        self.pace = Pacer()

    def covering(self, family: str) -> list[Breaker]:
        return [breaker for breaker in self.breakers.values() if breaker.limit.covers(family)]

    def probe_gates(self, family: str) -> list[Probes]:
        """The probe schedules of the breakers and the outage that a unit would have to pass."""
        schedules = [breaker.probes for breaker in self.covering(family)]
        return [*schedules, self.outage.probes] if self.outage else schedules

    def throttle(self, until: float) -> None:
        self.throttled_until = max(self.throttled_until, until)

    def is_old_news(self, scope: str, closings_seen: int, resets_at: float | None, now: float) -> bool:
        """Whether a late refusal belongs to a limit that has closed. A later reset means a new limit."""
        closing, limit = self.last_closed.get(scope, (0, None))
        if limit is None or closings_seen >= closing:
            return False
        return resets_at is None or resets_at <= max(now, (limit.resets_at or 0) + 1)


class Pools(dict[str, Pool]):
    def __missing__(self, name: str) -> Pool:
        return self.setdefault(name, Pool(name))
