import pytest

from fansup.core.events import ResetMoved, Tripped
from fansup.core.model import Progress
from fansup.core.outcomes import Outcome, Usage, Verdict, Window
from tests.core.bench import Bench


def tripped(outcome="quota", resets_in=600, **settings):
    bench = Bench(**settings)
    assert bench.starts() == "ab"
    bench.end("a", outcome, resets_in=resets_in)
    return bench


def test_a_unit_that_had_begun_is_interrupted_and_later_goes_first():
    bench = tripped()
    bench.scheduler.progressed(bench.units["b"], Progress(worked=True))
    bench.end("b", "quota", resets_in=600)
    assert bench.states() == "skipped interrupted skipped skipped skipped skipped"
    assert bench.wait(600).starts() == "c"
    bench.scheduler.answered("c", bench.now)
    assert bench.starts() == "b"


def test_refusals_of_running_agents_join_the_limit_and_the_latest_reset_wins():
    bench = Bench(concurrency=3)
    bench.starts()
    for id, resets_in in zip("abc", (600, 900, 300), strict=True):
        bench.end(id, "quota", resets_in=resets_in)
    assert bench.limits == [("quota", True, 900)]
    assert bench.wait(899).starts() == ""
    assert bench.wait(1).starts() == "d"


def test_a_late_success_closes_nothing():
    bench = tripped()
    bench.end("b")
    assert bench.limits == [("quota", True, 600)]
    assert bench.starts() == ""


def test_a_refusal_from_before_the_closing_only_requeues_its_unit():
    bench = tripped()
    assert bench.wait(600).starts() == "c"
    bench.scheduler.answered("c", bench.now)
    bench.end("b", "quota", resets_in=0)
    assert bench.limits == [("quota", False, 600)]
    assert bench.units["b"].state == "queued"


def test_an_old_agent_that_meets_the_next_limit_trips_again():
    bench = tripped()
    bench.wait(600).starts()
    bench.scheduler.answered("c", bench.now)
    bench.end("b", "quota", resets_in=9000)
    assert bench.limits == [("quota", False, 600), ("quota", True, 9600)]


def test_a_refused_probe_replaces_the_reset_and_spends_one_unit():
    bench = tripped(resets_in=1000)
    bench.scheduler.steering.probe(bench.now)
    assert bench.starts() == "c"
    bench.end("c", "quota", resets_in=200)
    assert bench.limits == [("quota", True, 200)]
    assert (len(bench.told(Tripped)), len(bench.told(ResetMoved))) == (1, 1)
    assert bench.wait(199).starts() == ""
    assert bench.wait(1).starts() == "d"


def test_with_no_reset_it_probes_after_a_minute_doubling_up_to_probe_every():
    bench = tripped(resets_in=None, probe_every=200)
    for seconds in 60, 120, 200, 200:
        assert bench.wait(seconds - 1).starts() == ""
        bench.end(bench.wait(1).starts(), "quota")


def test_a_probe_that_fails_by_itself_is_followed_by_another_under_backoff():
    bench = tripped()
    bench.end(bench.wait(600).starts(), "failed")
    assert bench.starts() == ""
    assert bench.wait(2).starts() == "d"
    assert bench.limits == [("quota", True, 600)]


def test_a_commands_silence_admits_one_more_probe_and_only_success_closes():
    bench = tripped(unstructured=True, concurrency=2)
    bench.end("b")
    assert bench.wait(600).starts() == "c"
    assert bench.wait(5).starts() == ""
    assert bench.wait(6).starts() == "d"
    assert bench.limits[0][1]
    bench.end("c")
    assert not bench.limits[0][1]


def test_a_reset_that_passes_during_sleep_is_probed_on_waking_and_the_ramp_is_staggered():
    bench = Bench(stagger=1, jitter=0, concurrency=5)
    bench.end(bench.starts(), "quota", resets_in=4 * 3600)
    bench.now = bench.now._replace(mono=1, wall=bench.now.wall + 8 * 3600)
    assert bench.starts() == "b"
    bench.scheduler.answered("b", bench.now)
    assert bench.starts() == ""
    assert len(bench.wait(1).starts()) == 1


def test_manual_stays_stopped_until_told():
    bench = tripped(on_limit="manual")
    bench.end("b")
    assert bench.wait(3600).starts() == ""
    assert not bench.over
    assert "waiting to be resumed" in bench.why
    bench.scheduler.steering.probe(bench.now)
    assert bench.starts() == "c"


@pytest.mark.parametrize("interactive", [False, True])
def test_auth_waits_for_a_person_only_if_there_is_one(interactive):
    bench = tripped("auth", interactive=interactive)
    bench.end("b")
    assert bench.wait(7200).over is not interactive
    assert bench.limits[0][:2] == ("auth", True)


def test_a_probe_that_is_refused_for_another_reason_opens_a_new_limit():
    bench = tripped("auth", resets_in=None)
    bench.scheduler.steering.probe(bench.now)
    bench.end(bench.starts(), "quota", resets_in=50)
    assert bench.limits == [("auth", False, None), ("quota", True, 50)]


def mixed():
    bench = Bench("", concurrency=1)
    for id, pool, family in ["o", "claude", "opus"], ["p", "claude", "opus"], ["s", "claude", "sonnet"]:
        bench.add(id, pool=pool, family=family)
    bench.add("x", pool="codex")
    assert bench.starts() == "o"
    return bench


@pytest.mark.parametrize(
    ("scope", "states"),
    [("opus", "skipped skipped queued queued"), ("account", "skipped skipped skipped queued")],
)
def test_a_limit_holds_only_its_pool_and_its_scope(scope, states):
    bench = mixed()
    bench.end("o", "quota", resets_in=600, scope=scope)
    assert bench.states() == states
    assert bench.starts() == ("s" if scope == "opus" else "x")


@pytest.mark.parametrize(("own", "state"), [(True, "skipped"), (False, "queued")])
def test_a_limit_on_one_model_holds_the_default_model_only_if_that_was_refused(own, state):
    bench = Bench()
    bench.starts()
    bench.scheduler.met_limit("a", Verdict(Outcome.QUOTA, scope="opus"), bench.now, own)
    assert bench.units["c"].state == state


def report(bench, id, used, resets_in=5000, overage=False):
    window = Window("five_hour", used, bench.now.wall + resets_in)
    bench.scheduler.answered(id, bench.now)
    bench.scheduler.metered(id, Usage((window,), overage), bench.now)


def test_the_reserve_is_probed_only_at_the_reset_and_closes_only_on_usage_within_bounds():
    bench = Bench(reserve=0.15, probe_every=60)
    bench.starts()
    report(bench, "a", 0.84)
    assert not bench.limits
    report(bench, "a", 0.85)
    bench.end("a")
    bench.end("b")
    assert bench.wait(4999).starts() == ""
    assert bench.wait(1).starts() == "c"
    report(bench, "c", 0.9, resets_in=100)
    assert bench.limits == [("reserve", True, 5100)]
    assert bench.wait(100).starts() == "d"
    report(bench, "d", 0.01)
    assert bench.limits == [("reserve", False, 5100)]


@pytest.mark.parametrize("allowed", [False, True])
def test_overage_stops_the_run_unless_it_is_allowed(allowed):
    bench = Bench(allow_overage=allowed)
    bench.starts()
    report(bench, "a", 1.0, overage=True)
    bench.end("a")
    assert bench.starts() == ("c" if allowed else "")


def streak(names="abcdef"):
    bench = Bench(names, concurrency=1, failure_streak=3)
    for number in range(3):
        bench.end(bench.starts(), "failed", f"unknown flag (req_{number})")
    return bench


def test_a_streak_skips_its_units_and_stops_like_auth():
    bench = streak()
    assert bench.states() == " ".join(["skipped"] * 6)
    assert bench.limits == [("streak", True, None)]
    assert bench.over


def test_a_streaks_units_go_last_and_fail_for_good_the_second_time():
    bench = streak("abcde")
    bench.scheduler.steering.probe(bench.now)
    order = ""
    while id := bench.starts():
        order += id
        bench.end(id, "failed" if id in "abc" else "done", "unknown flag")
    assert order == "deabc"
    assert bench.states() == "failed failed failed done done"


@pytest.mark.parametrize(
    ("evidence", "seconds", "names"),
    [("", 0, "abcd"), ("{id} is bad", 0, "abcd"), ("same", 60, "abcd"), ("same", 0, "abc")],
    ids=["silent", "different", "slow", "nothing waits"],
)
def test_other_failures_are_no_streak(evidence, seconds, names):
    bench = Bench(names, concurrency=1, failure_streak=3)
    for _ in range(3):
        id = bench.starts()
        bench.wait(seconds).end(id, "failed", evidence.format(id=id))
    assert not bench.limits


def test_probes_that_all_fail_in_the_same_words_are_a_streak():
    bench = Bench(concurrency=1, failure_streak=3)
    bench.end(bench.starts(), "quota", resets_in=60)
    for _ in range(3):
        bench.end(bench.wait(60).starts(), "failed", "new words")
    assert set(bench.states().split()) == {"skipped"}
    assert [(kind, active) for kind, active, _ in bench.limits] == [("quota", False), ("streak", True)]


def test_a_quiet_probe_admits_another_that_first_needs_the_guard():
    bench = Bench(unstructured=True, guarded=True)

    def start():
        bench.end_locally(id := bench.starts()[0], "prepared")
        return id if id in bench.starts() else None

    bench.scheduler.steering.tune(1, None)
    bench.end(start(), "quota", resets_in=60)
    bench.scheduler.steering.tune(2, None)
    bench.wait(60)
    first = start()
    bench.wait(11)
    assert start() not in (None, first)


def test_a_stated_wait_beyond_max_wait_is_not_waited_for():
    bench = Bench("a", max_wait=60)
    bench.end(bench.starts(), "overloaded", resets_in=100)
    assert bench.over
