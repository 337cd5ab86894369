"""The units that share an account: their breakers and their health, and the way to what other runs share."""

import math
from collections.abc import Callable

from fansup.common.time import Now
from fansup.core.accounts.account import Account
from fansup.core.accounts.link import AccountLink
from fansup.core.choices import Target
from fansup.core.events import Event
from fansup.core.pacing.pacer import Pacer
from fansup.core.scheduler.pools.breaker_probes import Breaker
from fansup.core.scheduler.pools.health import Health
from fansup.core.scheduler.pools.quota_window import Quota
from fansup.core.scheduler.probes import Probes
from fansup.core.trips import Trip


class Pool:
    def __init__(self, name: str, run: str, events: list[Event]) -> None:
        self.name, self.run = name, run
        self.link = AccountLink()
        self.health = Health(name, self.link, events)
        self.quota = Quota()
        self.breakers: dict[str, Breaker] = {}
        """The open breakers, by scope."""
        self.closed: list[Trip] = []
        """The trips that have ended in this run, in that order."""
        self._own_throttle = -math.inf

    @property
    def account(self) -> Account:
        """For queries only. A change goes through `link`, so that it reaches the other runs."""
        return self.link.account

    @property
    def pace(self) -> Pacer:
        return self.link.account.pace

    def tell_pace(self, news: Callable[[Pacer], object]) -> None:
        self.link.edit(lambda account: news(account.pace))

    def agent(self, unit: str) -> str:
        """A unit's name for the pacer. Its id may hold the user's text, which the store must not."""
        return f"{self.run}/{hash(unit):x}"

    def covering(self, target: Target) -> list[Breaker]:
        return [breaker for breaker in self.breakers.values() if breaker.trip.holds(target)]

    def probe_gates(self, target: Target) -> list[Probes]:
        """The probe schedules of the breakers and the outage that a unit would have to pass."""
        return [one.probes for one in (*self.covering(target), self.health.outage) if one]

    def shared_probes(self, target: Target | None = None) -> list[Probes]:
        """The probe schedules of which other runs have a copy."""
        breakers, outage = (
            self.breakers.values() if target is None else self.covering(target),
            self.health.outage,
        )
        schedules = [breaker.probes for breaker in breakers if breaker.shared]
        return [*schedules, outage.probes] if outage and outage.is_shared else schedules

    def leased_until(self, target: Target, now: Now) -> float:
        """When this run may probe, as far as other runs' probes go. The user can cut a backoff short."""
        if not (schedules := self.shared_probes(target)):
            return -math.inf
        asked, others = any(probes.requested for probes in schedules), self.account.others(self.run, now)
        ends = (one.lease_ends for one in others.values() if one.probing or not asked)
        return max(ends, default=-math.inf)

    @property
    def throttled_until(self) -> float:
        return max(self._own_throttle, self.link.account.throttled_until)

    def throttle(self, until: float, shared: bool = True) -> None:
        """`shared` is false for a wait that one of the user's rules asks for, and not the provider."""
        if shared:
            self.link.edit(lambda account: account.throttle(until), urgent=True)
        else:
            self._own_throttle = max(self._own_throttle, until)


class Pools(dict[str, Pool]):
    def __init__(self, run: str, events: list[Event]) -> None:
        self._run, self._events = run, events

    def __missing__(self, name: str) -> Pool:
        return self.setdefault(name, Pool(name, self._run, self._events))
