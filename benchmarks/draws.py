"""A seeded generator of providers and workloads. It draws what the fixed scenarios hold still.

Each limit is sized to keep a drawn share of the cap busy, so most limits bind and some do not.
"""

import math
from dataclasses import dataclass
from random import Random
from statistics import mean

from fansup.simulator.account import Account
from fansup.simulator.agent import BACKOFF
from fansup.simulator.workload import Workload
from tests.core.simulation import Agents, Simulation

KINDS = {"bucket": 4, "input_tokens": 2, "ceiling": 3, "burst": 2}
"""Each kind of limit, and its weight."""
BUSY_SHARE = 0.15, 1.2
BUCKET_SECONDS = 1, 60
LONGEST_WINDOW = 60
"""Providers count requests by the minute at most."""
STAGGER = 0.2


@dataclass(frozen=True)
class Draw:
    seed: int
    units: int
    cap: int
    agents: Agents
    limits: dict
    """The arguments of an `Account`."""

    @property
    def kinds(self):
        return [kind for kind in KINDS if kind in self.limits]

    @property
    def steady(self):
        """There is a limit, and the provider stays the same for the whole run."""
        return bool(self.kinds) and not {"change", "spells"} & self.limits.keys()

    def account(self):
        return Account(**self.limits, seed=self.seed)

    def simulation(self, **settings):
        settings = {"concurrency": self.cap, "stagger": STAGGER, **settings}
        return Simulation(self.units, self.account(), self.agents, self.seed, **settings)


def draw(seed):
    rng = Random(f"draw {seed}")
    cap = round(_spread(rng, 8, 64))
    units, agents = max(60, round(cap * rng.uniform(3, 6))), _agents(rng)
    if agents.work:
        units *= 3
    turns = [agents.turns(number, seed) for number in range(units)]
    requests = mean(map(len, turns))
    generating = mean(sum(turn.generating for turn in some) for some in turns)
    seconds = generating + mean(sum(turn.tool for turn in some) for some in turns) + mean(agents.start_up)
    tokens = mean(some[-1].input_tokens for some in turns)

    limits, least_busy = {}, cap
    weights = KINDS | ({"input_tokens": 0} if agents.work else {})
    count = rng.choices([0, 1, 2], [1, 6, 3])[0]
    for kind in rng.choices(list(weights), list(weights.values()), k=count):
        busy = max(2, cap * _spread(rng, *BUSY_SHARE))
        least_busy, depth = min(least_busy, busy), _spread(rng, *BUCKET_SECONDS)
        if kind == "bucket":
            rate = busy * requests / seconds
            limits[kind] = max(2, rate * depth), rate
        elif kind == "input_tokens":
            rate = busy * tokens / seconds
            limits[kind] = max(tokens, rate * depth), rate
        elif kind == "ceiling":
            limits[kind] = max(2, round(busy * generating / seconds))
        else:
            starts = max(2, min(rng.randint(2, 10), math.floor(LONGEST_WINDOW * busy / seconds)))
            window = min(LONGEST_WINDOW, starts * seconds / busy)
            limits |= {kind: (starts, window), "refusals_count": rng.random() < 0.5}
    duration = units * seconds / least_busy
    if count:
        limits |= {"status": rng.choice([429, 529]), "retry_after": rng.random() < 0.5}
        if rng.random() < 0.25:
            factor = rng.choice([rng.uniform(0.4, 0.7), _spread(rng, 1.5, 5)])
            limits["change"] = duration * rng.uniform(0.2, 0.6), factor
    if not count or rng.random() < 0.25:
        if rng.random() < 0.7:
            limits["overload_rate"] = _spread(rng, 0.03, 0.5)
        else:
            period = duration * rng.uniform(0.2, 0.6)
            limits["spells"] = rng.uniform(0.4, 0.8), period * rng.uniform(0.1, 0.3), period
    return Draw(seed, units, cap, agents, limits)


def _agents(rng):
    steady = _spread(rng, 1, 5)
    backoff = rng.choice([BACKOFF, BACKOFF, (steady, steady), (_spread(rng, 0.2, 5), _spread(rng, 8, 60))])
    start_up = 0.5, _spread(rng, 1, 4)
    if rng.random() < 0.15:
        longest = _spread(rng, 30, 300)
        return Agents(start_up, work=(longest / 5, longest), tries=rng.choice([1, 3, 11]), backoff=backoff)
    requests, generating, tool = _spread(rng, 6, 16), _spread(rng, 2, 15), _spread(rng, 0.5, 30)
    workload = Workload(
        (round(requests / 2), round(requests * 2)), (generating / 3, generating * 2), (tool / 30, tool * 2)
    )
    # Some agents print the first words of an answer as they come, and others only the whole.
    first_answer = rng.choice([(generating / 4, generating), (2 * generating, 2 * generating)])
    tries = rng.choice([3, 5, 11, 11])
    return Agents(start_up, first_answer, None, tries, backoff, workload, has_health_check=True)


def _spread(rng, low, high):
    """A value whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))
