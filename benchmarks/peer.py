"""fansup beside GNU parallel, with real processes against the simulated provider.

parallel is tuned by someone who knows the threshold. fansup gets a cap that is too high and a stagger that
is far too short, and is told none. `python -m benchmarks.peer [REPEATS [WORD...]]` picks scenarios by word.
"""

import statistics
import sys
from pathlib import Path
from random import Random

from benchmarks.ideal import ideal_time
from benchmarks.tools import header, parallel, row, scratch, timed
from fansup.simulator.account import Account
from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer
from fansup.simulator.scripts import metered
from tests.project import FANSUP

UNITS, CAP, STAGGER = 300, 24, 0.005
MARGIN = 1.2
"""The peer's --delay, over the least gap that the provider accepts."""
SCENARIOS = {
    "bursts, refusals counted": ({"burst": (3, 0.2)}, {"delay": MARGIN * 0.2 / 3}),
    "bursts, refusals not counted": (
        {"burst": (3, 0.2), "refusals_count": False},
        {"delay": MARGIN * 0.2 / 3},
    ),
    "ceiling": ({"ceiling": 12}, {"jobs": 12}),
    "token bucket": ({"bucket": (10, 15)}, {"delay": 1 / 15}),
    "5% random 529s": ({"overload_rate": 0.05}, {}),
    "quota windows": ({"quota": (120, 5)}, {}),
    "outage": ({"outage": (3, 9)}, {}),
}


def run_fansup(project, provider, adaptive=True):
    """The backoff is scaled to these one-second agents, as the wrapper's pause is."""
    run = f"concurrency = {CAP}\nstagger = {STAGGER}\nadaptive = {str(adaptive).lower()}"
    project.agents(provider, map(str, range(UNITS)), run=run, retry="base = 0.2\nmax = 0.9")
    del project.env["CLAUDE_CONFIG_DIR"]
    return timed(project, FANSUP, "run", "plan.toml", code=None).seconds, len(project.results())


def run_parallel(project, provider, jobs=CAP, delay=0, units=UNITS):
    project.env["ANTHROPIC_BASE_URL"] = provider.url
    wrapper = Path(__file__).with_name("wrapper.sh")
    options = [f"--jobs={jobs}", f"--delay={delay:.4f}", "--retries=100", "--joblog=log"]
    argv = [parallel(), *options, wrapper, "{}", *AGENT, ":::", *map(str, range(units))]
    return timed(project, *argv, code=None).seconds, len(project.lines("done"))


def measure(runner, limits, seed, **tuning):
    rng, account = Random(seed), Account(**limits, seed=seed)
    durations = [rng.uniform(0.5, 1.5) for _ in range(UNITS)]
    script = metered(account, lambda request: Answer(delay=durations[int(request.user_text)]))
    with scratch() as project, Provider(script, record=False) as provider:
        seconds, done = runner(project, provider, **tuning)
    launches = account.accepted + account.refused.total()
    return {
        "done": done,
        "seconds": seconds,
        "ratio": seconds / ideal_time(durations, CAP, limits),
        "refused": (account.refused.total() - account.refused["quota"]) / launches,
        "into_limit": account.refused["quota"],
    }


def summary(runs):
    def median(key):
        return statistics.median(run[key] for run in runs)

    times = [run["seconds"] for run in runs]
    return (
        min(run["done"] for run in runs),
        f"{median('seconds'):.1f} ({min(times):.1f}–{max(times):.1f})",
        f"{median('ratio'):.2f}",
        f"{median('refused'):.1%}",
        f"{median('into_limit'):.0f}",
    )


def main(repeats="3", *words):
    header("Scenario", "Runner", "Done", "Seconds", "Time ÷ ideal", "Refused", "Launches into limits")
    for name, (limits, tuning) in SCENARIOS.items():
        if words and not any(word in name for word in words):
            continue
        runners = {"fansup": (run_fansup, {}), "parallel": (run_parallel, tuning)}
        if "overload_rate" in limits:
            runners["fansup, `adaptive = false`"] = run_fansup, {"adaptive": False}
        runs = {who: [] for who in runners}
        for seed in range(int(repeats)):
            for who, (runner, settings) in runners.items():
                runs[who].append(measure(runner, limits, seed, **settings))
        for number, who in enumerate(runners):
            row("" if number else name, who, *summary(runs[who]))


if __name__ == "__main__":
    main(*sys.argv[1:])
