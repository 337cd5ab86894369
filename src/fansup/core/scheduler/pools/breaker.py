"""A circuit breaker, and the probes by which it learns that the provider serves again."""

import math
from random import Random

from fansup.common.time import Now
from fansup.core.model import Limit, LimitKind
from fansup.core.policy import Backoff, Policy

RESTLESS = 60.0
"""How long a probe must have been silent before the user can send another after it."""


class Probes:
    def __init__(self) -> None:
        self.due_at: float | None = None
        """When the next probe is due, on the wall clock. None means that only the user can ask for one."""
        self.requested = False
        """The user has asked for a probe, and it has been neither answered nor refused yet."""
        self.misses = 0
        """How many probes in a row have ended without showing that the provider is back."""
        self.out: set[str] = set()
        self._preparing: str | None = None
        self._due_by = math.inf
        self._sent = self._another_at = -math.inf

    def schedule(self, at: float | None, now: Now) -> None:
        """Set the next probe's time on both clocks, so that neither sleep nor a clock change delays it."""
        self.due_at = at
        self._due_by = math.inf if at is None else now.mono + at - now.wall

    def miss(self, backoff: Backoff, rng: Random, now: Now) -> None:
        """A probe has failed, so schedule the next one after a backoff."""
        self.schedule(now.wall + backoff.delay(self.misses, rng), now)
        self.misses += 1

    def request(self, now: Now) -> None:
        self.requested = True
        self.schedule(now.wall, now)
        self._another_at = min(self._another_at, self._sent + RESTLESS)

    def opens_at(self, now: Now) -> float:
        """When the next probe may start, on the monotonic clock."""
        if self.out:
            return math.inf if self._preparing in self.out else self._another_at
        if self.due_at is None:
            return math.inf
        return min(self._due_by, now.mono + self.due_at - now.wall)

    def prepare(self, unit: str) -> None:
        """Reserve the next probe for this unit while it is set up or put to the guard."""
        self.out.add(unit)
        self._preparing = unit

    def send(self, unit: str, patience: float, now: Now) -> None:
        """Send the unit as a probe. If it hears nothing within `patience`, another probe may follow."""
        self.out.add(unit)
        self._preparing = None
        self._sent, self._another_at = now.mono, now.mono + patience

    def refused(self) -> None:
        """A probe was refused. The others began before that, so their success must not close the breaker."""
        self.out.clear()
        self.requested = False


FIRST_BLIND_PROBE = 60.0
NEEDS_A_PERSON = frozenset({LimitKind.AUTH, LimitKind.STREAK})
METERED = frozenset({LimitKind.RESERVE, LimitKind.OVERAGE})
"""The provider still answers under these limits, so a probe costs money and its answer proves nothing."""


class Breaker:
    def __init__(self, limit: Limit, policy: Policy, now: Now) -> None:
        self.limit = limit
        self.probes = Probes()
        self._policy = policy
        self.since = now
        self._blind_probes = 0
        self.is_shared = False
        """The provider itself named the limit, so other runs on the account hold it too."""
        self.unconfirmed = False
        """One unit's free text is all that speaks for the limit, and no probe has been sent to check it."""
        self.schedule(now)

    def join(self, resets_at: float | None, message: str, now: Now, in_own_words: bool) -> None:
        """Add the refusal of an agent that was already running to this limit. The latest reset time wins."""
        limit, self.unconfirmed = self.limit, False
        if limit.kind in NEEDS_A_PERSON:
            return
        later = (resets_at or 0) > (limit.resets_at or 0)
        if later or (in_own_words and resets_at == limit.resets_at):
            limit.resets_at, limit.message = resets_at, message
        if later and not self.probes.requested:
            self.schedule(now)

    def refuse_probe(self, resets_at: float | None, message: str, now: Now) -> None:
        self.limit.resets_at, self.limit.message = resets_at, message
        self.probes.refused()
        self.probes.misses = 0
        self._blind_probes = 0 if self._reset_ahead(now) else self._blind_probes + 1
        self.schedule(now)

    def question(self, now: Now) -> None:
        """Probe once, because others were served and the refused login may be another service's."""
        if self.unconfirmed and self._policy.on_limit == "wait":
            self.unconfirmed = False
            self.probes.schedule(now.wall, now)

    def schedule(self, now: Now) -> None:
        policy, reset = self._policy, self._reset_ahead(now)
        if policy.on_limit != "wait" or self.limit.kind in NEEDS_A_PERSON:
            at = None
        elif self.limit.kind in METERED:
            at = reset
        elif reset:
            at = min(reset, now.wall + policy.probe_every)
        else:
            at = now.wall + min(FIRST_BLIND_PROBE * 2 ** min(self._blind_probes, 30), policy.probe_every)
        self.probes.schedule(at, now)

    def probe_at_reset(self, now: Now) -> None:
        """The run would not wait for this limit, but goes on with another choice, and may see it lift."""
        if self.probes.due_at is None and self.limit.kind not in NEEDS_A_PERSON:
            self.probes.schedule(self._reset_ahead(now), now)

    def _reset_ahead(self, now: Now) -> float | None:
        at = (self.limit.resets_at or 0) + self._policy.reset_margin
        return at if self.limit.resets_at and at > now.wall else None

    def worth_waiting(self, now: Now) -> bool:
        policy, probes = self._policy, self.probes
        if probes.out or probes.opens_at(now) <= now.mono:
            return True
        waited = now.mono - self.since.mono
        if probes.requested:
            return policy.interactive or waited < policy.max_wait
        if policy.on_limit == "exit":
            return False
        if policy.interactive:
            return True
        if policy.on_limit == "manual" and self.limit.kind not in NEEDS_A_PERSON:
            return waited < policy.max_wait
        still_to_wait = (self._reset_ahead(now) or now.wall) - now.wall
        bearable = min(policy.max_wait - waited, policy.deadline - now.mono)
        return probes.due_at is not None and still_to_wait < bearable
