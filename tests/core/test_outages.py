"""Refusals in known words: when they are an outage, and who starts while that is unclear."""

from itertools import pairwise

import pytest

from fansup.core.events import OutageBegan, OutageEnded, Tripped
from fansup.core.model import Progress
from fansup.core.outcomes import Outcome
from fansup.simulator.account import Account
from tests.core.bench import Bench
from tests.core.simulation import Agents, Simulation, claude

HOUR = 3600


@pytest.mark.parametrize("unstructured", [False, True])
@pytest.mark.parametrize("attempts", [3, 25])
def test_an_hour_of_nothing_but_529s_ends_with_every_unit_done(unstructured, attempts):
    run = Simulation(
        200, Account(outage=(0, HOUR)), Agents(unstructured=unstructured), attempts=attempts
    ).run()
    assert run.counts == {"done": 200}
    assert len(run.told(OutageBegan)) == len(run.told(OutageEnded)) == 1
    assert sum(launch.outcome is Outcome.OVERLOADED for launch in run.launches) < 40


@pytest.mark.parametrize("start", [0, 100, 400])
@pytest.mark.parametrize("pace", [{}, {"concurrency": 1}, {"stagger": 2}, {"stagger": 60}], ids=str)
@pytest.mark.parametrize(
    "agents", [Agents(), Agents(unstructured=True), claude()], ids=["one", "plain", "many"]
)
def test_an_outage_is_known_after_a_few_attempts_at_any_pace_and_fails_nothing(agents, pace, start):
    run = Simulation(40, Account(outage=(start, 2 * HOUR)), agents, attempts=4, **pace).run()
    assert run.counts == {"done": 40}
    assert run.told(OutageBegan)
    assert sum(one.outcome is Outcome.OVERLOADED and not one.probe for one in run.launches) < 20


def test_an_outage_is_known_although_its_own_refusals_look_like_ever_more_noise():
    run = Simulation(40, Account(outage=(100, 9 * HOUR)), claude()).run(until=400)
    assert len(run.told(OutageBegan)) == 1


@pytest.mark.parametrize("tries", [3, 11])
def test_a_storm_that_refuses_half_of_all_requests_is_no_outage(tries):
    run = Simulation(60, Account(overload_rate=0.5), claude(tries)).run()
    assert (run.counts, run.told(OutageBegan)) == ({"done": 60}, [])


def test_probes_of_an_outage_go_one_at_a_time_and_take_turns():
    run = Simulation(5, Account(outage=(0, HOUR))).run()
    probes = [launch for launch in run.launches if launch.probe]
    assert all(later.at > earlier.read_at for earlier, later in pairwise(probes))
    assert all(len({probe.unit for probe in probes[n : n + 3]}) > 1 for n in range(len(probes) - 3))


def test_max_wait_bounds_an_outage_and_fails_nothing():
    run = Simulation(20, Account(outage=(0, 99 * HOUR)), max_wait=HOUR).run()
    assert HOUR <= run.time < HOUR + 120
    assert "failed" not in run.counts


def test_a_limit_on_requests_at_once_is_not_taken_for_one_outage_after_another():
    run = Simulation(40, Account(ceiling=3), claude(3), concurrency=16).run()
    assert run.counts == {"done": 40}
    assert len(run.told(OutageBegan)) < 10


def test_a_unit_that_has_lost_half_of_its_attempts_keeps_the_rest_until_the_others_have_started():
    bench = Bench("abcd", concurrency=2, attempts=6)
    assert bench.starts() == "ab"
    for expected in "bbc":
        bench.scheduler.answered("a", bench.now)
        bench.end("b", "overloaded")
        assert bench.wait(600).starts() == expected

    bench.end("c")
    assert bench.starts() == "d"
    bench.end("d")
    assert (bench.starts(), bench.told(OutageBegan)) == ("b", [])


def test_an_outage_that_a_limit_ends_is_announced_as_over():
    bench = Bench(concurrency=1)
    while not bench.told(OutageBegan):
        refuse(bench, 1)

    refuse(bench, 1, "quota")

    assert [type(event) for event in bench.events][-3:] == [OutageBegan, OutageEnded, Tripped]
    assert not bench.scheduler.overview(bench.now).outages


def test_a_silent_command_that_outlasts_a_refusal_ends_the_outage_before_it_exits():
    bench = Bench(concurrency=3, unstructured=True)
    while not bench.told(OutageBegan):
        for id in bench.wait(600).starts():
            bench.end(id, "overloaded")

    assert len(bench.wait(600).starts()) == 1
    assert (len(bench.wait(30).starts()), len(bench.told(OutageEnded))) == (2, 1)


def test_a_unit_in_a_long_tool_call_hides_an_outage_for_a_minute_at_most():
    bench = Bench(concurrency=4)
    for id in bench.starts():
        bench.scheduler.answered(id, bench.now)
    for id in "bcd" * 30:
        bench.scheduler.refused(id, Outcome.OVERLOADED, bench.now)
    for id in "bcd":
        bench.end(id, "overloaded")
    assert not bench.told(OutageBegan)

    bench.end(bench.wait(60).starts()[0], "overloaded")
    assert bench.told(OutageBegan)


def refuse(bench, times, outcome="overloaded"):
    """Refuse each unit that starts, after any backoff. Returns their ids, joined."""
    refused = ""
    for _ in range(times):
        refused += bench.wait(600).starts()
        bench.end(refused[-1], outcome)
    return refused


def test_a_unit_whose_network_error_seemed_its_own_makes_way_so_that_an_outage_shows():
    bench = Bench(concurrency=1)
    assert refuse(bench, 1, "transient") == "a"
    bench.end(bench.starts())

    assert refuse(bench, 5, "transient") == "aacde"
    assert bench.told(OutageBegan)


@pytest.mark.parametrize("ending", ["failed", "timed_out"])
def test_a_refused_unit_makes_way_only_until_another_ends_without_a_refusal(ending):
    bench = Bench(concurrency=1, unstructured=True)
    assert (refuse(bench, 2), bench.wait(600).starts()) == ("aa", "b")
    (bench.end if ending == "failed" else bench.end_locally)("b", ending)
    assert bench.starts() == "a"


def test_conversations_that_were_refused_once_go_on_before_new_ones():
    bench = Bench("abcdefghijkl", concurrency=8)
    for id in bench.starts():
        bench.scheduler.progressed(bench.units[id], Progress(worked=True))
        bench.scheduler.answered(id, bench.now)
    for id in "ab":
        bench.end(id, "overloaded")
    assert sorted(bench.wait(600).starts()) == ["a", "b"]
