"""Pacing for units that make one request, on a virtual clock: minutes of work, and five-hour quota windows.

fansup gets a cap that is too high and a stagger that is far too short, and is told no threshold.
`python -m benchmarks.one_request [FIRST LAST]` picks the seeds.
"""

import statistics
import sys
from dataclasses import replace
from multiprocessing import Pool

from benchmarks.ideal import ideal_time
from benchmarks.tools import header, row
from fansup.core.outcomes import PRESSURE, Outcome
from fansup.simulator.account import Account
from tests.core.simulation import Agents, Simulation

UNITS, CAP, STAGGER = 650, 64, 0.005
UNEVEN = 0.5, 4
"""Seconds of start-up on a busy machine, where requests arrive in another order than the starts."""
BURSTS = [(3, 1), (3, 5), (5, 10), (3, 10), (10, 60), (2, 8)]
SCENARIOS = {
    "bursts, refusals counted": [{"burst": burst} for burst in BURSTS],
    "bursts, refusals not counted": [{"burst": burst, "refusals_count": False} for burst in BURSTS],
    "15 to 40 requests a minute": [
        {"burst": (requests, 60), "refusals_count": counted}
        for requests in (15, 25, 40)
        for counted in (True, False)
    ],
    "ceiling": [{"ceiling": ceiling} for ceiling in (3, 5, 10, 20, 40)],
    "token bucket": [{"bucket": bucket} for bucket in ((5, 0.1), (10, 0.2), (20, 0.15), (3, 0.3), (50, 1))],
    "5% random 529s": [{"overload_rate": 0.05}],
    "quota windows": [{"quota": (requests, 5 * 3600)} for requests in (100, 250, 400)],
    "outage": [{"outage": outage} for outage in ((0, 900), (400, 480), (600, 1500), (300, 3900))],
    "bursts and a ceiling": [{"burst": (3, 10), "ceiling": 20}, {"burst": (5, 5), "ceiling": 10}],
    "bursts and 5% random 529s": [{"burst": burst, "overload_rate": 0.05} for burst in BURSTS[:4]],
    "a ceiling and 5% random 529s": [{"ceiling": ceiling, "overload_rate": 0.05} for ceiling in (5, 10, 20)],
    "30% random 529s": [{"overload_rate": 0.3}],
    "a ceiling and 30% random 529s": [{"ceiling": ceiling, "overload_rate": 0.3} for ceiling in (5, 10, 20)],
    "50% random 529s": [{"overload_rate": 0.5}],
}


def measure(limits, agents, seed):
    def simulation(adaptive):
        settings = {"concurrency": CAP, "stagger": STAGGER, "adaptive": adaptive}
        return Simulation(UNITS, Account(**limits, seed=seed), agents, seed, **settings)

    run = simulation(adaptive=True).run()
    # An unpaced run can take many times as long. Cutting it short only understates its time.
    unpaced = simulation(adaptive=False).run(2 * run.time)
    durations = [agents.turns(n, seed)[0].generating + sum(agents.start_up) / 2 for n in range(UNITS)]
    ideal = ideal_time(durations, CAP, limits)
    outcomes = [launch.outcome for launch in run.launches]
    return {
        "done": run.counts.get("done", 0),
        "ratio": run.time / ideal,
        "unpaced": run.time / unpaced.time,
        "refused": sum(outcome in PRESSURE for outcome in outcomes) / len(outcomes),
        "into_limit": outcomes.count(Outcome.QUOTA) / max(1, len(run.scheduler.trips)),
    }


def spread(by_threshold, key, form):
    """Some thresholds hardly bind, and would flatter a median of all runs."""
    values = [[run[key] for run in runs] for runs in by_threshold]
    return f"{max(map(statistics.median, values)):{form}} ({max(map(max, values)):{form}})"


def summary(even, uneven):
    every = [run for runs in even + uneven for run in runs]
    yield from (len(every), min(run["done"] for run in every))
    for by_threshold in even, uneven:
        yield from (spread(by_threshold, key, ".2f") for key in ("ratio", "unpaced"))
        yield spread(by_threshold, "refused", ".1%")
    yield spread(even + uneven, "into_limit", ".0f")


def main(seeds):
    print("The median at the hardest threshold, with the worst run in brackets.\n")
    figures = "Time ÷ ideal", "÷ unpaced", "Refused", "Uneven: time ÷ ideal", "÷ unpaced", "Refused"
    header("Scenario", "Runs", "Done", *figures, "Into each limit")
    kinds = Agents(), Agents(unstructured=True)
    uneven = [replace(agents, start_up=UNEVEN) for agents in kinds]
    with Pool() as pool:

        def runs(limits, some):
            return pool.starmap(measure, [(limits, agents, seed) for agents in some for seed in seeds])

        for name, variants in SCENARIOS.items():
            row(name, *summary(*([runs(limits, some) for limits in variants] for some in (kinds, uneven))))


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])) if sys.argv[1:] else range(300, 305))
