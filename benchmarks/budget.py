"""How far a run passes its budget, and what a budget costs in time: `python -m benchmarks.budget [RUNS]`."""

import sys
from statistics import median, quantiles

from benchmarks.tools import header, row
from tests.core.spending import on_a_budget, slowdown

FIRST_SEED = 10_000


def figures(values):
    return [f"{value:.2f}" for value in (median(values), quantiles(values, n=20)[-1], max(values))]


def main(runs="500"):
    seeds = range(FIRST_SEED, FIRST_SEED + int(runs))
    header("Measure", "Median", "95th percentile", "Worst")
    live = [on_a_budget(seed, is_live=True) for seed in seeds]
    row("Reporting as they go: spent ÷ budget", *figures([run.billed / budget for run, budget in live]))
    less_in_flight = [(run.billed - run.allowed) / budget for run, budget in live]
    row("The same, less one request for each running agent", *figures(less_in_flight))
    late = (on_a_budget(seed, is_live=False) for seed in seeds)
    row("Reporting at their end: spent ÷ budget", *figures([run.billed / budget for run, budget in late]))
    for ample in 2, 10:
        row(
            f"Time with a budget of {ample} times the cost ÷ with none",
            *figures([slowdown(seed, ample) for seed in seeds[::5]]),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
