"""Pressing against a limit on starts: its rules with scripted events, and its effect on whole runs."""

from dataclasses import replace

import pytest

from fansup.core.pacing import tuning
from fansup.core.pacing.adaptive_stagger import Pressing, Searching, Spaced, StartLimiter
from fansup.core.pacing.pressing import Pressure
from fansup.simulator.account import Account
from tests.core.bench import Bench
from tests.core.simulation import Agents, Simulation, claude
from tests.core.test_start_limits import burst, start

RETRYING = Agents(work=(10, 50), tries=11)


def spaced(retried):
    """A search has found that starts can be 4 s apart."""
    starts = StartLimiter(retried=retried)
    burst(starts)
    start(starts, 12, beside=3)
    return starts


@pytest.mark.parametrize(("retried", "mode"), [(True, Pressing), (False, Spaced)])
def test_only_agents_that_retry_are_pressed_on_at_their_next_refusal(retried, mode):
    starts = spaced(retried)
    start(starts, 16, refused=True)
    assert isinstance(starts.mode, mode)


def test_a_refusal_holds_starts_for_less_than_the_time_between_accepted_ones():
    starts = spaced(retried=True)
    for now in range(16, 200, 4):
        start(starts, now)
        start(starts, now + 2, refused=True)
        assert now + 2 < starts.mode.pressure.resume_at < now + 6


def test_a_provider_that_pressing_keeps_shut_is_searched_and_then_left_alone():
    starts = spaced(retried=True)
    for now in range(16, 40):
        if not isinstance(starts.mode, Searching):
            start(starts, now, refused=True)
    assert isinstance(starts.mode, Searching)
    start(starts, 60, beside=3)
    start(starts, 64, refused=True)
    assert isinstance(starts.mode, Spaced)


def test_a_spell_of_refusals_ends_no_pressing_that_has_passed_its_test():
    starts = spaced(retried=True)
    for now in range(16, 16 + 4 * tuning.RECOVERIES, 4):
        start(starts, now, refused=True)
        start(starts, now + 1)
    for now in range(40, 100):
        start(starts, now, refused=True)
    assert isinstance(starts.mode, Pressing)


@pytest.mark.parametrize(
    "limits",
    [
        {"spells": (0.6, 80, 300)},
        {"ceiling": 4, "change": (400, 4)},
        {"burst": (5, 30), "refusals_count": False, "change": (400, 4)},
    ],
    ids=["spells", "a ceiling that rises", "a limit on bursts that rises"],
)
def test_one_request_agents_are_no_slower_than_unpaced_when_the_provider_changes(limits):
    def seconds(adaptive):
        runs = (
            Simulation(250, Account(**limits, seed=seed), RETRYING, seed, concurrency=24, adaptive=adaptive)
            for seed in range(3)
        )
        return sum(run.run().time for run in runs)

    assert seconds(True) < 1.15 * seconds(False)


@pytest.mark.parametrize("agents", [replace(RETRYING, tries=3), claude(3)], ids=["one request", "many"])
def test_heavy_random_refusals_do_not_drag_down_a_pace_that_began_slowly(agents):
    def done(pressing):
        run = Simulation(2000, Account(overload_rate=0.7), agents, concurrency=24, adaptive=pressing)
        if pressing:
            mode = Pressing(Spaced(5, 0), 0, Pressure(5, 0, 5, recoveries=tuning.RECOVERIES))
            run.scheduler._pools["command"].tell_pace(lambda pace: pace.starts.enter(mode))
        return run.run(until=1500).account.accepted

    assert done(True) > 0.75 * done(False)


@pytest.mark.parametrize(("beside_another", "state"), [(True, "retrying"), (False, "failed")])
def test_a_rate_limit_takes_no_last_attempt_while_another_agent_is_using_it(beside_another, state):
    bench = Bench("ab", concurrency=2, attempts=2)
    assert bench.starts() == "ab"
    bench.scheduler.answered("b", bench.now)
    bench.scheduler._pools["command"].tell_pace(lambda pace: pace.starts.enter(Spaced(1, 1)))
    bench.end("a", "rate_limited")
    assert bench.wait(300).starts() == "a"
    if not beside_another:
        bench.end("b", "done")
    bench.end("a", "rate_limited")
    assert bench.scheduler.units["a"].state == state


def test_a_unit_that_was_crowded_out_for_long_still_has_attempts_when_the_others_have_ended():
    bench = Bench("ab", concurrency=2, attempts=8)
    assert bench.starts() == "ab"
    bench.scheduler.answered("b", bench.now)
    bench.scheduler._pools["command"].tell_pace(lambda pace: pace.starts.enter(Spaced(1, 1)))
    for _ in range(9):
        bench.end("a", "rate_limited")
        bench.wait(400).scheduler.answered("b", bench.now)
        assert bench.starts() == "a"
    bench.end("b", "done")
    bench.end("a", "rate_limited")
    assert bench.scheduler.units["a"].state == "retrying"
