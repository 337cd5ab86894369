"""The gateway's listener for `fansup gateway`, which runs one command with no plan."""

import math
import secrets
import time
from collections import Counter, defaultdict
from functools import partial
from random import Random

from fansup.agents.base import Answered, Metered, MetLimit, Refused
from fansup.common.time import Now, now
from fansup.core.accounts.account import HEARTBEAT, Account, LastStart, Member
from fansup.core.accounts.link import AccountLink, Edit
from fansup.core.outcomes import ACCOUNT, Outcome
from fansup.core.trips import Trip, TripKind
from fansup.gateway.listener import Report

TAG = "command"
_IN_FLIGHT = 30.0
"""An answer this soon after a refusal may be to an earlier request, so it does not lift the limit."""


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
        self._met: defaultdict[TripKind, Account] = defaultdict(Account)
        """These private accounts merge the command's own refusals of each kind, for its closing report."""
        self.retries: Counter[Outcome] = Counter()

    @property
    def limits(self) -> list[Trip]:
        """List the limits that the command met. A limit is closed if an answer followed its last refusal."""
        return [known.limit for account in self._met.values() for known in account.limits.values()]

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

    def report(self, tag: str, event: Report) -> None:
        at = now()
        match event:
            case Answered():
                self._close_limits(at)
            case Refused(outcome):
                self.retries[outcome] += 1
                if until := event.throttled_until(at):
                    self._tell(lambda account: account.throttle(until))
            case MetLimit(verdict):
                kind = TripKind(verdict.outcome)
                limit = Trip(
                    "L1", self._pool, kind, verdict.evidence, at.wall, verdict.scope, verdict.resets_at
                )
                self._met[kind].refuse(limit, at)
                # A client may renew its login and go on, so only a usage limit is shared with the runs.
                if kind is TripKind.QUOTA:
                    self._tell(lambda account: account.refuse(limit, at))
            case Metered(usage):
                gauges = {window.name: window for window in usage.windows if window.used is not None}
                if not gauges.items() <= self._link.account.windows.items():
                    self._tell(lambda account: account.windows.update(gauges))

    def _close_limits(self, at: Now) -> None:
        for limit in self.limits:
            self._met[limit.kind].close(limit.scope, at)
        known = self._account.limits.get(ACCOUNT)
        if not (known and known.limit.active):
            return
        if at.wall >= min(known.heard_at + _IN_FLIGHT, known.limit.resets_at or math.inf):
            self._tell(lambda account: account.close(ACCOUNT, at))
