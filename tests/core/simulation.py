"""The scheduler against a simulated account, on a virtual clock. The benchmarks use it too."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from random import Random

import msgspec

from fansup.common.time import Now
from fansup.core.accounts import account as shared
from fansup.core.events import EventQueue
from fansup.core.model import Progress, Unit
from fansup.core.outcomes import Basis, LocalOutcome, LocalVerdict, Outcome, Usage, Verdict, Window
from fansup.core.phases import PhaseState
from fansup.core.scheduler import HealthCheck, Idle, Prepare, Scheduler, Start
from fansup.plan.settings import Layers
from fansup.simulator.account import Account
from fansup.simulator.agent import BACKOFF, LONGEST_RETRY_AFTER, retry_delay
from fansup.simulator.workload import USUAL, Turn, Workload, conversation

EPOCH = 1_800_000_000.0
OUTCOMES = {"overloaded": Outcome.OVERLOADED, "throttled": Outcome.RATE_LIMITED, "quota": Outcome.QUOTA}


def policy(**changes):
    """The defaults that a plan has, with these changes."""
    return replace(Layers().policy(), **changes)


def at(seconds):
    return Now(seconds, EPOCH + seconds)


@dataclass(frozen=True)
class Agents:
    """What the units do. Each pair is a range of seconds."""

    start_up: tuple = (0.5, 1.0)
    first_answer: tuple = (3, 15)
    work: tuple | None = (60, 300)
    """How long the one request of a unit takes. With None, each holds a conversation of many requests."""
    tries: int = 1
    """How often the agent itself sends one request before it gives up."""
    backoff: tuple = BACKOFF
    """The agent's first wait before it sends a request again, and the longest that doubling leads to."""
    workload: Workload = USUAL
    unstructured: bool = False
    has_health_check: bool = False
    has_gauge: bool = False

    def turns(self, number, seed):
        return _turns(self.work, self.workload, f"{seed}/{number}")


@lru_cache(10_000)
def _turns(work, workload, seed):
    return [Turn(0, Random(seed).uniform(*work), 0)] if work else conversation(seed, workload)


def claude(tries=11, **changes):
    """Agents that make many requests and retry them, as Claude Code does."""
    return Agents(work=None, tries=tries, has_health_check=True, **changes)


@dataclass(frozen=True)
class Blackout:
    """From `start` to `end`, each request fails after `delay` seconds, in words that fansup does not know."""

    start: float
    end: float
    delay: float = 0.2


@dataclass
class Launch:
    at: float
    unit: str
    probe: bool
    running: int
    outcome: Outcome | None = None
    read_at: float | None = None


class MemoryStore:
    """Stands in for the store of accounts. Each scheduler that is given one gets its own copy of each."""

    def __init__(self, is_certain=True):
        self.states, self._is_certain = {}, is_certain

    def __call__(self, unit, choice, pool):
        return _MemoryRow(self.states, pool, self._is_certain)

    def account(self, pool="command"):
        return self(None, 0, pool).load()


@dataclass
class _MemoryRow:
    states: dict
    pool: str
    is_certain: bool = True
    seen: bytes | None = None

    def load(self):
        if (state := self.states.get(self.pool)) is self.seen:
            return None
        self.seen = state
        return msgspec.msgpack.decode(state, type=shared.Account)

    def save(self, account):
        if self.states.get(self.pool) is not self.seen:
            return False
        self.states[self.pool] = self.seen = msgspec.msgpack.encode(account)
        return True


def run_together(runs, until=math.inf):
    """Run several simulations on one clock. Each wakes only when its own supervisor would."""
    wakes = [(run.time, number) for number, run in enumerate(runs)]
    heapq.heapify(wakes)
    while wakes and wakes[0][0] < until:
        time, number = heapq.heappop(wakes)
        runs[number].time = time
        if (due := runs[number].advance()) is None:
            runs[number].scheduler.leave_accounts(at(time))
        else:
            heapq.heappush(wakes, (due, number))
    return runs


class Simulation:
    def __init__(
        self,
        units,
        account=None,
        agents=None,
        seed=0,
        failing=(),
        blackout=None,
        store=None,
        run="",
        **settings,
    ):
        """`units` is how many, or the units of an earlier run. `account` may be one for each pool."""
        self.account, self.agents = account or Account(), agents or Agents()
        phase = PhaseState(
            "work", unstructured=self.agents.unstructured, has_health_check=self.agents.has_health_check
        )
        phase.hands_over = isinstance(account, dict)
        self.events = EventQueue()
        self.scheduler = Scheduler(
            policy(**settings), [phase], self.events, Random(f"{run}{seed}" if run else seed), store, run
        )
        self.blackout = blackout
        self.launches = []
        self.time = 0.0
        self._seed, self._failing, self._rng = seed, failing, Random(f"{run}/{seed}" if run else seed + 1)
        self._agenda, self._order = [], count()
        self._turns_taken = Counter()
        fresh = isinstance(units, int)
        for unit in [Unit(f"work:{n}", "work", position=n) for n in range(units)] if fresh else units:
            self.scheduler.add(unit, at(0))

    @property
    def counts(self):
        return dict(Counter(unit.state.value for unit in self.scheduler.units.values()))

    @property
    def refused(self):
        """How many requests drew a 529 or a throttle."""
        return self.account.refused["overloaded"] + self.account.refused["throttled"]

    def told(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def run(self, until=math.inf):
        while (due := self.advance()) is not None and self.time < until:
            self.time = min(due, until)
        return self

    def advance(self):
        """Do all that is due. Returns when to come back, or None if the run is over."""
        while True:
            while self._agenda and self._agenda[0][0] <= self.time:
                self._step(heapq.heappop(self._agenda)[2])
            decision = self.scheduler.decide(at(self.time))
            if isinstance(decision, Start):
                unit = decision.unit
                self.launches.append(
                    Launch(self.time, unit.id, decision.probe, len(self.scheduler.slot_holders()))
                )
                self._step(self._attempt(self.launches[-1], unit))
            elif isinstance(decision, Prepare):
                self.scheduler.ended(decision.unit.id, LocalVerdict(LocalOutcome.PREPARED), at(self.time))
            elif isinstance(decision, HealthCheck):
                self._step(self._control(decision))
            elif isinstance(decision, Idle):
                self.scheduler.take_changes()
                if self.scheduler.is_over(at(self.time)):
                    return None
                news = self._agenda[0][0] if self._agenda else math.inf
                # The engine looks at the clock every second. A minute is enough here.
                return max(self.time + 1e-6, min(decision.until, news, self.time + 60))

    def _step(self, process):
        """A process is a generator, which yields the seconds that pass before its next step."""
        if (seconds := next(process, None)) is not None:
            heapq.heappush(self._agenda, (self.time + seconds, next(self._order), process))

    def _attempt(self, launch, unit):
        self.scheduler.records.launched(unit, unit.target.pool, None)
        yield self._rng.uniform(*self.agents.start_up)
        verdict = yield from self._converse(unit)
        launch.outcome, launch.read_at = verdict.outcome, self.time
        self.scheduler.ended(unit.id, verdict, at(self.time))

    def _control(self, control):
        yield self._rng.uniform(*self.agents.start_up)
        if not (verdict := (yield from self._blacked_out())):
            yield 2
        self.scheduler.health_check_ended(control, verdict or Verdict(Outcome.DONE), at(self.time))

    def _blacked_out(self):
        if self.blackout and self.blackout.start <= self.time < self.blackout.end:
            yield self.blackout.delay
            return self._unexplained(f"flux {self._rng.getrandbits(40):X} is inverted")
        return None

    def _unexplained(self, words):
        return Verdict(
            Outcome.FAILED, words, basis=Basis.NOTHING if self.agents.unstructured else Basis.UNKNOWN_ERROR
        )

    def _converse(self, unit):
        account = self.account[unit.target.pool] if isinstance(self.account, dict) else self.account
        # An agent that takes over has to read its way in.
        repeated = 2 if unit.routing.begun_on and unit.routing.begun_on.pool != unit.target.pool else 0
        first = max(0, self._turns_taken[unit.id] - repeated)
        for number, turn in enumerate(self.agents.turns(unit.position, self._seed)[first:], first):
            if refusal := (yield from self._blacked_out()) or (yield from self._request(account, unit, turn)):
                return refusal
            # The provider holds the request until its last word, but the first is printed sooner.
            silent = min(turn.generating, self._rng.uniform(*self.agents.first_answer))
            yield silent
            if not self.agents.unstructured:
                self.scheduler.progressed(unit, Progress(worked=True))
                self.scheduler.answered(unit.id, at(self.time))
            if self.agents.has_gauge:
                used, resets_at = round(account.used(self.time), 2), EPOCH + account.resets_at(self.time)
                self.scheduler.metered(unit.id, Usage((Window("five_hour", used, resets_at),)), at(self.time))
            yield turn.generating - silent
            account.release()
            self._turns_taken[unit.id] = number + 1
            yield turn.tool
        return self._unexplained(unit.id) if unit.position in self._failing else Verdict(Outcome.DONE)

    def _request(self, account, unit, turn):
        """Send one request until it is accepted. Returns the verdict if the agent gives up on it."""
        for retry in count(1):
            refusal = account.admit(self.time, unit.id, turn.input_tokens)
            if refusal is None:
                return None
            outcome, resets_at, retry_after = OUTCOMES[refusal.kind], refusal.resets_at, 0
            if refusal.kind == "throttled" and resets_at:
                retry_after = math.ceil(resets_at - self.time)
                # Claude Code obeys Retry-After, but does not print it.
                resets_at = self.time + retry_after if self.agents.work else None
            yield self.agents.start_up[0] / 5
            if retry == self.agents.tries or outcome is Outcome.QUOTA or retry_after > LONGEST_RETRY_AFTER:
                return Verdict(outcome, refusal.kind, resets_at and EPOCH + resets_at)
            if not self.agents.unstructured:
                self.scheduler.refused(unit.id, outcome, at(self.time))
            yield retry_delay(retry, retry_after, self._rng.random(), self.agents.backoff)
