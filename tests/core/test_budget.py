"""The budget, `max_usd`, and the units that they stop."""

import pytest

from fansup.core.events import UnitBlocked
from fansup.core.model import Progress
from fansup.core.outcomes import Usage, Window
from fansup.core.phases import PhaseState
from fansup.core.records import Spending
from tests.core.bench import Bench
from tests.core.spending import Spender, on_a_budget, slowdown


def spend(bench, id, dollars, finished=False):
    bench.scheduler.progressed(
        bench.units[id], Progress(Spending(1, 1, dollars), worked=True, finished=finished)
    )


@pytest.mark.parametrize("is_live", [False, True])
def test_one_cheap_unit_does_not_defeat_the_budget(is_live):
    run = Spender([[(0.1, 0.05)], *[[(6, 2)]] * 39], is_live, concurrency=32, budget_usd=10).run()
    assert 10 <= run.billed <= 12


def test_dear_units_that_report_only_at_their_end_pass_the_budget_by_less_than_one():
    assert Spender([[(60, 30)]] * 20, is_live=False, budget_usd=50).run().billed == 60


def test_agents_that_report_only_at_their_end_double_as_they_end():
    bench, waves = Bench("abcdefghijklmno", concurrency=8, budget_usd=1000), []
    while started := bench.starts():
        waves.append(len(started))
        for id in started:
            spend(bench, id, 1, finished=True)
            bench.wait(1).end(id)
        bench.scheduler.take_changes()
    assert waves == [1, 2, 4, 8]


def test_the_rest_start_once_the_first_reports_as_it_goes():
    bench = Bench("abcd", concurrency=8, budget_usd=1)
    assert bench.starts() == "a"
    spend(bench, "a", 0.001)
    assert bench.starts() == "bcd"


@pytest.mark.parametrize("seed", range(6))
def test_spending_stays_within_the_ceiling_and_the_requests_in_flight(seed):
    run, budget = on_a_budget(seed, is_live=True)
    assert budget <= run.billed <= 1.1 * budget + run.allowed


def test_an_ample_budget_costs_no_time():
    assert slowdown(1, ample=2) <= 1.02


def test_running_agents_are_stopped_at_the_ceiling_and_go_on_when_it_is_raised():
    bench = Bench("abc", budget_usd=10)
    bench.starts(), spend(bench, "a", 0.01), bench.starts()
    spend(bench, "a", 10.9)
    assert bench.starts() == ""
    spend(bench, "b", 0.1, finished=True)
    assert bench.starts() == "!a"
    bench.end_locally("a", "interrupted"), bench.end("b")
    assert (bench.states(), bench.over) == ("interrupted done skipped", True)

    bench.scheduler.steering.set_budget(12)
    assert bench.starts() == "a"


def test_the_budget_holds_no_unit_that_has_no_cost():
    phases = [PhaseState("work"), PhaseState("script", has_cost=False)]
    bench = Bench("a", phases, budget_usd=0)
    for id in "xy":
        bench.add(id, "script")
    assert (bench.starts(), bench.units["a"].reason) == ("xy", "budget")


def capped(allow_partial=False):
    work = PhaseState("work", max_usd=1)
    bench = Bench("a", [work, PhaseState("next", [work], allow_partial=allow_partial)])
    bench.add("z", "next")
    bench.starts()
    return bench


def test_a_unit_that_passes_max_usd_is_blocked_until_it_is_granted_as_much_again():
    bench = capped(allow_partial=True)
    unit = bench.units["a"]
    spend(bench, "a", 1)
    assert bench.starts() == ""
    spend(bench, "a", 1.2)
    assert bench.starts() == "!a"
    bench.end_locally("a", "interrupted")
    bench.scheduler.take_changes()
    assert (bench.states(), unit.reason, bench.over) == ("blocked queued", "spend", True)

    bench.scheduler.steering.unblock(unit, grants_more=True)
    assert (bench.starts(), unit.conversation.resumable) == ("a", True)
    spend(bench, "a", 2.2)
    assert bench.starts() == ""
    spend(bench, "a", 2.3)
    assert bench.starts() == "!a"
    assert bench.told(UnitBlocked) == [UnitBlocked("a", "spend", "it has cost $1.20, and max_usd is $1.00")]


@pytest.mark.parametrize(("outcome", "states"), [("done", "done running"), ("overloaded", "blocked queued")])
def test_a_unit_that_passes_max_usd_with_its_last_word_keeps_its_answer_and_is_not_retried(outcome, states):
    bench = capped()
    spend(bench, "a", 5, finished=True)
    bench.end("a", outcome)
    bench.wait(600).starts()
    assert bench.states() == states


@pytest.mark.parametrize(("allow_partial", "then"), [(False, "skipped"), (True, "running")])
def test_a_loop_counts_as_a_failure_for_later_phases(allow_partial, then):
    bench = capped(allow_partial)
    bench.end_locally("a", "looped")
    bench.starts()
    assert bench.states() == f"blocked {then}"


def test_a_loop_fails_a_trial():
    bench = Bench("")
    bench.add("a", trial_of="work")
    bench.end_locally(bench.starts(), "looped")
    assert (bench.states(), bench.units["a"].failure.blameless) == ("failed", False)


def test_a_reserve_can_be_for_one_window():
    bench = Bench(concurrency=1, reserve={"seven_day": 0.4})
    bench.starts()
    for name, used, trips in ("five_hour", 0.99, 0), ("seven_day", 0.59, 0), ("seven_day_opus", 0.6, 1):
        bench.scheduler.metered("a", Usage((Window(name, used),)), bench.now)
        assert len(bench.limits) == trips
