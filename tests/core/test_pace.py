"""Adaptive pacing, on the virtual clock. benchmarks/ has the figures; these keep the behaviour."""

import math
import random
from itertools import pairwise
from statistics import median

import msgspec
import pytest

from fansup.core.events import OutageBegan
from fansup.core.pacing.pacer import Pacer
from fansup.core.pacing.tuning import LEAST_CAP
from fansup.simulator.account import Account
from fansup.simulator.workload import Workload
from tests.core.bench import Bench
from tests.core.simulation import Agents, Simulation, at, claude

UNEVEN = Agents(start_up=(0.5, 4), unstructured=True)
A_MINUTE = {"bucket": (60, 1)}


def hasty(limits, agents=None, units=300, seed=0, **settings):
    settings = {"concurrency": 64, "stagger": 0.005, **settings}
    return Simulation(units, Account(**limits, seed=seed), agents, seed, **settings)


def pace(run):
    return run.scheduler._pools["command"].pace


def served(limits, agents, seconds, seed=0, **settings):
    """Requests that are served in a while. The time of a whole run depends more on its last unit."""
    return hasty(limits, agents, 2000, seed, **settings).run(until=seconds).account.accepted


def share_of_unpaced(limits, agents, seconds, seed):
    return served(limits, agents, seconds, seed) / served(limits, agents, seconds, seed, adaptive=False)


# Agents that make many requests.


@pytest.mark.slow
@pytest.mark.parametrize("tries", [11, 3])
@pytest.mark.parametrize(
    ("limits", "least"),
    [
        ({"overload_rate": 0.2}, 0.97),
        ({"overload_rate": 0.5}, 0.95),
        ({"overload_rate": 0.7}, 0.8),
        ({"spells": (0.7, 100, 300)}, 0.9),
    ],
    ids=["20%", "50%", "70%", "spells"],
)
def test_random_529s_do_not_slow_conversations(limits, least, tries):
    assert share_of_unpaced(limits, claude(tries), 900, seed=0) > least


@pytest.mark.slow
@pytest.mark.parametrize("tries", [11, 3])
@pytest.mark.parametrize("limits", [{"ceiling": 10}, A_MINUTE], ids=["at once", "a minute"])
def test_under_a_limit_half_as_many_requests_are_refused_and_nearly_as_many_served(limits, tries):
    paced, unpaced = (hasty(limits, claude(tries), adaptive=on).run(until=3000) for on in (True, False))
    assert paced.refused < unpaced.refused / 2
    assert paced.account.accepted > 0.9 * unpaced.account.accepted
    # Now and then the cap is raised for a while, to see whether the limit still holds.
    caps = [paced.run(until=until).scheduler.pacing()[0].concurrency for until in range(3000, 3500, 100)]
    assert min(caps) <= 25


def quick(limits, seed, adaptive, **changes):
    """120 agents of about ten requests each, with hardly any time in tools, at a cap of 32."""
    agents = claude(first_answer=(7, 7), workload=Workload((6, 16), (2.5, 7), (0.1, 1.5)), **changes)
    return hasty(limits, agents, 120, seed, concurrency=32, stagger=0.2, adaptive=adaptive).run()


@pytest.mark.parametrize("backoff", [(0.5, 32), (2, 2)], ids=["doubling", "steady"])
def test_quick_agents_under_a_token_bucket_take_no_longer_than_unpaced(backoff):
    limits = {"bucket": (46, 46 / 25), "retry_after": False}
    for seed in range(3):
        paced, unpaced = (quick(limits, seed, on, backoff=backoff) for on in (True, False))
        assert paced.time < 1.1 * unpaced.time
        assert paced.refused < 0.7 * unpaced.refused


def test_quick_agents_under_a_ceiling_have_a_far_smaller_share_refused():
    def share(*settings):
        run = quick(*settings)
        return run.refused / (run.refused + run.account.accepted)

    cases = [({"ceiling": ceiling}, seed) for ceiling in (8, 9) for seed in range(5)]
    assert median(share(*case, True) / share(*case, False) for case in cases) <= 0.7


def test_agents_that_retry_their_first_request_do_not_keep_a_limit_on_bursts_shut():
    run = hasty({"burst": (3, 15)}, claude(), stagger=0.2).run()
    assert run.time < 1.3 * 300 * 5 + 400


def test_a_long_conversation_that_is_cut_off_again_and_again_still_gets_done():
    run = hasty({"overload_rate": 0.3}, claude(1), units=20, attempts=8).run()
    assert run.counts == {"done": 20}
    assert max(unit.attempts for unit in run.scheduler.units.values()) > 8


# Agents and commands that make one.


def test_a_limit_on_bursts_widens_the_stagger_and_leaves_the_cap():
    (pacing,) = hasty({"burst": (3, 10)}).run(until=600).scheduler.pacing()
    assert pacing.concurrency == 64
    assert 10 / 3 < pacing.stagger < 4.5
    assert "bursts" in pacing.why


def test_a_ceiling_lowers_the_cap_and_is_kept_full():
    run = hasty({"ceiling": 10}).run(until=4500)
    assert [pacing.concurrency for pacing in run.scheduler.pacing()] == [10]
    assert run.account.accepted > 0.93 * 10 * 4500 / 180


@pytest.mark.slow
@pytest.mark.parametrize("agents", [Agents(), UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize(
    "limits",
    [{"burst": (3, 10)}, {"burst": (25, 120)}, {"ceiling": 10}, {"bucket": (5, 0.2)}],
    ids=["bursts", "a large allowance", "ceiling", "bucket"],
)
def test_starts_are_refused_far_less_than_at_a_fixed_pace(limits, agents):
    paced, unpaced = (hasty(limits, agents, adaptive=on).run(until=1500) for on in (True, False))
    assert paced.refused * 3 < unpaced.refused


@pytest.mark.slow
@pytest.mark.parametrize("agents", [Agents(), UNEVEN], ids=["agents", "commands"])
@pytest.mark.parametrize("rate", [0.05, 0.3, 0.5])
def test_random_529s_do_not_slow_starts(rate, agents):
    shares = [share_of_unpaced({"overload_rate": rate}, agents, 1500, seed) for seed in range(5)]
    assert median(shares) > 0.93
    assert min(shares) > 0.6


def test_a_ceiling_amid_noise_is_kept_full():
    counts = [served({"ceiling": 5, "overload_rate": 0.3}, Agents(), 9000, seed) for seed in range(5)]
    assert min(counts) > 0.75 * 5 * 9000 / 180


def test_no_noise_hides_a_limit_for_good():
    run = hasty({"overload_rate": 0.4}, units=3000, attempts=100).run(until=2000)
    run.account.ceiling, before = 10, run.refused
    assert run.run(until=4000).refused - before < 1000


def test_an_outage_teaches_no_gap():
    run = hasty({"outage": (600, 1500)}, units=650).run(until=1900)
    assert run.told(OutageBegan)
    assert len(run.scheduler.slot_holders()) > 55


def test_plain_commands_are_not_held_back():
    assert len(hasty({}, Agents(unstructured=True), stagger=0).run(until=0.001).launches) == 64


def test_the_wait_for_a_reset_is_not_taken_for_the_gap_that_the_provider_wants():
    bench = Bench(adaptive=True, concurrency=5)
    bench.wait(1).starts(), bench.wait(1).starts()
    for id in "abcd":
        bench.end(id, "overloaded")
    assert bench.scheduler.pacing()
    bench.end("e", "quota", resets_in=60)
    bench.end(bench.wait(60).starts())
    assert not bench.scheduler.pacing()


# Both kinds.


@pytest.mark.parametrize(
    ("limits", "agents"),
    [({"burst": (3, 10)}, Agents()), ({"ceiling": 10}, Agents()), ({"ceiling": 10}, claude())],
    ids=["bursts", "ceiling", "requests at once"],
)
def test_it_recovers_when_the_limit_is_lifted(limits, agents):
    run = hasty(limits, agents, units=1200).run(until=900)
    assert run.scheduler.pacing()
    run.account.burst = run.account.ceiling = None
    assert max(launch.running for launch in run.run().launches[-300:]) == 64


def test_failures_and_quota_trips_do_not_slow_it():
    run = hasty({"quota": (100, 3600)}, failing=range(0, 300, 2))
    while not run.scheduler.is_over(at(run.time)) or not run.launches:
        run.run(until=run.time + 30)
        assert not run.scheduler.pacing()
    assert run.counts == {"done": 150, "failed": 150}


def test_the_users_settings_stay_the_bounds():
    run = hasty({"burst": (3, 10), "ceiling": 20}, concurrency=25, stagger=1).run()
    assert max(launch.running for launch in run.launches) <= 25
    assert min(later.at - earlier.at for earlier, later in pairwise(run.launches)) >= 1


@pytest.mark.parametrize(
    ("limits", "agents", "change"),
    [({"burst": (2, 30)}, Agents(), (None, 1.0)), ({"ceiling": 8}, claude(), (40, None))],
    ids=["stagger", "cap"],
)
def test_a_live_change_takes_effect_at_once(limits, agents, change):
    run = hasty(limits, agents).run(until=1500)
    before = len(run.launches)
    run.scheduler.steering.tune(*change)
    assert not run.scheduler.pacing()
    assert len(run.run(until=1502).launches) > before


def test_nothing_is_slowed_with_adaptive_off():
    run = hasty({"ceiling": 8}, claude(), adaptive=False).run(until=600)
    assert (len(run.scheduler.slot_holders()), run.scheduler.pacing()) == (64, [])


@pytest.mark.parametrize(
    ("limits", "agents"),
    [({"burst": (3, 10), "ceiling": 20, "overload_rate": 0.1}, UNEVEN), ({"ceiling": 8}, claude(3))],
)
def test_a_state_that_is_saved_loaded_and_asked_about_at_any_moment_runs_the_same(limits, agents):
    plain, disturbed = (hasty(limits, agents, units=100) for _ in range(2))
    for until in range(7, 1400, 7):
        plain.run(until), disturbed.run(until)
        saved = msgspec.json.encode(pace(disturbed))
        disturbed.scheduler.overview(at(until + 500)), disturbed.scheduler.pacing()
        assert msgspec.json.encode(pace(disturbed)) == saved
        disturbed.scheduler._pools["command"].link.account.pace = msgspec.json.decode(saved, type=Pacer)
    assert disturbed.launches == plain.launches
    assert plain.refused


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_reports_breaks_the_pacer(seed):
    """Reports come in bunches at one instant, and some carry an earlier time than the one before."""
    rng, pacer, running, now = random.Random(seed), Pacer(), [], 0
    refusals, restless = rng.random(), rng.choice([0.005, 0.05, 0.5])
    for number in range(1500):
        now += rng.choice([-1, 1, 1, 90]) * (rng.random() < restless)
        before = pacer.now
        if not running or rng.random() < 0.1:
            running.append(str(number))
            pacer.started(running[-1], now)
        elif rng.random() < 0.1:
            pacer.left(running.pop(rng.randrange(len(running))), now)
        elif rng.random() < refusals:
            pacer.refused(rng.choice(running), now, throttled=rng.random() < 0.2)
        else:
            pacer.served(rng.choice(running), now)
        assert pacer.now >= before
        assert pacer.load.mode is None or pacer.load.mode.cap >= LEAST_CAP
        assert 0 <= pacer.gap <= 3600
        assert running or pacer.next_start(False, 0) < math.inf, "An idle pool must get to start again."
