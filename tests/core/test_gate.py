import pytest

from fansup.core.model import Progress
from fansup.core.phases import PhaseState
from fansup.core.records import Spending
from fansup.core.states import IllegalMove, Move
from tests.core.bench import Bench


def test_a_stall_earns_no_burst():
    bench = Bench(stagger=1, concurrency=6)
    assert bench.starts() == "a"
    assert bench.wait(100).starts() == "b"


def test_the_cap_and_the_stagger_change_apart_and_at_once():
    bench = Bench(stagger=60, concurrency=3)
    assert bench.starts() == "a"
    bench.scheduler.steering.tune(None, 0)
    assert bench.starts() == "bc"
    bench.scheduler.steering.tune(1, None)
    bench.end("a")
    assert (bench.starts(), bench.why) == ("", "the cap of 1 is reached")


def test_a_unit_in_backoff_holds_no_slot_and_blocks_no_other():
    bench = Bench(concurrency=1)
    bench.end(bench.starts(), "overloaded")
    assert bench.starts() == "b"
    assert bench.units["a"].state == "retrying"


def test_a_throttle_holds_the_pool_for_its_stated_wait_and_skips_nothing():
    bench = Bench(concurrency=1)
    bench.add("x", pool="other")
    bench.end(bench.starts(), "rate_limited", resets_in=30)
    assert bench.starts() == "x"
    bench.end("x")
    assert bench.wait(29).starts() == ""
    assert "throttled" in bench.why
    assert "skipped" not in bench.states()
    assert bench.wait(1).starts() == "a"


def test_the_third_stall_fails_the_unit():
    bench = Bench("a")
    for _ in range(3):
        bench.end_locally(bench.wait(60).starts(), "stalled", "silent")
    assert bench.states() == "failed"


def test_a_pause_holds_even_a_probe_and_does_not_end_the_run():
    bench = Bench(concurrency=1)
    bench.end(bench.starts(), "quota", resets_in=5)
    bench.scheduler.steering.pause(True)
    assert not bench.wait(10).over
    bench.scheduler.steering.pause(False)
    assert bench.starts() == "b"


def test_first_tries_only_that_many_units_but_retries_those():
    bench = Bench(first=2, concurrency=5)
    assert bench.starts() == "ab"
    bench.end("a", "overloaded")
    bench.end("b")
    bench.end(bench.wait(2).starts())
    assert bench.over
    assert bench.states() == "done done queued queued queued queued"


def test_a_spent_budget_skips_what_waits_and_interrupts_what_had_begun():
    bench = Bench("abc", budget_usd=20)
    bench.starts()
    bench.scheduler.progressed(bench.units["a"], Progress(Spending(1, 1, 0.01), worked=True))
    bench.starts()
    bench.scheduler.spend(Spending(cost_usd=20))
    bench.end("a", "overloaded")
    bench.end("b")
    assert bench.states() == "interrupted done skipped"
    assert bench.units["c"].reason == "budget"
    assert bench.over


def test_a_guard_is_asked_again_after_a_hold():
    bench = Bench("ab", guarded=True)
    assert bench.starts() == "ab"
    assert bench.states() == "queued queued"
    bench.end_locally("a", "prepared")
    bench.starts()
    bench.end_locally("b", "prepared")
    bench.end("a", "quota", resets_in=5)
    assert bench.wait(5).starts() == "b"
    assert bench.scheduler.has_slot("b")
    assert bench.units["b"].state != "running"


def test_a_probe_that_the_guard_refuses_waits_for_the_next_probe_time():
    bench = Bench("ab", guarded=True, concurrency=1, probe_every=100)
    bench.end_locally(bench.starts(), "prepared")
    bench.end(bench.starts(), "quota", resets_in=1000)
    bench.end_locally(bench.wait(100).starts(), "guard_refused", "no")
    assert {unit.reason for unit in bench.units.values()} == {"limit"}
    assert bench.wait(99).starts() == ""
    assert bench.wait(1).starts() == "b"


def staged(**last):
    first = PhaseState("first")
    second = PhaseState("second", source=first)
    bench = Bench("", [first, second, PhaseState("last", needs=[second], **last)], concurrency=1)
    for id, phase in ("a", "first"), ("b", "first"), ("z", "last"):
        bench.add(id, phase)
    bench.end(bench.starts())
    bench.add("m", "second")
    return bench


def test_a_later_stage_goes_first_and_a_phase_ends_only_after_its_source():
    bench = staged()
    for expected in "mbz":
        assert bench.starts() == expected
        bench.end(expected)


def test_a_failure_up_a_pipeline_skips_what_needs_its_end_until_it_is_mended():
    bench = staged()
    bench.end(bench.starts())
    bench.end(bench.starts(), "failed")
    assert bench.over
    assert bench.units["z"].reason == "dependency"
    bench.scheduler.steering.requeue(bench.units["b"])
    bench.end(bench.starts())
    assert bench.starts() == "z"


def test_allow_partial_runs_despite_failures():
    bench = staged(allow_partial=True)
    bench.end(bench.starts())
    bench.end(bench.starts(), "failed")
    assert bench.starts() == "z"


def test_a_cancelled_unit_never_blocks_and_a_limit_never_ends_a_phase():
    bench = staged()
    bench.scheduler.steering.cancel(bench.units["b"])
    bench.end(bench.starts(), "quota", resets_in=5)
    assert bench.wait(5).starts() == "m"
    bench.end("m")
    assert bench.starts() == "z"


def test_phases_side_by_side_share_the_slots_within_their_own_caps():
    bench = Bench("", [PhaseState("big"), PhaseState("small", concurrency=1)], concurrency=4)
    for id in "abcdxy":
        bench.add(id, "small" if id in "xy" else "big")
    assert sorted(bench.starts()) == list("abcx")


def test_an_illegal_move_raises_and_changes_nothing():
    bench = Bench("a")
    with pytest.raises(IllegalMove):
        bench.scheduler._queue.move(bench.units["a"], Move.SUCCEED)
    assert bench.scheduler.overview(bench.now).counts["queued"] == 1
