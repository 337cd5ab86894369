"""Agents that spend money, on a virtual clock. The benchmarks use this too."""

import heapq
import math
from itertools import count
from random import Random

from fansup.core.events import EventQueue
from fansup.core.model import Progress, Unit
from fansup.core.outcomes import LocalOutcome, LocalVerdict, Outcome, Verdict
from fansup.core.phases import PhaseState
from fansup.core.records import Spending
from fansup.core.scheduler import CutOff, Idle, Scheduler, Start
from tests.core.simulation import at, policy

RUNAWAY = 100_000
"""A runaway makes this many requests."""


class Spender:
    def __init__(self, units, is_live=True, max_usd=None, **settings):
        """Each unit is a sequence of requests, and each of those is its seconds and its dollars."""
        self.requests, self.is_live = units, is_live
        phases = [PhaseState("work", max_usd=max_usd)]
        self.scheduler = Scheduler(policy(adaptive=False, **settings), phases, EventQueue(), Random(0))
        self.time = self.billed = self.allowed = 0.0
        """`billed` is the provider's count. `allowed` is one request of each agent at the ceiling."""
        self._agenda, self._order, self._stopping = [], count(), set()
        self._made, self._cost = [0] * len(units), [0.0] * len(units)
        for number in range(len(units)):
            self.scheduler.add(Unit(str(number), "work", position=number), at(0))

    def run(self):
        while True:
            match self.scheduler.decide(at(self.time)):
                case Start(unit):
                    self.scheduler.records.launched(unit, "command", None)
                    self._step(self._attempt(unit))
                case CutOff(ids):
                    self._stopping.update(ids)
                case Idle(_, until):
                    self.scheduler.take_changes()
                    if self.scheduler.is_over(at(self.time)):
                        return self
                    self.time = min(until, self._agenda[0][0]) if self._agenda else until
                    while self._agenda and self._agenda[0][0] <= self.time:
                        self._step(heapq.heappop(self._agenda)[2])

    def _step(self, process):
        if (seconds := next(process, None)) is not None:
            heapq.heappush(self._agenda, (self.time + seconds, next(self._order), process))

    def _attempt(self, unit):
        """A request that is in flight when its agent is stopped is billed in full."""
        number, requests = unit.position, self.requests[unit.position]
        while self._made[number] < len(requests) and unit.id not in self._stopping:
            seconds, dollars = requests[self._made[number]]
            yield seconds
            self._made[number] += 1
            self._cost[number] += dollars
            self.billed += dollars
            is_last = self._made[number] == len(requests)
            if self.is_live or is_last:
                spent = Spending(1, self._made[number] - is_last, self._cost[number])
                self.scheduler.progressed(unit, Progress(spent, worked=True, finished=is_last))
            yield 0.1  # The supervisor looks at the output this often.
        self._stopping.discard(unit.id)
        if self.billed >= 1.1 * (self.scheduler.policy.budget_usd or math.inf):
            self.allowed += dollars
        is_done = self._made[number] == len(requests)
        self.scheduler.ended(
            unit.id,
            Verdict(Outcome.DONE) if is_done else LocalVerdict(LocalOutcome.INTERRUPTED),
            at(self.time),
        )


def draw(seed, runaways=True):
    """A cap, and units with skewed costs. The first few may be cheap, and some may never end."""
    rng = Random(seed)
    cap, price, sigma = rng.choice([4, 8, 16, 32, 64]), 10 ** rng.uniform(-2.5, -0.5), rng.uniform(0.2, 1.2)
    cheap, share = rng.choice([0, 0, 1, 5, cap]), rng.choice([0, 0, 0.02, 0.2, 1]) * runaways
    units = []
    for number in range(rng.randint(5, 12) * cap):
        scale, length = rng.lognormvariate(0, sigma), rng.randint(5, 40)
        requests = [(rng.uniform(3, 30), price * scale * rng.uniform(0.5, 1.5)) for _ in range(length)]
        if number < cheap:
            requests = [(2, price / 20)] * 2
        elif rng.random() < share:
            requests = Endless(requests)
        units.append(requests)
    return cap, units


class Endless(list):
    def __len__(self):
        return RUNAWAY

    def __getitem__(self, number):
        return super().__getitem__(number % super().__len__())


def ordinary_cost(units):
    """What the units would cost if none ran away."""
    return sum(dollars for requests in units for _, dollars in requests)


def on_a_budget(seed, is_live):
    """A run whose budget covers only a part of its work. Returns it, and that budget."""
    cap, units = draw(seed, runaways=is_live)
    budget = ordinary_cost(units) * Random(-seed).uniform(0.02, 0.8)
    return Spender(units, is_live, concurrency=cap, budget_usd=budget).run(), budget


def slowdown(seed, ample):
    """The time with a budget of `ample` times the run's cost, over the time with none."""
    cap, units = draw(seed, runaways=False)
    budgets = ample * ordinary_cost(units), None
    with_one, without = (Spender(units, concurrency=cap, budget_usd=budget).run() for budget in budgets)
    return with_one.time / without.time
