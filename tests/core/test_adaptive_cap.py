"""The rules of the learnt cap, with scripted events."""

import math

import pytest

from fansup.core.pacing import tuning
from fansup.core.pacing.adaptive_cap import Capped, LoadLimiter
from fansup.core.pacing.pacer import Pacer

TURN = 5


def play(load, running, busy, rounds=1):
    """`running` agents are served as much as `busy` would be, and every other request is refused first."""
    for number in range(rounds * max(tuning.ROUND, running)):
        load.elapse(TURN / busy, running, running, working=min(busy, running))
        if retried := number % 2 == 0:
            load.refused(limited=True)
        load.served(first=False, retried=retried, seconds=TURN)
    return load.mode and load.mode.cap


def crowd(running, busy, backoff, throttled, seconds=60):
    """The first `busy` agents are answered at each turn, and the rest are refused after each `backoff`."""
    pacer, caps = Pacer(), set()
    for number in range(running):
        pacer.started(str(number), 0), pacer.served(str(number), 0)
    for now in range(1, seconds + 1):
        for number in range(running):
            if number < busy and now % TURN == number % TURN:
                pacer.served(str(number), now)
            elif number >= busy and (now == 1 or (now + number) % backoff == 0):
                pacer.refused(str(number), now, throttled)
            caps.add(pacer.cap)
    return pacer, caps - {None}


@pytest.mark.parametrize("throttled", [True, False], ids=["429", "529"])
@pytest.mark.parametrize("backoff", [1, 2, 32])
@pytest.mark.parametrize("running", [32, 200])
def test_the_cap_stays_above_the_agents_that_are_kept_busy_however_long_the_rest_wait(
    running, backoff, throttled
):
    pacer, caps = crowd(running, 10, backoff, throttled, seconds=400)
    assert min(caps) > 10
    assert pacer.cap <= 12


def test_one_crowded_round_makes_no_cut():
    load = LoadLimiter()
    assert play(load, 30, busy=9.5) is None
    assert play(load, 30, busy=9.5) == 11


def test_agents_that_exit_on_a_429_count_as_too_many():
    load = LoadLimiter()
    assert play(load, 13, busy=9.5, rounds=2) is None
    for _ in range(2):
        load.round.cut_off = 10
        play(load, 13, busy=9.5)
    assert load.mode.cap == 11


def test_a_cut_is_kept_while_as_much_is_served():
    load = LoadLimiter()
    play(load, 30, busy=9.5, rounds=4)
    assert play(load, 11, busy=9.5, rounds=20) == 11


def test_a_cut_that_costs_throughput_is_undone():
    load = LoadLimiter()
    assert play(load, 30, busy=15, rounds=4) < 20
    assert play(load, 16, busy=8, rounds=3) >= 30


def test_one_slow_round_does_not_undo_a_cut_for_good():
    load = LoadLimiter()
    play(load, 30, busy=9.5, rounds=4)
    assert play(load, 11, busy=6) > 11
    assert play(load, 11, busy=9.5, rounds=4) == 11


def test_the_cap_doubles_within_a_few_turns_once_refusals_stop():
    load = LoadLimiter()
    play(load, 30, busy=9.5, rounds=2)
    for _ in range(6):
        for _ in range(running := load.mode.cap):
            load.elapse(TURN / running, running, running, running)
            load.served(first=False, retried=False, seconds=TURN)
    assert load.mode.cap >= 22


def test_more_agents_are_tried_once_the_rounds_before_the_cut_have_expired():
    load = LoadLimiter()
    play(load, 30, busy=9.5, rounds=2)
    assert play(load, 11, busy=9.5, rounds=tuning.ROUNDS - 1) == 11
    assert play(load, 11, busy=9.5) > 14


def test_agents_in_one_long_request_count_as_busy():
    load = LoadLimiter()
    for _ in range(5 * tuning.ROUND):
        load.elapse(TURN / 3, running=30, awake=30, working=27)
        load.refused(limited=True)
        load.served(first=False, retried=False, seconds=TURN)
    assert load.mode is None


@pytest.mark.parametrize(("backoff", "holds"), [(2, True), (100, False)])
def test_an_agent_in_a_long_backoff_does_not_fill_the_cap(backoff, holds):
    pacer, _ = crowd(32, 10, backoff, throttled=True)
    assert (pacer.next_start(False, 0) == math.inf) is holds


def test_a_stored_cap_of_one_is_raised_after_one_round():
    assert play(LoadLimiter(Capped(1)), 1, busy=1) >= tuning.LEAST_CAP
