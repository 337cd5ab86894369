"""Runs on one account, on a virtual clock."""

from itertools import pairwise

import pytest

from fansup.common.time import Now
from fansup.core.accounts.account import FORGOTTEN, HALF_LIFE, PRESUMED_DEAD
from fansup.core.model import Unit
from fansup.core.outcomes import Basis, Usage, Window
from fansup.simulator.account import Account
from tests.core.bench import Bench
from tests.core.simulation import EPOCH, Agents, MemoryStore, Simulation, at, run_together

HOUR = 3600


class Pair:
    """Two runs on one clock. Their units are a to f, and u to z."""

    def __init__(self, **settings):
        self.store = MemoryStore()
        self.one = Bench("abcdef", store=self.store, **settings)
        self.two = Bench("uvwxyz", store=self.store, **settings)

    def starts(self):
        return self.one.starts() + self.two.starts() + self.one.starts()

    def wait(self, seconds):
        """Both keep looking at the account, as live supervisors do. Returns what they start."""
        started = ""
        for _ in range(seconds):
            self.one.wait(1), self.two.wait(1)
            started += self.starts()
        return started


def under_a_limit(resets_in=100, **settings):
    pair = Pair(concurrency=1, **settings)
    assert pair.one.starts() == "a"
    pair.one.end("a", "quota", resets_in=resets_in)
    assert pair.starts() == ""
    return pair


def several(account, agents, sizes, store=None, **settings):
    store = store or MemoryStore()
    return run_together(
        [
            Simulation(size, account, agents, number, store=store, run=f"r{number}", **settings)
            for number, size in enumerate(sizes)
        ]
    )


def test_a_limit_that_one_run_meets_holds_another_that_never_launches_into_it():
    pair = under_a_limit()

    assert pair.two.limits == [("quota", True, 100)]
    assert set(pair.two.states().split()) == {"skipped"}


def test_one_probe_serves_all():
    pair = under_a_limit()

    (probe,) = pair.wait(130)
    owner, other = (pair.one, pair.two) if probe in pair.one.units else (pair.two, pair.one)
    assert "another run is probing" in other.why
    owner.end(probe)

    assert len(pair.starts() + pair.wait(1)) == 2
    assert pair.one.limits == pair.two.limits == [("quota", False, 100)]


def test_a_refused_probe_moves_the_reset_for_both():
    pair = under_a_limit()
    (probe,) = pair.wait(101)

    (pair.one if probe in pair.one.units else pair.two).end(probe, "quota", resets_in=500)

    assert pair.starts() + pair.wait(400) == ""
    assert pair.one.limits == pair.two.limits == [("quota", True, 601)]


def test_a_refusal_from_before_a_resume_does_not_stand_in_for_its_probe():
    pair = under_a_limit(HOUR)
    pair.wait(5)
    pair.two.scheduler.steering.probe(pair.two.now)
    pair.two.end(pair.two.starts(), "quota", resets_in=HOUR)
    pair.two.starts()
    pair.one.wait(1)

    pair.one.scheduler.steering.probe(pair.one.now)

    assert len(pair.one.starts()) == 1


def test_the_lease_of_a_run_that_died_expires():
    pair = under_a_limit()
    assert len(pair.one.wait(100).starts()) == 1

    assert pair.two.wait(100).starts() == ""
    assert pair.two.wait(PRESUMED_DEAD).starts() == "u"


def test_a_paused_run_gives_up_its_lease():
    pair = under_a_limit()
    assert len(pair.one.wait(100).starts()) == 1
    assert pair.two.wait(100).starts() == ""

    pair.one.scheduler.steering.pause(True)

    assert pair.starts() == "u"


def test_a_limit_outlasts_its_run_until_it_resets():
    store = MemoryStore()
    first = Bench("a", store=store)
    first.starts()
    first.end("a", "quota", resets_in=100)
    first.starts()
    first.scheduler.leave_accounts(first.now)

    assert Bench("b", store=store).wait(50).starts() == ""
    late = Bench("uv", store=store).wait(200)
    assert (late.starts(), late.limits) == ("uv", [])


def test_a_streak_a_rule_and_a_reserve_stay_with_their_run():
    def streak(run):
        for _ in range(2):
            for id in run.starts():
                run.end(id, "failed", basis=Basis.NOTHING)

    def rule(run):
        run.end(run.starts()[0], "quota", resets_in=100, basis=Basis.RULE)

    def reserve(run):
        usage = Usage((Window("five_hour", 0.9, EPOCH + HOUR),))
        run.scheduler.metered(run.starts()[0], usage, run.now)

    for trip in streak, rule, reserve:
        store = MemoryStore()
        one = Bench("abcdef", unstructured=True, store=store, failure_streak=3, reserve=0.2)
        trip(one)
        assert one.starts() == ""
        assert [active for _, active, _ in one.limits] == [True], trip.__name__
        assert Bench("uv", store=store).wait(1).starts() == "uv"


def test_a_gauge_that_one_run_reads_trips_the_reserve_of_another():
    store = MemoryStore()
    spender, careful = Bench("ab", store=store), Bench("uv", store=store, reserve=0.2)
    usage = Usage((Window("five_hour", 0.9, EPOCH + HOUR),))
    spender.scheduler.metered(spender.starts()[0], usage, spender.now)
    spender.wait(1).starts()

    assert careful.wait(1).starts() == ""
    assert careful.limits == [("reserve", True, HOUR)]


def test_a_full_gauge_goes_with_a_limit_that_lifts_early():
    pair = Pair(concurrency=1)
    full = Usage((Window("five_hour", 1, EPOCH + HOUR), Window("seven_day", 0.4, EPOCH + 9 * HOUR)))
    pair.one.scheduler.metered(pair.one.starts(), full, pair.one.now)
    pair.one.end("a", "quota", resets_in=HOUR)
    pair.wait(1)

    pair.one.scheduler.steering.probe(pair.one.now)
    pair.one.end(pair.one.starts())
    pair.wait(2)

    for run in pair.one, pair.two:
        assert [gauge.window for gauge in run.scheduler.overview(run.now).gauges] == ["seven_day"]


def test_the_forecast_counts_the_turns_of_another_run():
    store, agents = MemoryStore(), Agents(work=(5, 6))
    runs = [
        Simulation(200, Account(), agents, seed, store=store, run=f"r{seed}", stagger=2, concurrency=64)
        for seed in range(2)
    ]
    run_together(runs, until=100)
    foretold = runs[0].scheduler.overview(at(100)).forecast.seconds.median

    run_together(runs)
    assert foretold == pytest.approx(runs[0].time - 100, rel=0.1)


def test_a_throttle_holds_the_other_run_for_as_long():
    pair = Pair(concurrency=1)
    pair.one.end(pair.one.starts(), "rate_limited", resets_in=30)

    assert pair.starts() + pair.wait(29) == ""
    assert "u" in pair.wait(3)


@pytest.mark.parametrize("jump", [-HOUR, HOUR])
def test_a_wall_clock_that_jumps_neither_frees_a_lease_nor_stalls_the_stagger(jump):
    pair = Pair(stagger=2, jitter=0, concurrency=6)
    assert pair.starts() == "a"
    for run in pair.one, pair.two:
        run.now = run.now._replace(wall=run.now.wall + jump)

    assert pair.wait(1) == ""
    assert len(pair.wait(10)) == 5


def test_what_was_held_before_a_reboot_is_free():
    store = MemoryStore()
    before = Bench("ab", store=store, stagger=2).wait(90_000)
    assert before.starts() == "a"

    after = Bench("uv", store=store, stagger=2)
    after.now = Now(20, before.now.wall + 60)

    assert after.starts() == "u"


def test_runs_keep_one_stagger_and_a_small_one_is_not_starved():
    large, small = several(Account(), Agents(), [200, 5], stagger=1, jitter=0, concurrency=500)

    starts = sorted(launch.at for run in (large, small) for launch in run.launches)
    assert min(later - earlier for earlier, later in pairwise(starts)) >= 1 - 1e-6
    assert small.launches[-1].at < 12
    assert starts[-1] < 1.05 * 205


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{"burst": (3, 10)}, {"outage": (100, 500)}])
def test_four_runs_are_refused_about_as_rarely_as_one(limits):
    (alone,) = several(Account(**limits), Agents(), [160], concurrency=32)
    runs = several(Account(**limits), Agents(), [40] * 4, concurrency=8)

    assert all(run.counts == {"done": 40} for run in runs)
    assert runs[0].refused <= 1.3 * alone.refused + 5
    assert max(run.time for run in runs) < 1.25 * alone.time


def test_four_runs_send_no_more_probes_into_a_limit_than_one():
    def probes(sizes, concurrency):
        runs = several(Account(quota=(20, 400)), Agents(work=(5, 10)), sizes, concurrency=concurrency)
        assert [run.counts for run in runs] == [{"done": size} for size in sizes]
        return sum(launch.probe for run in runs for launch in run.launches)

    assert probes([9] * 4, 1) == probes([36], 4) == 1


def test_the_learnt_pace_passes_to_the_next_run_and_fades():
    store = MemoryStore()
    (first,) = several(Account(burst=(3, 10)), Agents(work=(5, 10)), [80], store, concurrency=64)
    learnt = store.account().pace.gap

    def gap_after(idle):
        account = store.account()
        account.expire("next", at(first.time + idle))
        return account.pace.gap

    assert learnt > 2.5
    assert gap_after(0) == pytest.approx(learnt, rel=0.01)
    assert gap_after(HALF_LIFE) == pytest.approx(learnt / 2, rel=0.01)
    assert gap_after(FORGOTTEN + 1) == 0


def test_no_id_of_a_unit_reaches_the_store():
    store = MemoryStore()
    run = Simulation([Unit("work:private words", "work")], store=store, run="r").run(until=20)

    assert run.counts == {"running": 1}
    assert b"private" not in store.states["command"]


def test_a_shared_limit_whose_probe_meets_a_rule_of_another_kind_does_not_come_back():
    run = Bench(store=MemoryStore(), concurrency=1)
    run.end(run.starts(), "quota", resets_in=HOUR)
    run.scheduler.steering.probe(run.now)
    run.end(run.starts(), "auth", basis=Basis.RULE)
    run.scheduler.steering.probe(run.now)
    run.end(run.starts())

    assert (len(run.starts()), [active for _, active, _ in run.limits]) == (1, [False, False])


@pytest.mark.parametrize("outcome", ["done", "quota"])
def test_a_new_run_probes_once_before_it_believes_a_limit_that_may_be_another_accounts(outcome):
    store = MemoryStore(is_certain=False)
    first = Bench("ab", store=store, concurrency=1)
    first.end(first.starts(), "quota", resets_in=3 * 86400)
    first.starts()
    second = Bench("uvw", store=store).wait(1)

    assert second.starts() == "u"
    second.end("u", outcome, resets_in=3 * 86400)

    assert second.wait(1).starts() == ("vw" if outcome == "done" else "")
    assert (first.wait(2).starts(), [active for _, active, _ in first.limits]) == ("", [True])
