"""Tripping and closing breakers, and keeping each waiting unit's state true to what holds it.

A held unit keeps its place in its lane. Only its state changes, so a limit never reorders or loses work.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from fansup.common.time import Now, countdown
from fansup.core.accounts.account import SharedLimit, still_true
from fansup.core.accounts.link import Edit
from fansup.core.events import Event, Noticed, ResetMoved, Resumed, Tripped
from fansup.core.model import Limit, LimitKind, Unit
from fansup.core.outcomes import ACCOUNT, Usage, Window
from fansup.core.pacing.pacer import Pacer
from fansup.core.phases import PhaseStatus
from fansup.core.policy import Policy
from fansup.core.scheduler.fallback import Router
from fansup.core.scheduler.gate import Gate
from fansup.core.scheduler.pools.breaker import METERED, Breaker
from fansup.core.scheduler.pools.pool import Pool
from fansup.core.scheduler.queue import Lane, UnitQueue
from fansup.core.scheduler.slots import Slot
from fansup.core.states import Move, Reason, State

Label = tuple[Reason, str | None]
"""Why a waiting unit is skipped or interrupted, with the id of the limit if a limit is why."""
Excess = dict[str, tuple[LimitKind, str, float | None]]
"""For each scope whose usage has passed the user's bounds: the limit's kind, its message and its reset."""
WORTH_TELLING = 120.0
"""A reset that moves by less is the same reset, rounded or counted from another moment."""


class LimitTracker:
    def __init__(
        self, policy: Policy, queue: UnitQueue, gate: Gate, pools: dict[str, Pool], events: list[Event]
    ) -> None:
        self._policy, self._queue, self._gate, self._pools = policy, queue, gate, pools
        self._events = events
        self.router = Router(policy, queue, pools, events)
        self.history: list[Limit] = []

    def label_for(self, lane: Lane) -> Label | None:
        if lane.phase.status is PhaseStatus.BLOCKED:
            return Reason.DEPENDENCY, None
        if self._gate.over_budget:
            return Reason.BUDGET, None
        if lane.choices:
            limit = self.router.route(lane).limit
            return (Reason.LIMIT, limit.id) if limit else None
        breakers = self._pools[lane.pool].covering(lane.family)
        return (Reason.LIMIT, breakers[0].limit.id) if breakers else None

    def label(self, unit: Unit, label: Label | None) -> None:
        if self._queue.dependencies.are_lost(unit):
            self._queue.move(unit, Move.SKIP, Reason.DEPENDENCY)
        elif label is None:
            self._queue.move(unit, Move.REQUEUE)
        else:
            cut_off = unit.resumable and label[0] is not Reason.DEPENDENCY
            self._queue.move(unit, Move.INTERRUPT if cut_off else Move.SKIP, *label)

    def park(self, unit: Unit) -> None:
        """Put a unit back in its lane. It is marked skipped or interrupted if a limit covers that lane."""
        label = self.label_for(self._queue.lane(unit))
        if label or unit.after or unit.state is not State.QUEUED:
            self.label(unit, label)
        self._queue.enqueue(unit)

    def relabel(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            label = self.label_for(lane)
            if label:
                lane.forget_clearances()
                for id in list(lane.backoffs):
                    self._queue.enqueue(lane.waiting[id])
            for unit in lane.waiting.values():
                if label or unit.reason:
                    self.label(unit, label)

    def reroute(self, now: Now) -> None:
        """Bring the lanes with several choices up to date. A backoff was for the old choice, so it ends."""
        for lane in self.router.refresh(now):
            for id in list(lane.backoffs):
                self.park(lane.waiting[id])
            self.relabel([lane])

    def has_left(self, slot: Slot) -> bool:
        """Whether the unit's next start will go to another pool than this attempt did."""
        lane = self._queue.lane(slot.unit)
        return bool(lane.choices) and lane.choices[self.router.route(lane).choice].pool != slot.lane.pool

    def _relabel_pool(self, pool: Pool, now: Now) -> None:
        self.reroute(now)
        lanes = self._queue.lanes.values()
        self.relabel(lane for lane in lanes if lane.pool == pool.name and not lane.choices)

    def restore(self, limit: Limit, now: Now) -> None:
        """Take over a limit from an earlier run. Running the plan again is a request to probe."""
        self.history.append(limit)
        switched_off = {
            LimitKind.STREAK: not self._policy.failure_streak,
            LimitKind.RESERVE: not self._policy.reserve,
            LimitKind.OVERAGE: self._policy.allow_overage,
        }
        if limit.active and switched_off.get(limit.kind):
            limit.closed_at = now.wall
        if limit.active:
            pool = self._pools[limit.pool]
            pool.breakers[limit.scope] = breaker = Breaker(limit, self._policy, now)
            breaker.probes.request(now)

    def refuse(
        self,
        slot: Slot,
        kind: LimitKind,
        message: str,
        now: Now,
        *,
        scope: str = ACCOUNT,
        resets_at: float | None = None,
        own: bool = True,
        ending: bool = False,
        advice: str = "",
        shared: bool = False,
    ) -> None:
        """Trip a breaker, or add to the limit that it is open for.

        `own` says that the refused model is the unit's, and not just that of one of its subagents.
        `ending` says that the message is the agent's last words, which tell more than a live event does.
        `shared` says that it is the provider's own word, which holds for other runs too.
        """
        pool, family = self._pools[slot.lane.pool], slot.lane.family
        breaker = pool.breakers.get(scope)
        was_probe = breaker is not None and slot.is_probe_of(breaker.probes)
        if (
            not was_probe
            and kind not in METERED
            and pool.is_old_news(scope, slot.closings_seen, resets_at, now.wall)
        ):
            return
        met = Limit(self._next_id, pool.name, kind, message, now.wall, scope, resets_at)
        met.advice, met.families = advice, [family] if own and not met.covers(family) else []
        if shared:
            told, joins = replace(met, families=[*met.families]), bool(breaker and breaker.is_shared)
            self._tell_account(pool, scope, lambda account: account.refuse(told, now, was_probe, joins))
        if breaker and was_probe and breaker.limit.kind is not kind:
            breaker.limit.closed_at = now.wall
            breaker = None
        if breaker is None:
            self._trip(pool, Breaker(met, self._policy, now), now, shared)
            return
        breaker.is_shared |= shared and breaker.limit.kind is kind
        self._refused_again(breaker, met, now, was_probe, ending)

    def _refused_again(self, breaker: Breaker, met: Limit, now: Now, was_probe: bool, ending: bool) -> None:
        limit, before, asked = breaker.limit, breaker.limit.resets_at, was_probe and breaker.probes.requested
        resets_at, message = met.resets_at, met.message
        if was_probe:
            breaker.refuse_probe(resets_at, message, now)
        else:
            breaker.join(resets_at, message, now, in_own_words=ending)
        if limit.resets_at and abs(limit.resets_at - (before or 0)) > WORTH_TELLING:
            self._events.append(ResetMoved(limit))
        elif asked:
            left = (limit.resets_at or 0) - now.wall
            rest = f", for another {countdown(left)}." if left > 0 else f": {limit.message}"
            self._events.append(Noticed(f"Limit {limit.id} still holds{rest}"))
        if families := [family for family in met.families if not limit.covers(family)]:
            limit.families += families
            self._relabel_pool(self._pools[limit.pool], now)

    def _tell_account(self, pool: Pool, scope: str, edit: Edit) -> None:
        pool.link.edit(edit, urgent=True)
        if known := pool.link.account.limits.get(scope):
            pool.seen_limits[scope] = known

    def follow(self, pool: Pool, now: Now) -> None:
        """Trip, prolong or close breakers as other runs on the account have, and read their gauge."""
        account = pool.link.account
        for scope, shared in list(account.limits.items()):
            seen, breaker = pool.seen_limits.get(scope), pool.breakers.get(scope)
            is_own = breaker and not breaker.is_shared and breaker.limit.kind is not shared.limit.kind
            if shared.differs_from(seen) and not is_own:
                pool.seen_limits[scope] = shared
                self._follow_limit(pool, shared, seen, now)
        if news := [window for name, window in account.windows.items() if window != pool.windows.get(name)]:
            for scope, (kind, message, resets_at) in self._read_gauge(pool, Usage(tuple(news)), now).items():
                if scope not in pool.breakers:
                    limit = Limit(self._next_id, pool.name, kind, message, now.wall, scope, resets_at)
                    self._trip(pool, Breaker(limit, self._policy, now), now, shared=False)

    def _follow_limit(self, pool: Pool, shared: SharedLimit, seen: SharedLimit | None, now: Now) -> None:
        limit, breaker = shared.limit, pool.breakers.get(shared.limit.scope)
        if not limit.active:
            if breaker and breaker.is_shared:
                self.close(breaker, now)
        elif breaker is None:
            age = max(0, now.wall - shared.heard_at)
            own = replace(limit, id=self._next_id, tripped_at=now.wall, families=[*limit.families])
            own.advice = "Another run on this account met it."
            breaker = Breaker(own, self._policy, now)
            breaker.schedule(Now(now.mono - age, now.wall - age))
            # The user may have logged in again since, and starting a run is how they say so.
            if limit.kind is LimitKind.AUTH and shared.heard_at < pool.joined_at:
                breaker.probes.request(now)
            self._trip(pool, breaker, now, shared=True)
        else:
            breaker.is_shared = True
            was_probe = seen is not None and (
                shared.probes_refused > seen.probes_refused or limit.tripped_at != seen.limit.tripped_at
            )
            self._refused_again(breaker, limit, now, was_probe, ending=True)

    @property
    def _next_id(self) -> str:
        return f"L{len(self.history) + 1}"

    def _trip(self, pool: Pool, breaker: Breaker, now: Now, shared: bool) -> None:
        self.history.append(limit := breaker.limit)
        pool.breakers[limit.scope], breaker.is_shared = breaker, shared
        if limit.kind is LimitKind.QUOTA:
            pool.quota.tripped(limit)
        # The provider has named a limit, so its refusals are not an outage.
        pool.outage, pool.last_succeeded = None, False
        pool.unanswered.clear()
        if shared:
            pool.share_outage(None)
        if shared or not pool.link.account.others(pool.run, now):
            pool.tell_pace(Pacer.interrupt)
        self._relabel_pool(pool, now)
        waits = breaker.probes.due_at is not None and breaker.worth_waiting(now)
        self._events.append(Tripped(limit, *self._queue.held_by(limit), waits))

    def close(self, breaker: Breaker, now: Now) -> None:
        limit = breaker.limit
        pool = self._pools[limit.pool]
        limit.closed_at = now.wall
        del pool.breakers[limit.scope]
        pool.closings += 1
        pool.last_closed[limit.scope] = pool.closings, limit
        pool.windows = still_true(pool.windows, limit, now)
        pool.link.edit(lambda account: account.reopened(limit, now))
        if limit.kind is LimitKind.QUOTA and limit.scope == ACCOUNT:
            pool.quota.reopened(now.wall)
        if breaker.is_shared:
            self._tell_account(pool, limit.scope, lambda account: account.close(limit.scope, now))
        self._events.append(Resumed(limit, sum(self._queue.held_by(limit))))
        self._relabel_pool(pool, now)

    def meter(self, slot: Slot, usage: Usage, now: Now) -> None:
        """Trip a breaker if usage passes the user's bounds. Close it if a probe reports usage within them."""
        pool = self._pools[slot.lane.pool]
        over = self._read_gauge(pool, usage, now)
        gauges = {window.name: window for window in usage.windows if pool.windows.get(window.name) == window}
        pool.link.edit(lambda account: account.windows.update(gauges))
        for breaker in list(pool.breakers.values()):
            limit = breaker.limit
            if limit.kind in METERED and slot.unit.id in breaker.probes.out and limit.scope not in over:
                self.close(breaker, now)
        for scope, (kind, message, resets_at) in over.items():
            self.refuse(slot, kind, message, now, scope=scope, resets_at=resets_at, own=False)

    def _read_gauge(self, pool: Pool, usage: Usage, now: Now) -> Excess:
        policy, windows = self._policy, [window for window in usage.windows if window.is_current(now.wall)]
        for window in windows:
            if window.used is not None:
                pool.windows[window.name] = window
                pool.quota.read(window)
        over: Excess = {}
        for window in sorted(windows, key=lambda window: window.resets_at or 0):
            if policy.reserve and (window.used or 0) >= 1 - policy.reserve - 1e-9:
                message = f"{window.used:.0%} of {window.name} is used; limits.reserve keeps the rest"
                over[window.scope] = LimitKind.RESERVE, message, window.resets_at
        if usage.overage and not policy.allow_overage:
            fullest = max(windows, key=lambda window: window.used or 0, default=Window(""))
            message = "the account has moved to paid extra usage; limits.allow_overage would permit it"
            over[ACCOUNT] = LimitKind.OVERAGE, message, fullest.resets_at
        return over

    def unmetered(self, slot: Slot, now: Now) -> None:
        """A probe was answered without a usage report, so close the breaker only if its reset has passed."""
        for breaker in self._pools[slot.lane.pool].covering(slot.lane.family):
            limit = breaker.limit
            if limit.kind in METERED and slot.unit.id in breaker.probes.out:
                if (limit.resets_at or 0) > now.wall:
                    breaker.refuse_probe(limit.resets_at, limit.message, now)
                else:
                    self.close(breaker, now)
