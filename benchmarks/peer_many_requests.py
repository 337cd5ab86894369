"""fansup beside GNU parallel, with real processes that make many requests, 25 times faster than life.

parallel gets the best cap and stagger that a search finds on the virtual clock. fansup is told no threshold.
`python -m benchmarks.peer_many_requests [REPEATS [WORD...]]` picks scenarios by word.
"""

import math
import sys
from statistics import median

from benchmarks.many_requests import STAGGER, a_minute, best_fixed
from benchmarks.peer import run_parallel
from benchmarks.tools import header, row, scratch, timed
from fansup.simulator.account import Account
from fansup.simulator.provider import Provider
from fansup.simulator.scripts import metered
from fansup.simulator.workload import conversation
from tests.core.simulation import policy
from tests.project import FANSUP
from tests.simulator.scripts import working

UNITS, CAP, SPEED, TRIES, FIRST_SEED = 96, 24, 25, 11, 300
SCENARIOS = {
    "45% random 529s": {"overload_rate": 0.45},
    "10 requests at once": {"ceiling": 10},
    "70 requests a minute": {"bucket": a_minute(70)},
    "250,000 input tokens a minute": {"input_tokens": a_minute(250_000)},
    "4 starts in 18 s, refusals counted": {"burst": (4, 18)},
}


def run_fansup(project, provider, adaptive):
    """The stagger and the backoff are the defaults, scaled like everything else."""
    backoff = policy().backoff
    run = f"concurrency = {CAP}\nstagger = {STAGGER / SPEED}\nadaptive = {str(adaptive).lower()}"
    retry = f"base = {backoff.base / SPEED}\nmax = {backoff.longest / SPEED}"
    project.agents(provider, map(str, range(UNITS)), run=run, retry=retry)
    return timed(project, FANSUP, "run", "plan.toml", code=None).seconds, len(project.results())


def measure(runner, limits, seed, **settings):
    account = Account(**limits, seed=seed)
    work = working(lambda request: conversation(f"{seed}/{request.user_text.split()[0]}"), SPEED)
    with scratch() as project, Provider(metered(account, work, SPEED), record=False) as provider:
        project.env |= {"SIMULATED_SPEED": str(SPEED), "CLAUDE_CODE_MAX_RETRIES": str(TRIES - 1)}
        seconds, done = runner(project, provider, **settings)
    return seconds, done, account.refused.total()


def main(repeats="3", *words):
    seeds = range(FIRST_SEED, FIRST_SEED + int(repeats))
    header("Scenario", "Runner", "Done", "Seconds", "Time ÷ parallel", "Requests refused")
    for name, limits in SCENARIOS.items():
        if words and not any(word in name for word in words):
            continue
        (jobs, stagger), _ = best_fixed(limits, TRIES, seeds, math.inf, UNITS, range(CAP, 6, -2))
        runners = {
            "fansup": (run_fansup, {"adaptive": True}),
            "`adaptive = false`": (run_fansup, {"adaptive": False}),
            "parallel": (run_parallel, {"jobs": jobs, "delay": stagger / SPEED, "units": UNITS}),
        }
        runs = {who: [] for who in runners}
        for seed in seeds:
            for who, (runner, settings) in runners.items():
                runs[who].append(measure(runner, limits, seed, **settings))
        for number, who in enumerate(runners):
            seconds, done, refused = zip(*runs[who], strict=True)
            ratios = [own / peer for own, (peer, *_) in zip(seconds, runs["parallel"], strict=True)]
            ratio = f"{median(ratios):.2f} ({max(ratios):.2f})"
            row("" if number else name, who, min(done), f"{median(seconds):.1f}", ratio, median(refused))


if __name__ == "__main__":
    main(*sys.argv[1:])
