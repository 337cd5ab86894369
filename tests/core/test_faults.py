"""Whose fault a failure is: the unit's, the provider's, or the plan's."""

import re
import tomllib
from dataclasses import replace

import pytest

from fansup.core.choices import Choice
from fansup.core.error_text import suggest_rule
from fansup.core.events import HealthCheckEnded, HealthCheckStarted, OutageBegan, OutageEnded
from fansup.core.outcomes import Basis
from fansup.core.records import Doubt
from fansup.core.states import State
from tests.core.bench import Bench
from tests.core.simulation import Agents, Blackout, Simulation, claude

MODEL_CALL, NO_RESULT = Basis.UNKNOWN_ERROR, Basis.NOTHING
COMMANDS = Agents(unstructured=True, has_health_check=True)
KINDS = {"conversations": claude(), "one request": Agents(has_health_check=True), "commands": COMMANDS}


def working(names="abcdef", **settings):
    """A pool with a control, in which `z` is done."""
    bench = Bench("", control=True, **settings)
    bench.add("z", state=State.DONE, attempts=1)
    for name in names:
        bench.add(name)
    return bench


def fail(bench, id, basis=NO_RESULT, words="flux inverted"):
    bench.wait(1).end(id, "failed", words, basis=basis)


def findings(bench):
    return [(event.finding, "".join(event.units)) for event in bench.told(HealthCheckEnded)]


def test_one_control_answers_for_all_in_doubt_and_its_success_lets_the_failures_stand():
    bench = working("abc", concurrency=3)
    bench.starts()
    fail(bench, "a"), fail(bench, "b")
    assert bench.starts() == "#"
    assert bench.why == "checking whether command or the units are at fault"
    fail(bench, "c")
    assert (bench.starts(), bench.over) == ("", False)
    bench.end_control("done")
    assert bench.states() == "done failed failed queued"
    assert bench.starts() == "#"
    bench.end_control("done")
    assert findings(bench) == [("working", "ab"), ("working", "c")]
    assert bench.over


def test_a_failed_model_call_is_tried_again_twice():
    bench = working("a")
    for _ in range(3):
        assert bench.starts() == "a"
        fail(bench, "a", MODEL_CALL)
        assert bench.starts() == "#"
        bench.end_control("done")
    assert (bench.units["a"].state, bench.units["a"].error) == ("failed", "flux inverted")


def test_a_conversation_that_gets_on_between_unknown_errors_is_bounded_by_its_attempts_alone():
    bench = working("a", attempts=6)
    while bench.starts() == "a":
        for _ in range(3):
            bench.scheduler.answered("a", bench.now)
        fail(bench, "a", MODEL_CALL)
        bench.starts(), bench.end_control("done")
    assert (bench.units["a"].state, bench.units["a"].attempts) == ("failed", 6)


@pytest.mark.parametrize("basis", [Basis.REPORT, Basis.RULE])
def test_a_known_cause_is_never_in_doubt(basis):
    bench = working("a")
    fail(bench, bench.starts(), basis)
    assert (bench.units["a"].state, bench.starts()) == ("failed", "")


def test_a_command_without_a_probe_is_not_run_again_and_its_streak_names_the_key():
    bench = Bench(concurrency=1, failure_streak=3)
    fail(bench, bench.starts(), words="lost 0DAE:25E807:1F2A30")
    assert bench.units["a"].state == "failed"
    for number in 1, 2:
        fail(bench, bench.starts(), words=f"lost 0DAE:25E807:1F2A3{number}")
    assert "`probe`" in bench.scheduler.trips[0].advice


def in_an_outage(names="abcdef", **settings):
    bench = working(names, concurrency=3, **settings)
    assert bench.starts() == "abc"
    fail(bench, "a")
    assert bench.starts() == "#"
    bench.wait(1).end_control("failed")
    return bench


def test_a_failure_that_overlapped_an_outage_is_refunded_even_if_it_ends_after_it():
    bench = in_an_outage()
    fail(bench, "b")
    assert bench.wait(2).starts() == "#"
    bench.end_control("done")
    fail(bench, "c")
    assert bench.starts() == "abc"
    assert not any(unit.retries.attempts or unit.failure.doubt for unit in bench.units.values())
    assert [event.explained for event in bench.told(OutageBegan)] == [False]


def test_an_answer_to_a_request_from_before_the_outage_does_not_end_it_but_the_next_one_does():
    bench = in_an_outage()
    bench.wait(0.1).scheduler.answered("b", bench.now)
    assert not bench.told(OutageEnded)
    bench.wait(0.1).scheduler.answered("b", bench.now)
    assert bench.told(OutageEnded)


def test_in_a_long_outage_every_fourth_probe_is_a_real_unit():
    bench, probes = in_an_outage(), ""
    for _ in range(8):
        probes += (probe := bench.wait(300).starts())
        bench.end_control("failed") if probe == "#" else fail(bench, probe)
    assert re.fullmatch("###[a-f]###[a-f]", probes)


def test_a_control_that_fails_while_units_succeed_proves_nothing():
    bench = working("abc", concurrency=3)
    bench.starts()
    fail(bench, "a")
    bench.starts()
    for _ in range(2):
        bench.wait(1).scheduler.answered("b", bench.now)
    bench.end_control("failed")
    assert (findings(bench), bench.units["a"].state) == ([("unknown", "a")], "failed")
    assert not bench.told(OutageBegan)


def drive(bench, control, bad=""):
    """Run to the end, with each launch taking a second. Returns the order of the launches."""
    order = ""
    while ((started := bench.starts()) or not bench.over) and bench.now.mono < 5000:
        bench.wait(1)
        order += started
        for id in started:
            if id == "#":
                bench.end_control(control)
            else:
                fail(bench, id) if id in bad else bench.end(id)
    return order


@pytest.mark.parametrize("control", ["failed", None, "auth"], ids=["broken", "refused", "another account"])
def test_a_control_that_never_works_neither_holds_the_run_nor_hides_a_true_failure(control):
    bench = working("abcdefg", concurrency=1)
    drive(bench, control, bad="bg")
    assert bench.states() == "done done failed done done done done failed"
    assert bench.now.mono < 100


def test_a_pool_that_has_never_worked_stops_as_a_streak_with_the_evidence():
    bench = Bench(control=True)
    assert len(drive(bench, "failed", bad="abcdef")) <= 5
    assert set(bench.states().split()) == {"skipped"}
    (limit,) = bench.scheduler.trips
    assert (limit.kind, limit.message) == ("streak", "flux inverted")
    assert not bench.told(OutageBegan)

    bench.scheduler.steering.probe(bench.now)
    assert len(drive(bench, "failed", bad="abcdef")) == 2
    bench.scheduler.steering.probe(bench.now)
    drive(bench, "done")
    assert set(bench.states().split()) == {"done"}


def test_a_pool_that_has_never_worked_and_is_overloaded_is_in_an_outage():
    bench = Bench(control=True, concurrency=1)
    fail(bench, bench.starts())
    bench.starts(), bench.end_control("overloaded")
    assert bench.told(OutageBegan)
    assert not bench.limits


@pytest.mark.parametrize(("first", "limits"), [("done", 0), ("failed", 1)])
def test_failures_that_a_control_confirms_are_a_streak_only_in_a_phase_with_no_success(first, limits):
    bench = Bench("abcdefgh", control=True, concurrency=1, failure_streak=3)
    drive(bench, "done", bad="bcdefgh" + "a" * (first == "failed"))
    assert len(bench.limits) == limits


def test_a_doubt_survives_a_restart_and_its_unit_is_not_run_again():
    bench = working("")
    bench.add("a", attempts=1, doubt=Doubt.NO_RESULT, error="flux")
    assert drive(bench, "done") == "#"
    assert bench.units["a"].state == "failed"


def test_a_control_waits_for_the_pause_the_stagger_and_the_guard():
    bench = working("a", stagger=5, jitter=0, guarded=True)
    bench.end_locally(bench.starts(), "prepared")
    fail(bench, bench.starts())
    assert bench.starts() == ""
    bench.scheduler.steering.pause(True)
    assert bench.wait(5).starts() == ""
    bench.scheduler.steering.pause(False)
    assert (bench.starts(), bench.control.prepare) == ("#", True)
    bench.scheduler.health_check_stopped(bench.control, cleared=True)
    assert (bench.starts(), bench.control.prepare) == ("#", False)


def test_many_failures_in_doubt_hold_new_starts_until_the_control_ends():
    bench = working([chr(0x100 + number) for number in range(40)])
    while ids := bench.starts().replace("#", ""):
        for id in ids:
            fail(bench, id)
    assert sum(unit.attempts for unit in bench.units.values()) <= 18


def refuse_login(bench, id):
    bench.wait(1).end(id, "auth", "No API key found in request", basis=Basis.TEXT)


def test_a_unit_that_trips_again_on_free_text_while_others_succeed_fails_alone():
    bench = Bench(concurrency=1)
    bench.end(bench.starts())
    while id := bench.starts():
        refuse_login(bench, id) if id == "b" else bench.wait(1).end(id)
    assert bench.states() == "done failed done done done done"
    assert bench.limits == [("auth", False, None)]


def test_a_login_that_is_truly_refused_costs_one_probe_and_fails_nothing():
    bench, refused = Bench(concurrency=1), ""
    bench.end(bench.starts())
    while id := bench.starts():
        refuse_login(bench, id)
        refused += id
    assert (refused, bench.over) == ("bc", True)
    assert "failed" not in bench.states()


def test_a_unit_that_is_first_to_meet_a_second_true_limit_is_not_failed():
    bench = Bench(concurrency=1)
    bench.end(bench.starts(), "quota", "limit reached", basis=Basis.TEXT)
    bench.end(bench.wait(60).starts())
    for expected in "ac":
        assert bench.starts() == expected
        bench.wait(1).end(expected, "quota", "limit reached", basis=Basis.TEXT)
    assert bench.states() == "skipped done skipped skipped skipped skipped"
    assert not bench.units["a"].failure.doubt


@pytest.mark.parametrize(("names", "control"), [("abcdefgh", False), ("defghabc", True)])
def test_units_that_keep_failing_while_the_provider_works_are_charged_and_end(names, control):
    bench = Bench(names, control=control, concurrency=3, attempts=5)
    while bench.now.mono < 1000:
        for id in bench.wait(1).starts():
            if id == "#":
                bench.end_control("done")
            else:
                bench.end(id, "transient" if id in "abc" else "done")
    assert {id: unit.state for id, unit in bench.units.items() if unit.state != "done"} == dict.fromkeys(
        "abc", "failed"
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "blackout",
    [Blackout(300, 620), Blackout(300, 700, delay=31), Blackout(300, 4000, delay=180), Blackout(1100, 1700)],
    ids=["quick", "slow", "for an hour", "the last units"],
)
def test_an_outage_in_unknown_words_ends_with_every_unit_done(kind, blackout):
    run = Simulation(60, agents=KINDS[kind], blackout=blackout).run()
    assert run.counts == {"done": 60}
    assert len(run.told(OutageBegan)) == len(run.told(OutageEnded)) == 1


@pytest.mark.parametrize("kind", ["one request", "commands"])
def test_forty_true_failures_at_the_end_are_settled_within_a_minute(kind):
    quick = replace(KINDS[kind], work=(0.1, 0.3))
    run = Simulation(60, agents=quick, failing=range(20, 60)).run()
    assert run.counts == {"done": 20, "failed": 40}
    assert run.time < 60
    assert len(run.told(HealthCheckStarted)) < 30


@pytest.mark.parametrize(
    ("error", "recurs_as", "other"),
    [
        (
            "API Error: 418 0DAE:25E807 edge can't [spin] up",
            "9F:11 edge can't\n  [spin] up",
            "API Error: 418",
        ),
        ("(flux) is inverted", "(flux) is inverted", "flux is inverted"),
    ],
)
def test_a_suggested_rule_is_toml_and_matches_the_message_whatever_its_ids(error, recurs_as, other):
    (rule,) = tomllib.loads(suggest_rule(error))["rule"]
    assert re.search(rule["match"], recurs_as)
    assert not re.search(rule["match"], other)


@pytest.mark.parametrize("error", ["", "it ended without a result"])
def test_no_rule_is_suggested_for_a_silent_failure(error):
    assert suggest_rule(error) is None


def meet_a_limit(bench, id):
    bench.wait(1).end(id, "quota", "limit reached", basis=Basis.TEXT)


@pytest.mark.parametrize("is_redone", [True, False])
def test_a_usage_limit_that_a_unit_has_met_before_never_fails_it(is_redone):
    bench = Bench("ba", concurrency=1)
    meet_a_limit(bench, bench.starts())
    bench.end(bench.wait(60).starts())
    if is_redone:
        bench.end(bench.starts())
        for id in "ab":
            bench.scheduler.steering.requeue(bench.units[id])
        bench.end(bench.starts())

    assert bench.starts() == "b"
    meet_a_limit(bench, "b")

    assert (bench.starts(), bench.states()) == ("", "skipped done")
    assert [active for _, active, _ in bench.limits] == [False, True]
    bench.end(bench.wait(60).starts())
    assert bench.states() == "done done"


def test_a_limit_from_before_a_redo_is_not_held_against_a_unit_that_others_outlast():
    bench = Bench("ba", concurrency=1)
    meet_a_limit(bench, bench.starts())
    for _ in "ab":
        bench.end(bench.wait(60).starts())
    bench.scheduler.steering.requeue(bench.units["b"])
    bench.add("c")

    meet_a_limit(bench, bench.starts())

    assert (bench.starts(), bench.states()) == ("", "skipped done skipped")


def test_where_a_control_cannot_tell_three_failures_in_a_row_are_an_outage():
    bench = working("abcdef", concurrency=1)
    while not bench.told(OutageBegan):
        bench.end_control("auth") if (id := bench.starts()) == "#" else fail(bench, id)
    assert sum(unit.attempts for unit in bench.units.values()) == 1 + 3

    drive(bench, "auth")
    assert set(bench.states().split()) == {"done"}


def test_where_a_control_cannot_tell_and_nothing_has_worked_three_failures_stop_the_pool():
    bench = Bench(control=True, concurrency=1)
    assert drive(bench, "auth", bad="abcdef") == "a#b#c#"
    assert set(bench.states().split()) == {"skipped"}


def test_units_that_fail_by_themselves_do_not_keep_an_outage_of_529s_going():
    bench = working("abc", concurrency=3)
    while not bench.told(OutageBegan):
        for id in bench.wait(600).starts():
            bench.end(id, "overloaded")

    drive(bench, "done", bad="abc")

    assert (bench.states(), len(bench.told(OutageEnded))) == ("done failed failed failed", 1)


@pytest.mark.parametrize("first", ["good", "typo"])
def test_a_mistyped_model_is_held_alone(first):
    bench, models = Bench("", control=True, concurrency=2), {}
    for number, id in enumerate("abcdefghijkl"):
        models[id] = ["good", "typo"][(number + (first == "typo")) % 2]
        bench.add(id, choices=(Choice("claude", models[id], "claude", ""),))

    order = drive(bench, "failed", bad=[id for id in models if models[id] == "typo"])

    assert {(models[id], unit.state) for id, unit in bench.units.items()} == {
        ("good", "done"),
        ("typo", "skipped"),
    }
    assert ([trip.scope for trip in bench.scheduler.trips], bench.told(OutageBegan)) == (["model typo"], [])
    assert sum(models.get(id) == "typo" for id in order) <= 3


def test_an_outage_that_meets_a_new_model_is_still_an_outage():
    bench = working("", concurrency=2)
    for id, model in zip("abcdef", ["new", None] * 3, strict=True):
        bench.add(id, choices=(Choice("command", model, "command", ""),))
    while not bench.told(OutageBegan):
        for id in bench.starts():
            bench.end_control("failed") if id == "#" else fail(bench, id)

    drive(bench, "done")
    assert (set(bench.states().split()), bench.limits) == ({"done"}, [])


@pytest.mark.parametrize(("control", "state"), [("overloaded", "done"), ("done", "failed")])
def test_the_last_unit_runs_out_of_attempts_only_if_a_control_is_served(control, state):
    bench, refusals = working("a", attempts=4), 5
    while bench.units["a"].state not in ("done", "failed"):
        if (id := bench.wait(600).starts()) == "#":
            bench.end_control(control)
        else:
            bench.end(id, "overloaded" if (refusals := refusals - 1) >= 0 else "done")
    assert bench.units["a"].state == state
    assert [event.explained for event in bench.told(OutageBegan)] == [True] * (state == "done")
