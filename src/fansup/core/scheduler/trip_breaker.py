"""Tripping a pool's breaker, and closing it again.

A breaker trips for a usage limit, a refused login, a streak, or a gauge that has passed the user's bounds.
"""

from dataclasses import dataclass, field

from fansup.common.records import replace
from fansup.common.time import Now, countdown
from fansup.core.accounts.account import Account, SharedLimit
from fansup.core.events import Noticed, ResetMoved, Resumed, Tripped
from fansup.core.outcomes import ACCOUNT, Usage, Verdict, Window
from fansup.core.pacing.pacer import Pacer
from fansup.core.scheduler.holds import Holds
from fansup.core.scheduler.part import SchedulerPart
from fansup.core.scheduler.pools.breaker_probes import Breaker
from fansup.core.scheduler.pools.pool import Pool
from fansup.core.scheduler.slots import Slot
from fansup.core.trips import METERED, OF_A_PHASE, Trip, TripKind

WORTH_TELLING = 120.0
"""A reset that moves by less is the same reset, rounded or counted from another moment."""


@dataclass(eq=False)
class Trips(SchedulerPart):
    holds: Holds
    history: list[Trip] = field(default_factory=list)

    def restore(self, trip: Trip, now: Now) -> None:
        """Take over a trip from an earlier run. Running the plan again is a request to probe."""
        self.history.append(trip)
        switched_off = {
            TripKind.STREAK: not self.policy.failure_streak,
            TripKind.RESERVE: not self.policy.reserve,
            TripKind.OVERAGE: self.policy.allow_overage,
        }
        # The units that a check holds are checked again at once, and that is their probe.
        if trip.active and (switched_off.get(trip.kind) or trip.scope.startswith(OF_A_PHASE)):
            trip.closed_at = now.wall
        if trip.active:
            pool = self.pools[trip.pool]
            pool.breakers[trip.scope] = breaker = Breaker(trip, self.policy, now)
            pool.health.tripped(trip, now)
            breaker.probes.request(now)

    def met_limit(
        self, slot: Slot, verdict: Verdict, now: Now, own: bool = True, ending: bool = True
    ) -> None:
        """The attempt met a usage limit or a refused login.

        `own` says that the refused model is the unit's, and not just that of one of its subagents.
        `ending` says that the message is the agent's last words, which tell more than a live event does.
        """
        kind, family = TripKind(verdict.outcome), slot.target.family
        met = Trip("", slot.target.pool, kind, verdict.evidence, now.wall, verdict.scope, verdict.resets_at)
        met.families = [family] if own and not met.covers(family) else []
        self.trip(slot, met, now, rewords=ending, shared=verdict.is_providers_word)

    def trip(self, slot: Slot, met: Trip, now: Now, rewords: bool = False, shared: bool = False) -> None:
        """Open a breaker, or add to the trip that it is open for. With `shared`, tell the other runs."""
        pool = self.pools[met.pool]
        breaker = pool.breakers.get(met.scope)
        was_probe = breaker is not None and slot.is_probe_of(breaker.probes)
        if not (was_probe or met.kind in METERED) and _is_old_news(met, pool.closed[slot.closings_seen :]):
            return
        if shared:
            told, joins = replace(met), bool(breaker and breaker.shared)
            pool.link.edit(lambda account: account.refuse(told, now, was_probe, joins), urgent=True)
        if breaker and was_probe and breaker.trip.kind is not met.kind:
            if breaker.shared and not shared:
                pool.link.edit(lambda account: account.close(met.scope, now), urgent=True)
            breaker.trip.closed_at, breaker = now.wall, None
        if breaker:
            breaker.may_be_anothers = False
            self._prolong(breaker, met, now, was_probe, rewords)
        else:
            self._open(breaker := Breaker(met, self.policy, now), now, shared)
        if shared and breaker.trip.kind is met.kind:
            breaker.shared = pool.account.limits[met.scope]

    def record(self, trip: Trip) -> None:
        self.history.append(trip)
        trip.id = f"L{len(self.history)}"

    def _open(self, breaker: Breaker, now: Now, shared: bool = False) -> None:
        trip, pool = breaker.trip, self.pools[breaker.trip.pool]
        self.record(trip)
        pool.breakers[trip.scope] = breaker
        pool.health.tripped(trip, now)
        if trip.kind is TripKind.QUOTA:
            pool.quota.tripped(trip)
        if shared or not pool.account.others(pool.run, now):
            pool.tell_pace(Pacer.interrupt)
        self.holds.reroute(now)
        waits = breaker.probes.due_at is not None and breaker.worth_waiting(now)
        self.events.append(Tripped(trip, *self.queue.held_by(trip), waits))

    def _prolong(self, breaker: Breaker, met: Trip, now: Now, was_probe: bool, rewords: bool) -> None:
        trip, before, asked = breaker.trip, breaker.trip.resets_at, was_probe and breaker.probes.requested
        breaker.refused(met, now, was_probe, rewords)
        if trip.resets_at and abs(trip.resets_at - (before or 0)) > WORTH_TELLING:
            self.events.append(ResetMoved(trip))
        elif asked:
            left = (trip.resets_at or 0) - now.wall
            rest = f", for another {countdown(left)}." if left > 0 else f": {trip.message}"
            self.events.append(Noticed(f"Limit {trip.id} still holds{rest}"))
        self.holds.reroute(now)

    def close(self, breaker: Breaker, now: Now) -> None:
        trip, pool = breaker.trip, self.pools[breaker.trip.pool]
        trip.closed_at = now.wall
        del pool.breakers[trip.scope]
        pool.closed.append(trip)
        pool.health.reopened()
        pool.link.edit(lambda account: account.reopened(trip, now))
        if trip.kind is TripKind.QUOTA and trip.scope == ACCOUNT:
            pool.quota.reopened(now.wall)
        is_early = trip.kind is TripKind.QUOTA and (trip.resets_at or 0) > now.wall
        if breaker.may_be_anothers and breaker.probes.out and is_early:
            self._part_ways(pool, now)
        elif breaker.shared:
            pool.link.edit(lambda account: account.close(trip.scope, now), urgent=True)
        self.events.append(Resumed(trip, sum(self.queue.held_by(trip))))
        self.holds.reroute(now)

    def _part_ways(self, pool: Pool, now: Now) -> None:
        """The probe was answered during the other runs' limit, so their account is not this run's."""
        pool.link.edit(lambda account: account.beat(pool.run, None, now))
        pool.link.push()
        pool.link.stored, pool.link.account = None, Account()
        self.events.append(
            Noticed(f"{pool.name} is another account than the one at that limit, so this run goes on alone.")
        )

    def follow(self, pool: Pool, joined_at: float, now: Now) -> None:
        """Trip, prolong or close breakers as other runs on the account have, and read their gauges."""
        for scope, shared in list(pool.account.limits.items()):
            self._follow(pool.breakers.get(scope), shared, joined_at, now)
        moved = [window for window in pool.account.current_windows(now) if pool.quota.read(window)]
        for met in self._over_bounds(pool, Usage(tuple(moved)), now):
            if met.scope not in pool.breakers:
                self._open(Breaker(met, self.policy, now), now)

    def _follow(self, breaker: Breaker | None, shared: SharedLimit, joined_at: float, now: Now) -> None:
        met, seen = shared.limit, breaker.shared if breaker else None
        if not met.active:
            if breaker and seen:
                self.close(breaker, now)
        elif breaker is None:
            own = replace(met, tripped_at=now.wall, advice="Another run on this account met it.")
            breaker, age = Breaker(own, self.policy, now), max(0, now.wall - shared.heard_at)
            breaker.shared = shared
            breaker.schedule(Now(now.mono - age, now.wall - age))
            # The user may have logged in again since, and starting a run is how they say so.
            link, is_stored = self.pools[met.pool].link, shared.heard_at < joined_at
            breaker.may_be_anothers = is_stored and not (link.stored and link.stored.is_certain)
            if breaker.may_be_anothers or (is_stored and met.kind is TripKind.AUTH):
                breaker.probes.request(now)
            self._open(breaker, now, shared=True)
        elif shared.heard_at != seen.heard_at if seen else breaker.trip.kind is met.kind:
            breaker.shared = shared
            was_probe = seen is not None and (
                shared.probes_refused > seen.probes_refused or met.tripped_at != seen.limit.tripped_at
            )
            # A refusal from before the user asked for a probe does not answer them.
            is_older = breaker.probes.requested and shared.heard_at < breaker.probes.requested_at
            self._prolong(breaker, met, now, was_probe and not is_older, rewords=True)

    def meter(self, slot: Slot, usage: Usage, now: Now) -> None:
        """Trip a breaker if usage passes the user's bounds. Close it if a probe reports usage within them."""
        pool = self.pools[slot.target.pool]
        gauges = {one.name: one for one in usage.windows if one.used is not None and one.is_current(now.wall)}
        pool.link.edit(lambda account: account.windows.update(gauges))
        for window in gauges.values():
            pool.quota.read(window)
        over = self._over_bounds(pool, usage, now)
        for breaker in self._metered_probes(slot):
            if all(met.scope != breaker.trip.scope for met in over):
                self.close(breaker, now)
        for met in over:
            self.trip(slot, met, now)

    def unmetered(self, slot: Slot, now: Now) -> None:
        """A probe was answered without a usage report, so close the breaker only if its reset has passed."""
        for breaker in self._metered_probes(slot):
            if (breaker.trip.resets_at or 0) > now.wall:
                breaker.refused(breaker.trip, now, was_probe=True)
            else:
                self.close(breaker, now)

    def _metered_probes(self, slot: Slot) -> list[Breaker]:
        breakers = self.pools[slot.target.pool].breakers.values()
        return [one for one in breakers if one.trip.kind in METERED and slot.unit.id in one.probes.out]

    def _over_bounds(self, pool: Pool, usage: Usage, now: Now) -> list[Trip]:
        """A trip for each scope whose usage has passed `limits.reserve`, or is paid as extra."""
        policy, windows = self.policy, [window for window in usage.windows if window.is_current(now.wall)]
        over: dict[str, Trip] = {}
        for one in sorted(windows, key=lambda window: window.resets_at or 0):
            if (reserve := policy.reserve_of(one.name)) and (one.used or 0) >= 1 - reserve - 1e-9:
                message = f"{one.used:.0%} of {one.name} is used; limits.reserve keeps the rest"
                over[one.scope] = Trip(
                    "", pool.name, TripKind.RESERVE, message, now.wall, one.scope, one.resets_at
                )
        if usage.overage and not policy.allow_overage:
            fullest = max(windows, key=lambda window: window.used or 0, default=Window(""))
            message = "the account has moved to paid extra usage; limits.allow_overage would permit it"
            over[ACCOUNT] = Trip(
                "", pool.name, TripKind.OVERAGE, message, now.wall, ACCOUNT, fullest.resets_at
            )
        return list(over.values())


def _is_old_news(met: Trip, closed_since: list[Trip]) -> bool:
    """Whether a late refusal belongs to a trip that has ended. A later reset means a new limit."""
    closed = next((trip for trip in reversed(closed_since) if trip.scope == met.scope), None)
    return closed is not None and (met.resets_at or 0) <= max(met.tripped_at, (closed.resets_at or 0) + 1)
