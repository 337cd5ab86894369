"""Whether a pool's provider works, and the evidence for that. Nothing else changes a pool's health.

| Condition | Holds while | Starts |
| --- | --- | --- |
| Untested | Nothing has been answered yet | Go on |
| Working | Something has, in this run or an earlier one | Go on |
| Suspect | A failure is in doubt | Go on, beside a health check |
| Misconfigured | A streak has tripped the breaker | Wait for the user |
| Down | There is an outage | Go one at a time, as probes |

Where several hold, the lowest in this table counts. Times are on the monotonic clock.
"""

import math
from copy import copy
from dataclasses import dataclass, field
from enum import Enum, auto

from fansup.common.time import Now
from fansup.core.accounts.account import Account, SharedOutage
from fansup.core.accounts.link import AccountLink
from fansup.core.choices import Target
from fansup.core.error_text import same_words
from fansup.core.events import Event, HealthCheckEnded, HealthCheckStarted, OutageBegan, OutageEnded
from fansup.core.model import Unit
from fansup.core.outcomes import ACCOUNT, PRESSURE, RETRIED, Finding, Outcome, Verdict
from fansup.core.scheduler.decisions import HEALTH_CHECK, HealthCheck
from fansup.core.scheduler.probes import Probes
from fansup.core.scheduler.slots import Slot
from fansup.core.states import State
from fansup.core.trips import Trip, TripKind

OUTAGE_UNITS = 3
"""That many different units must fail, with no success in between, before it counts as an outage."""
SECOND_OPINION = 4
"""Every fourth probe is of the other kind: a unit if health checks usually probe, and the other way round."""
QUICK_FAILURE = 30.0
MOST_IN_DOUBT = 16
"""With that many failures awaiting a health check, no more units start until it has ended."""


class Condition(Enum):
    UNTESTED = auto()
    WORKING = auto()
    SUSPECT = auto()
    MISCONFIGURED = auto()
    DOWN = auto()


class Evidence(Enum):
    """What a setback is evidence for."""

    OUTAGE = auto()
    """The provider refused the attempt in known words. This counts until any request is answered."""
    DOUBT = auto()
    """Nothing explains the failure. This counts until a health check or another unit settles it."""
    STREAK = auto()
    """The attempt failed quickly. This counts until a unit succeeds, or one fails in another way."""


@dataclass(eq=False)
class Setback:
    """An attempt that has failed lately."""

    slot: Slot
    evidence: Evidence
    message: str = ""
    awaits_check: bool = False
    """A health check is to settle the doubt. If not, another unit's success or limit will."""
    suspects_model: bool = False
    """The model has never worked, and its health check failed. It is at fault if another model answers."""
    escalated: bool = False
    """The unit has gone on to a stronger choice, and was not marked failed."""
    verdict: Verdict | None = None
    """The limit or the refusal that the attempt reported, if that is what is in doubt."""

    @property
    def unit(self) -> Unit:
        return self.slot.unit


@dataclass
class Outage:
    since: Now
    evidence: str
    explained: bool
    """The provider's words are known, such as those of a 529."""
    rule: str | None = None
    sample: Unit | None = None
    """A copy of the unit that health checks are modelled on. With None, only units probe."""
    accepted_before: int | None = None
    """How many starts had been accepted when the outage began. One more shows that a command got through."""
    is_shared: bool = False
    probes: Probes = field(default_factory=Probes)


@dataclass
class Checks:
    """A pool's health checks, of which one runs at a time."""

    running: HealthCheck | None = None
    covered: list[Setback] = field(default_factory=list)
    """The doubts of its phase and target that were open when the running one started. It settles those."""
    cleared: bool = False
    """The guard has allowed the next one."""
    recheck: Unit | None = None
    """A unit succeeded while health checks failed, so one more is due, to test the checks themselves."""
    unreliable: bool = False
    """Health checks fail although units succeed, so a failed one proves nothing."""
    finding: Finding | None = None


class Health:
    def __init__(self, pool: str, link: AccountLink, events: list[Event]) -> None:
        self._pool, self._link, self._events = pool, link, events
        self.condition = Condition.UNTESTED
        self.outage: Outage | None = None
        self.checks = Checks()
        self._setbacks: list[Setback] = []
        self._streak: Trip | None = None
        self._working_models: set[str | None] = set()
        """The models that have answered, in this run or an earlier one."""
        self.has_succeeded = False
        """A unit has succeeded since a breaker last tripped."""
        self.answered_from = self.recovered_at = -math.inf
        """A request that was made at the first time, or later, has been answered."""
        self.refused_requests = 0
        """How many requests were refused since the last answer, the agents' own retries included."""
        self._first_errors: dict[str, float] = {}
        """When each unit that keeps meeting transient errors began the first such attempt."""
        self.making_way: dict[str, float] = {}
        """The refused units that let others start first, and since when."""

    def _change(self, begins: Outage | None = None, ends: Now | None = None) -> None:
        """Enter the condition that the evidence shows, and announce an outage that begins or ends."""
        if ends and self.outage:
            self._events.append(OutageEnded(self._pool, ends.mono - self.outage.since.mono))
            self.outage, self.recovered_at = None, ends.mono
            self.checks.finding = None if self.checks.finding is Finding.OUTAGE else self.checks.finding
            if self._link.account.outage:
                self._link.edit(Account.end_outage, urgent=True)
        if begins:
            self._events.append(OutageBegan(self._pool, begins.evidence, begins.explained, begins.rule))
            self.outage = begins
            if begins.is_shared:
                shared = SharedOutage(begins.since.wall, begins.evidence, begins.accepted_before)
                self._link.edit(lambda account: account.begin_outage(shared), urgent=True)
        if self.outage:
            self.condition = Condition.DOWN
        elif self._streak and self._streak.active:
            self.condition = Condition.MISCONFIGURED
        elif self.doubts:
            self.condition = Condition.SUSPECT
        else:
            self.condition = Condition.WORKING if self.has_worked else Condition.UNTESTED

    def _of(self, evidence: Evidence) -> list[Setback]:
        return [setback for setback in self._setbacks if setback.evidence is evidence]

    def _forget(self, evidence: Evidence) -> None:
        self._setbacks = [setback for setback in self._setbacks if setback.evidence is not evidence]

    @property
    def has_worked(self) -> bool:
        return bool(self._working_models)

    def knows(self, target: Target) -> bool:
        return target.model in self._working_models

    def worked(self, target: Target) -> None:
        self._working_models.add(target.model)
        self._change()

    def answered(self, slot: Slot, now: Now) -> None:
        """The provider has answered a request that was made at `slot.asked_at`, or later."""
        self.answered_from = max(self.answered_from, asked_at := slot.asked_at)
        self._working_models.add(slot.target.model)
        self._first_errors.pop(slot.unit.id, None)
        self.got_through(asked_at)
        # In unknown words, the answer to a request from before the outage says nothing of the outage.
        if (outage := self.outage) and not outage.explained and asked_at < outage.since.mono:
            return
        if outage:
            self.checks.recheck = None if outage.explained or self.checks.unreliable else outage.sample
        self.recover(now)

    def got_through(self, asked_at: float) -> None:
        """A request was not refused, so the units that were refused before it get their priority back."""
        self.making_way = {id: since for id, since in self.making_way.items() if since > asked_at}

    def succeeded(self) -> None:
        self.has_succeeded = True
        self._forget(Evidence.STREAK)

    def recover(self, now: Now) -> None:
        """End any outage, and drop the refusals that might have shown one."""
        self.refused_requests = 0
        self._forget(Evidence.OUTAGE)
        self._change(ends=now)

    def tripped(self, trip: Trip, now: Now) -> None:
        """The refusals have a known cause now, so they are no outage."""
        self.has_succeeded = False
        if trip.kind is TripKind.STREAK and trip.scope == ACCOUNT:
            self._streak = trip
            self._forget(Evidence.STREAK)
        self.recover(now)

    def reopened(self) -> None:
        self._change()

    def request_refused(self) -> None:
        self.refused_requests += 1

    def make_way(self, unit: str, now: Now) -> None:
        self.making_way[unit] = now.mono

    def attempt_refused(self, slot: Slot, outcome: Outcome) -> list[Setback]:
        """Returns the refused attempts since the last answer, or none if this one is about its unit."""
        # A 529 is never about one unit. Any other error may be, if it recurs although others were answered.
        if outcome not in PRESSURE:
            if self.answered_from >= self._first_errors.get(slot.unit.id, math.inf):
                return []
            self._first_errors.setdefault(slot.unit.id, slot.started)
        self._setbacks.append(Setback(slot, Evidence.OUTAGE))
        return self._of(Evidence.OUTAGE)

    def refusals_of(self, unit: Unit) -> int:
        """How many of the unit's attempts were refused since the provider last answered anyone."""
        return sum(setback.unit is unit for setback in self._of(Evidence.OUTAGE))

    def go_down(self, outage: Outage) -> list[Setback]:
        """Begin an outage. Returns the setbacks that it explains, for which no unit is to be charged."""
        explained = self._of(Evidence.OUTAGE) + self.doubts
        self._setbacks = self._of(Evidence.STREAK)
        self._change(begins=outage)
        return explained

    @property
    def doubts(self) -> list[Setback]:
        return self._of(Evidence.DOUBT) if self._setbacks else []

    @property
    def sample(self) -> Unit | None:
        """The first unit whose failure awaits a health check."""
        return next((doubt.unit for doubt in self._setbacks if doubt.awaits_check), None)

    @property
    def is_crowded(self) -> bool:
        return len(self.doubts) >= MOST_IN_DOUBT and self.sample is not None

    def doubt(self, slot: Slot, awaits_check: bool, verdict: Verdict | None = None) -> None:
        self._setbacks.append(Setback(slot, Evidence.DOUBT, awaits_check=awaits_check, verdict=verdict))
        self._change()

    def settle(self, unit: Unit) -> None:
        self._setbacks = [
            one for one in self._setbacks if one.evidence is not Evidence.DOUBT or one.unit is not unit
        ]
        self._change()

    def failed_in_outage(self, unit: Unit) -> None:
        """The unit's failure may be its own, and then it could never end the outage. A health check can."""
        if self.outage:
            self.outage.sample = copy(unit)

    @property
    def probes_by_check(self) -> bool:
        """Whether the outage's next probe is a health check. Either kind of probe can mislead."""
        assert self.outage
        usually = not (self.outage.explained or self.checks.finding is Finding.UNKNOWN)
        return usually != (self.outage.probes.misses % SECOND_OPINION == 0)

    def check_started(self, check: HealthCheck) -> None:
        checks, key = self.checks, (check.sample.phase, check.sample.target)
        checks.running, checks.cleared = check, False
        checks.covered = [
            one for one in self.doubts if one.awaits_check and (one.unit.phase, one.unit.target) == key
        ]
        if self.outage:
            self.outage.probes.prepare(HEALTH_CHECK)
        if not check.prepare:
            self._events.append(HealthCheckStarted(self._pool, [doubt.unit.id for doubt in checks.covered]))

    def check_stopped(self, cleared: bool = False) -> None:
        """The health check is no longer running. With `cleared`, the guard has allowed it to start."""
        self.checks.running, self.checks.cleared = None, cleared
        if self.outage:
            self.outage.probes.out.discard(HEALTH_CHECK)

    def check_ended(
        self, check: HealthCheck, verdict: Verdict | None, now: Now, has_witness: bool = False
    ) -> tuple[Finding, list[Setback]]:
        """Returns what the health check showed, and the doubts that it was started for.

        `has_witness` says that another model of the pool has work, and so will show if the provider is down.
        """
        self.check_stopped()
        checks, outcome = self.checks, verdict and verdict.outcome
        doubts = [doubt for doubt in checks.covered if doubt in self._setbacks]
        is_recheck, checks.recheck = checks.recheck is not None and not (doubts or self.outage), None
        checks.unreliable = outcome is not Outcome.DONE and (checks.unreliable or is_recheck)
        # A health check has none of the unit's `args`, so its refused login or limit may not be the unit's.
        tells = outcome in (Outcome.FAILED, *RETRIED) and not checks.unreliable
        is_untried = has_witness and not (self.outage or self.knows(check.sample.target))
        suspects_model = is_untried and tells and outcome is Outcome.FAILED
        if outcome is Outcome.DONE:
            finding = Finding.WORKING
            self._working_models.add(check.sample.target.model)
        elif suspects_model or not tells or any(self.answered_from >= doubt.slot.ended for doubt in doubts):
            finding = Finding.UNKNOWN
        elif self.outage or self.has_worked or outcome is not Outcome.FAILED:
            finding = Finding.OUTAGE
        else:
            finding = Finding.NEVER_WORKED
        # The doubts may have been settled meanwhile, and then a failed check has nothing to say.
        if doubts or self.outage or finding in (Finding.WORKING, Finding.UNKNOWN):
            said = verdict.evidence if verdict and finding is not Finding.WORKING else ""
            checks.finding = finding
            self._events.append(HealthCheckEnded(self._pool, [one.unit.id for one in doubts], finding, said))
        for doubt in doubts if finding is Finding.UNKNOWN else ():
            doubt.awaits_check, doubt.suspects_model = False, suspects_model
        if finding is Finding.WORKING and self.outage:
            # The provider works now, so further failures of the same units count as their own.
            self.answered_from = now.mono
            self.recover(now)
        self._change()
        return finding, doubts

    def failed(self, slot: Slot, escalated: bool, most: int) -> list[Setback]:
        """Count a unit's own failure. Returns the latest quick failures in a row that had its words."""
        unit, message = slot.unit, slot.unit.error or ""
        earlier = [
            one
            for one in self._of(Evidence.STREAK)
            # The user may have retried or finished one of them meanwhile.
            if (one.escalated or one.unit.state is State.FAILED) and not one.unit.gone
            if one.unit is not unit and same_words(one.message, message)
        ]
        self._forget(Evidence.STREAK)
        if not unit.failure.own_words or slot.adopted or slot.ended - slot.started > QUICK_FAILURE:
            return []
        streak = [*earlier, Setback(slot, Evidence.STREAK, message, escalated=escalated)][-most:]
        self._setbacks += streak
        return streak
