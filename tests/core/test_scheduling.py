"""Whole runs against a simulated account."""

from itertools import pairwise

import pytest

from fansup.core.events import ResetMoved, Resumed, Tripped
from fansup.core.exit_codes import exit_code
from fansup.core.outcomes import Outcome
from fansup.core.policy import Backoff
from fansup.simulator.account import Account
from tests.core.simulation import EPOCH, Simulation, at

HOUR = 3600


def gaps(run):
    return [later.at - earlier.at for earlier, later in pairwise(run.launches)]


def test_starts_keep_the_stagger_with_varying_gaps_and_still_fill_the_cap():
    run = Simulation(100, concurrency=12, stagger=0.1).run()
    first = gaps(run)[:11]
    assert min(gaps(run)) >= 0.1
    assert max(first) <= 0.15 + 1e-5
    assert len({round(gap, 4) for gap in first}) > 8
    assert max(launch.running for launch in run.launches) == 12
    assert run.counts == {"done": 100}


def test_the_stagger_also_covers_retries_and_the_ramp_after_a_reset():
    account = Account(overload_rate=0.2, quota=(40, HOUR))
    run = Simulation(100, account, concurrency=12, stagger=0.5, adaptive=False).run()
    assert len(run.launches) > 110
    assert min(gaps(run)) >= 0.5 - 1e-9


def limited(**settings):
    return Simulation(650, Account(quota=(490, 5 * HOUR)), concurrency=12, **settings)


def first_refusal(run):
    return min(launch.read_at for launch in run.launches if launch.outcome is Outcome.QUOTA)


def test_a_limit_stops_every_start_and_skips_the_rest_under_one_id():
    run = limited(on_limit="exit").run()
    units = run.scheduler.units.values()
    assert max(launch.at for launch in run.launches) <= first_refusal(run)
    assert run.counts == {"done": 490, "skipped": 160}
    assert {(unit.reason, unit.limit) for unit in units if unit.state == "skipped"} == {("limit", "L1")}
    assert len(run.told(Tripped)) == 1
    assert not run.told(ResetMoved)
    assert not any(unit.retries.attempts for unit in units)
    assert exit_code(units) == 75


def test_one_probe_follows_the_reset_and_all_650_get_done():
    run = limited(probe_every=6 * HOUR, reset_margin=60).run()
    (tripped,) = run.told(Tripped)
    (probe,) = [launch for launch in run.launches if launch.probe]
    assert probe.at == pytest.approx(tripped.limit.resets_at - EPOCH + 60, abs=0.01)
    assert probe is next(launch for launch in run.launches if launch.at > first_refusal(run))
    assert len(run.told(Resumed)) == 1
    assert run.counts == {"done": 650}


def test_the_first_answer_closes_the_breaker_before_the_probe_has_finished():
    run = limited(probe_every=6 * HOUR).run()
    place = next(n for n, launch in enumerate(run.launches) if launch.probe)
    assert run.launches[place + 1].at < run.launches[place].read_at


def test_a_long_wait_is_probed_every_half_hour_and_told_once():
    run = limited().run()
    refused = [launch for launch in run.launches if launch.probe and launch.outcome is Outcome.QUOTA]
    assert len(refused) == 9
    assert all(1800 <= later.at - earlier.at < 1805 for earlier, later in pairwise(refused))
    assert len(run.told(Tripped)) == 1
    assert not run.told(ResetMoved)


def test_a_second_run_finishes_what_the_limit_left():
    first = limited(on_limit="exit").run()
    second = Simulation([], on_limit="exit")
    second.scheduler.restore(first.scheduler.trips, at(0))
    for unit in first.scheduler.units.values():
        second.scheduler.add(unit, at(0))
    second.run()
    assert len(second.launches) == 160
    assert [launch.probe for launch in second.launches[:2]] == [True, False]
    assert second.counts == {"done": 650}


@pytest.mark.parametrize(("interactive", "done"), [(False, 490), (True, 650)])
def test_only_an_unattended_run_gives_up_on_a_reset_beyond_max_wait(interactive, done):
    run = limited(max_wait=HOUR, interactive=interactive).run()
    assert run.counts["done"] == done
    assert interactive or run.time < first_refusal(run) + 300


def test_a_units_own_failure_is_not_retried():
    run = Simulation(10, failing={3}).run()
    assert run.counts == {"done": 9, "failed": 1}
    assert len(run.launches) == 10


def test_a_lone_unit_backs_off_exponentially_until_its_attempts_run_out():
    run = Simulation(1, Account(overload_rate=1), attempts=7, backoff=Backoff(2, 30)).run()
    waits = [later.at - earlier.read_at for earlier, later in pairwise(run.launches)]
    assert len(waits) == 6
    assert all(most / 2 <= wait <= most for wait, most in zip(waits, [2, 4, 8, 16, 30, 30], strict=True))
    assert run.counts == {"failed": 1}
