"""A second account as a fallback, over three five-hour quota windows, on a virtual clock.

The least time is that of a runner which sends each request to whichever account would take it, the moment
that one would. A unit that changes agents here repeats its last two requests, to read its way in.
"""

import heapq
from collections import deque
from statistics import median

from benchmarks.tools import header, row
from fansup.core.choices import Choice, Trigger
from fansup.core.model import Unit
from fansup.simulator.account import Account
from tests.core.simulation import Agents, Simulation, claude

UNITS, CAP, WINDOW, SEEDS = 650, 16, 5 * 3600, range(300, 310)
CHOICES = Choice("first", None, "first", ""), Choice("second", None, "second", "", (Trigger.LIMIT,))
SHARES = {"first": 0.22, "second": 0.16}
"""How much of all the requests one window of each account holds."""


def accounts(agents, seed):
    requests = sum(len(agents.turns(number, seed)) for number in range(UNITS))
    return {pool: Account(quota=(round(share * requests), WINDOW)) for pool, share in SHARES.items()}


def least_time(agents, seed):
    pools, waiting = accounts(agents, seed).values(), deque(range(UNITS))
    slots, end = [(0.0, waiting.popleft(), 0) for _ in range(CAP)], 0.0
    while slots:
        now, unit, taken = heapq.heappop(slots)
        turns, end = agents.turns(unit, seed), now
        if taken == len(turns):
            if waiting:
                heapq.heappush(slots, (now, waiting.popleft(), 0))
            continue
        resets = []
        for account in pools:
            if (refusal := account.admit(now)) is None:
                heapq.heappush(slots, (now + turns[taken].generating + turns[taken].tool, unit, taken + 1))
                break
            resets.append(refusal.resets_at)
        else:
            heapq.heappush(slots, (min(resets) + 1e-6, unit, taken))
    return end


def run_time(agents, seed, choices):
    units = [Unit(f"work:{n}", "work", position=n, choices=choices) for n in range(UNITS)]
    run = Simulation(units, accounts(agents, seed), agents, seed, concurrency=CAP).run()
    assert run.counts == {"done": UNITS}
    return run.time


def main():
    header("Agents", "Least", "With fallback", "÷ least", "Without fallback")
    for name, agents in {"One request each": Agents(), "5 to 40 requests each": claude()}.items():
        least = [least_time(agents, seed) for seed in SEEDS]
        both, alone = ([run_time(agents, seed, choices) for seed in SEEDS] for choices in (CHOICES, ()))
        ratios = [time / best for time, best in zip(both, least, strict=True)]
        hours = [f"{median(times) / 3600:.1f} h" for times in (least, both, alone)]
        row(name, *hours[:2], f"{median(ratios):.2f} ({max(ratios):.2f})", hours[2])


if __name__ == "__main__":
    main()
