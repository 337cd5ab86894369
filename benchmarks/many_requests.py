"""Pacing for agents that make many requests and retry them, on a virtual clock at real scale.

fansup runs on its defaults with a cap that is too high, and is told no threshold. It is compared with the
best fixed cap and stagger that a search finds, and with `adaptive = false`.
`python -m benchmarks.many_requests [FIRST LAST [WORD...]]` picks the seeds, and scenarios by word.
"""

import math
import sys
from functools import cache
from multiprocessing import Pool
from statistics import median

from benchmarks.tools import header, row
from fansup.simulator.account import Account
from tests.core.simulation import Simulation, claude

UNITS, CAP, STAGGER = 300, 64, 0.2
TRIES = 11, 3
CAPS = 64, 48, 36, 28, 22, 17, 13, 10, 8
STAGGERS = [1.3**step for step in range(2, 11)]
FINALISTS = 3


def a_minute(amount):
    return amount, amount / 60


SCENARIOS = {
    "10% to 50% random 529s": [{"overload_rate": rate} for rate in (0.1, 0.3, 0.45, 0.5)],
    "70% random 529s": [{"overload_rate": 0.7}],
    "spells of 529s": [{"spells": spells} for spells in ((0.6, 60, 240), (0.8, 200, 700))],
    "requests at once": [{"ceiling": ceiling} for ceiling in (6, 14, 20)],
    "requests a minute": [{"bucket": a_minute(requests)} for requests in (40, 80, 130)],
    "input tokens a minute": [{"input_tokens": a_minute(tokens)} for tokens in (150_000, 400_000)],
    "bursts of starts, refusals not counted": [
        {"burst": burst, "refusals_count": False} for burst in ((4, 18), (6, 45))
    ],
    "bursts of starts, refusals counted": [{"burst": burst} for burst in ((2, 12), (4, 18), (6, 45))],
    "requests at once, and random 529s": [
        {"ceiling": ceiling, "overload_rate": rate} for ceiling, rate in ((10, 0.15), (18, 0.3))
    ],
    "requests a minute, and random 529s": [{"bucket": a_minute(90), "overload_rate": 0.25}],
    "bursts of starts, and random 529s": [{"burst": (4, 18), "refusals_count": False, "overload_rate": 0.15}],
    "requests at once, and spells": [{"ceiling": 14, "spells": (0.6, 60, 240)}],
}


def simulate(limits, tries, seed, until=math.inf, units=UNITS, **settings):
    account = Account(**limits, seed=seed)
    return Simulation(units, account, claude(tries), seed, **{"concurrency": CAP, **settings}).run(until)


def best_fixed(limits, tries, seeds, patience, units=UNITS, caps=CAPS):
    """The cap and stagger with the least median time, and those times by seed.

    The first seed narrows the field: the caps, then the staggers, and finer ones around the best. A run
    that takes longer than `patience` has lost.
    """

    @cache
    def time(setting, seed):
        cap, stagger = setting
        fixed = {"adaptive": False, "concurrency": cap, "stagger": stagger, "jitter": 0}
        run = simulate(limits, tries, seed, patience, units, **fixed)
        return run.time if run.counts == {"done": units} else math.inf

    tried = {}

    def best_of(settings):
        tried.update({setting: time(setting, seeds[0]) for setting in settings if setting not in tried})
        return min(tried, key=tried.get)

    cap, _ = best_of([(cap, STAGGER) for cap in caps])
    _, coarse = best_of([(cap, stagger) for stagger in STAGGERS])
    if coarse > STAGGER:
        best_of([(max(caps), coarse * 1.04**step) for step in range(-6, 4)])
    finalists = sorted(tried, key=tried.get)[:FINALISTS]
    times = {setting: [time(setting, seed) for seed in seeds] for setting in finalists}
    return min(times.items(), key=lambda entry: median(entry[1]))


def measure(job):
    limits, tries, seeds = job
    runs = [simulate(limits, tries, seed) for seed in seeds]
    slowest = max(run.time for run in runs)
    _, fixed = best_fixed(limits, tries, seeds, 1.2 * slowest)
    # An unpaced run can take twenty times as long. Cutting it short only understates its time and refusals.
    unpaced = [simulate(limits, tries, seed, 2 * slowest, adaptive=False) for seed in seeds]
    return {
        "done": min(run.counts.get("done", 0) for run in runs),
        "time": [run.time / best for run, best in zip(runs, fixed, strict=True)],
        "unpaced": [run.time / other.time for run, other in zip(runs, unpaced, strict=True)],
        "refused": median(run.refused / other.refused for run, other in zip(runs, unpaced, strict=True)),
    }


def cells(by_threshold):
    for key in "time", "unpaced":
        times = [measured[key] for measured in by_threshold]
        yield f"{max(map(median, times)):.2f} ({max(map(max, times)):.2f})"
    refused = sorted(measured["refused"] for measured in by_threshold)
    yield " to ".join(dict.fromkeys(f"{share:.2f}" for share in (refused[0], refused[-1])))


def main(first="300", last="305", *words):
    seeds = range(int(first), int(last))
    scenarios = {
        name: some for name, some in SCENARIOS.items() if any(word in name for word in words or [""])
    }
    jobs = [(limits, tries, seeds) for some in scenarios.values() for tries in TRIES for limits in some]
    print("The median at the hardest threshold, with the worst run in brackets.\n")
    figures = "time ÷ best", "time ÷ unpaced", "refused ÷ unpaced"
    header("Scenario", "Done", *(f"{tries} tries: {figure}" for tries in TRIES for figure in figures))
    with Pool() as pool:
        results = pool.imap(measure, jobs)
        for name, some in scenarios.items():
            by_tries = [[next(results) for _ in some] for _ in TRIES]
            done = min(measured["done"] for by_threshold in by_tries for measured in by_threshold)
            row(name, done, *(cell for by_threshold in by_tries for cell in cells(by_threshold)))


if __name__ == "__main__":
    main(*sys.argv[1:])
