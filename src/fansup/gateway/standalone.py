"""The gateway's listener for `fansup gateway`, which runs one command with no plan."""

import math
import secrets
import time
from collections import Counter
from functools import partial
from random import Random

from fansup.common.records import replace
from fansup.common.time import now
from fansup.core.accounts.account import HEARTBEAT, Account, LastStart, Member
from fansup.core.accounts.link import AccountLink, Edit
from fansup.core.outcomes import ACCOUNT, Outcome, Usage, Verdict
from fansup.core.trips import Trip, TripKind

TAG = "command"
_IN_FLIGHT = 30.0
"""An answer that begins this soon after a refusal may be to a request from before it."""


class StandaloneListener:
    """Keeps to the account's stagger and throttle, and tells it what the provider says.

    No request is held back for a limit, because the command must see that itself.
    """

    def __init__(
        self,
        upstream: str,
        stagger: float,
        jitter: float,
        pool: str,
        link: AccountLink,
        has_fallback: bool = False,
    ) -> None:
        self._has_fallback = has_fallback
        self._upstream, self._stagger, self._jitter = upstream, stagger, jitter
        self._pool, self._link, self._id, self._rng = pool, link, secrets.token_hex(4), Random()
        self._met: dict[tuple[TripKind, str], Trip] = {}
        self.retries: Counter[Outcome] = Counter()

    @property
    def limits(self) -> list[Trip]:
        """What the command met, by kind and scope. One is closed if an answer followed its last refusal."""
        return list(self._met.values())

    @property
    def _account(self) -> Account:
        link, at = self._link, now()
        link.pull()
        if abs(at.mono - link.account.heartbeats.get(self._id, -HEARTBEAT)) >= HEARTBEAT:
            link.edit(lambda account: account.beat(self._id, Member(0), at))
            link.push()
        return link.account

    def _tell(self, edit: Edit) -> None:
        at = now()
        self._link.edit(lambda account: account.beat(self._id, Member(0), at))
        self._link.edit(edit)
        self._link.push()

    def leave(self) -> None:
        at = now()
        if self._id in self._link.account.members:
            self._link.edit(lambda account: account.beat(self._id, None, at))
            self._link.push()

    def upstream(self, tag: str) -> str | None:
        return self._upstream if tag == TAG else None

    def has_fallback(self, tag: str) -> bool:
        return self._has_fallback

    def gap(self, tag: str) -> tuple[float, float]:
        learnt = self._link.account.pace.gap
        return (learnt, 0) if learnt > self._stagger else (self._stagger, self._jitter)

    def take_turn(self, tag: str) -> float:
        while (wait := self._account.stagger_ends(self._id, self._stagger) - time.monotonic()) <= 0:
            start = LastStart(
                self._id, time.monotonic(), self._stagger, 1 + self._jitter * self._rng.random()
            )
            if self._link.claim(partial(Account.started, start=start)):
                return 0
        return wait

    def throttled_until(self, tag: str) -> float:
        return self._account.throttled_until

    def waiting(self, tag: str, waits: bool, crowded: bool) -> None:
        """Do nothing, since a command without a plan has no idle timeout to suspend."""

    def answered(self, tag: str) -> None:
        at, known = now(), self._account.limits.get(ACCOUNT)
        for limit in self._met.values():
            limit.closed_at = limit.closed_at or at.wall
        if not (known and known.limit.active):
            return
        if at.wall >= min(known.heard_at + _IN_FLIGHT, known.limit.resets_at or math.inf):
            self._tell(lambda account: account.close(ACCOUNT, at))

    def retried(self, tag: str, verdict: Verdict) -> None:
        self.retries[verdict.outcome] += 1
        if verdict.outcome is Outcome.RATE_LIMITED and verdict.resets_at:
            until = time.monotonic() + verdict.resets_at - time.time()
            self._tell(lambda account: account.throttle(until))

    def refused(self, tag: str, verdict: Verdict) -> None:
        kind, at = TripKind(verdict.outcome), now()
        new = Trip("L1", self._pool, kind, verdict.evidence, at.wall, verdict.scope, verdict.resets_at)
        limit = self._met.setdefault((kind, verdict.scope), replace(new))
        limit.closed_at = None
        if (verdict.resets_at or 0) >= (limit.resets_at or 0):
            limit.resets_at, limit.message = verdict.resets_at, verdict.evidence
        # A client may renew its login and go on, so only a usage limit holds the runs.
        if kind is TripKind.QUOTA:
            self._tell(lambda account: account.refuse(new, at))

    def metered(self, tag: str, usage: Usage) -> None:
        gauges = {window.name: window for window in usage.windows if window.used is not None}
        if not gauges.items() <= self._link.account.windows.items():
            self._tell(lambda account: account.windows.update(gauges))
