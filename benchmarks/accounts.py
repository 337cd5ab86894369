"""Runs that share an account, the forecast, and the end of a quota window, mostly on a virtual clock."""

import sys
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import fmean, median

from benchmarks.tools import header, row
from fansup.common.time import now
from fansup.core.accounts.account import Identity
from fansup.core.events import EventQueue
from fansup.core.forecast import forecast
from fansup.core.model import Unit
from fansup.core.outcomes import Outcome, Verdict
from fansup.core.phases import PhaseState
from fansup.core.scheduler import Scheduler, Start
from fansup.core.states import State
from fansup.journal.accounts import AccountStore
from fansup.simulator.account import Account
from fansup.simulator.workload import conversation
from tests.core.simulation import Agents, MemoryStore, Simulation, claude, policy, run_together
from tests.units import unit_with

UNITS, CAP, RUNS, FIVE_HOURS = 320, 64, 4, 5 * 3600
PROVIDERS = {
    "3 starts in 10 s": (claude(), {"burst": (3, 10)}),
    "16 requests at once": (claude(), {"ceiling": 16}),
    "110 requests a minute": (claude(), {"bucket": (110, 110 / 60)}),
    "20% random 529s": (claude(), {"overload_rate": 0.2}),
    "A limit for 40 minutes": (claude(), {"quota": (3500, 2400)}),
    "One request each, 3 starts in 10 s": (Agents(), {"burst": (3, 10)}),
    "One request each, 10 minutes' outage": (Agents(), {"outage": (200, 800)}),
}


def split_run(agents, limits, seed, runs, shared):
    """The same units and total cap, as one run or several. Returns time, refusals and bad launches."""
    account, store = Account(**limits, seed=seed), MemoryStore() if shared else None
    parts = [
        [Unit(f"work:{n}", "work", position=n) for n in range(part, UNITS, runs)] for part in range(runs)
    ]
    simulations = run_together(
        [
            Simulation(units, account, agents, seed, store=store, run=f"r{part}", concurrency=CAP // runs)
            for part, units in enumerate(parts)
        ]
    )
    assert all(run.counts == {"done": UNITS // runs} for run in simulations)
    launches = [launch for run in simulations for launch in run.launches]
    into_a_limit = sum(one.outcome is Outcome.QUOTA and one.read_at - one.at < 2 for one in launches)
    return max(run.time for run in simulations), simulations[0].refused, into_a_limit


def sharing(seeds=range(400, 404)):
    header("Provider", "Time ÷ one run", "Refusals: one, four, four unshared", "Launches into a limit")
    for name, (agents, limits) in PROVIDERS.items():
        ways = (1, False), (RUNS, True), (RUNS, False)
        results = [[split_run(agents, limits, seed, *way) for seed in seeds] for way in ways]
        times, refusals, launches = (
            [fmean(result[column] for result in way) for way in results] for column in range(3)
        )
        counts = (", ".join(f"{count:,.0f}" for count in column) for column in (refusals, launches))
        row(name, f"{times[1] / times[0]:.2f}", *counts)


def bill(seed):
    account = Account()
    for turn in conversation(seed):
        account.admit(0, seed, turn.input_tokens)
    return account.billed


COSTS = {
    "The simulator's conversations": lambda rng: bill(str(rng.random())),
    "Log-normal, sigma 0.5": lambda rng: rng.lognormvariate(0, 0.5),
    "Log-normal, sigma 0.8": lambda rng: rng.lognormvariate(0, 0.8),
    "Log-normal, sigma 1": lambda rng: rng.lognormvariate(0, 1),
    "Exponential": lambda rng: rng.expovariate(1),
}


def forecast_against_truth(draw, seed, known=20, units=650):
    rng, phase = Random(seed), PhaseState("work", unfinished=units - known)
    costs = [draw(rng) for _ in range(units)]
    for cost in costs[:known]:
        phase.history.add(unit_with("", "work", state=State.DONE, started_at=1, ended_at=2, cost_usd=cost))
    estimate, truth = forecast([phase], (), CAP, 0, 2).cost_usd, sum(costs[known:])
    return abs(estimate.median - truth) / truth, truth <= estimate.p90


def forecasts(seeds=range(1000, 1500)):
    header("Costs", "Median error", "Truth under the 90th percentile")
    for name, draw in COSTS.items():
        errors, covered = zip(*(forecast_against_truth(draw, seed) for seed in seeds), strict=True)
        row(name, f"{median(errors):.1%}", f"{fmean(covered):.0%}")


def over_windows(units, seed, has_gauge, adaptive):
    """Returns the tokens over those of a run with no quota, and the hours."""
    whole = sum(bill(f"{seed}/{number}") for number in range(units))
    account, agents = Account(window=(whole / 3.1, FIVE_HOURS)), claude(has_gauge=has_gauge)
    run = Simulation(units, account, agents, seed, concurrency=CAP, adaptive=adaptive).run()
    assert run.counts == {"done": units}
    return account.billed / whole, run.time / 3600


def windows(seeds=range(500, 505)):
    header("Units", "Gauge", "Tokens ÷ never cut off", "Hours", "Without holding back", "Hours")
    for units in 300, 650:
        for has_gauge in True, False:
            cells = []
            for adaptive in True, False:
                tokens, hours = zip(
                    *(over_windows(units, s, has_gauge, adaptive) for s in seeds), strict=True
                )
                cells += [f"{median(tokens):.3f}", f"{median(hours):.2f}"]
            row(str(units), "yes" if has_gauge else "no", *cells)


def seconds_for_a_start(find, starts=3000):
    scheduler = Scheduler(policy(stagger=0), [PhaseState("work")], EventQueue(), Random(0), find, "run")
    for number in range(starts):
        scheduler.add(last := Unit(f"work:{number}", "work"), now())
    began = time.perf_counter()
    while last.state is not State.DONE:
        if isinstance(decision := scheduler.decide(now()), Start):
            scheduler.spawned(decision.unit, now())
            scheduler.ended(decision.unit.id, Verdict(Outcome.DONE), now())
    return (time.perf_counter() - began) / starts


def overhead():
    header("Added to a start by the real store")
    with tempfile.TemporaryDirectory() as folder:
        store = AccountStore(Path(folder, "accounts.db"), sys.exit)
        shared = seconds_for_a_start(lambda *_: store.account(Identity("pool", "command")))
        store.close()
    row(f"{(shared - seconds_for_a_start(None)) * 1000:.2f} ms")


def main():
    for table in sharing, forecasts, windows, overhead:
        table()


if __name__ == "__main__":
    main()
