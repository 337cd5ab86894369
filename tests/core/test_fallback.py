"""Which choice each start goes to."""

import pytest

from fansup.core.choices import Choice, Trigger
from fansup.core.events import FellBack
from fansup.core.model import Progress, Unit
from fansup.core.outcomes import LocalOutcome, LocalVerdict
from fansup.core.phases import PhaseState
from fansup.core.records import Checkout, Conversation, Feedback, FeedbackKind
from fansup.core.scheduler import HealthCheck, Idle, Prepare, Start
from tests.core.bench import Bench

USUAL, HOUR = (Trigger.LIMIT, Trigger.OUTAGE), 3600
OPUS = Choice("claude", "opus", "claude", "opus")
SONNET = Choice("claude", "sonnet", "claude", "sonnet", USUAL)
CODEX = Choice("codex", None, "codex", "", USUAL)


def on(choice, *triggers):
    return Choice(choice.agent, choice.model, choice.pool, choice.family, tuple(map(Trigger, triggers)))


class Chained(Bench):
    def __init__(self, *choices, names="abcdefgh", check_retries=0, **settings):
        phase = PhaseState(
            "work", has_health_check=True, hands_over=True, retries={FeedbackKind.CHECK: check_retries}
        )
        super().__init__("", [phase], **{"concurrency": 1, **settings})
        for name in names:
            self.add(name, choices=choices)

    def starts(self):
        """Each start, as its unit and the number of its choice. A probe has a ? after it."""
        started = []
        while not isinstance(decision := self.scheduler.decide(self.now), Idle):
            if isinstance(decision, Prepare):
                self.end_locally(decision.unit.id, "prepared")
            elif isinstance(decision, HealthCheck):
                started, self.control = [*started, "#"], decision
            elif isinstance(decision, Start):
                unit = decision.unit
                self.scheduler.records.launched(unit, unit.choices[unit.routing.choice].agent, None)
                started.append(f"{unit.id}{unit.routing.choice}{'?' * decision.probe}")
        return " ".join(started)

    def works(self, id, conversation="c"):
        self.scheduler.progressed(self.units[id], Progress(worked=True, conversation=conversation))
        self.scheduler.answered(id, self.now)

    @property
    def moves(self):
        return [f"{event.to.model or event.to.agent} {event.why}" for event in self.told(FellBack)]


def at_a_limit(*choices, scope="account", resets_in=HOUR, **settings):
    bench = Chained(*choices, **settings)
    assert bench.starts() == "a0"
    bench.end("a", "quota", resets_in=resets_in, scope=scope)
    return bench


def test_a_limit_moves_the_next_start_at_once_costs_nothing_and_is_told_once():
    bench = at_a_limit(OPUS, CODEX)

    assert (bench.states().split().count("skipped"), bench.starts()) == (0, "a1")
    bench.end("a")
    assert bench.starts() == "b1"
    assert (bench.moves, bench.units["a"].retries.attempts) == (["codex limit"], 0)


@pytest.mark.parametrize(("scope", "expected"), [("opus", "a1"), ("account", "a2")])
def test_a_choice_that_shares_the_limit_is_passed_over(scope, expected):
    assert at_a_limit(OPUS, SONNET, CODEX, scope=scope).starts() == expected


@pytest.mark.parametrize("on_limit", ["wait", "exit"])
def test_work_returns_to_the_first_choice_once_a_probe_is_answered(on_limit):
    bench = at_a_limit(OPUS, CODEX, on_limit=on_limit, probe_every=9 * HOUR)
    bench.scheduler.steering.tune(3, None)
    assert bench.starts() == "a1 b1 c1"
    bench.end("a"), bench.end("b")

    assert bench.wait(HOUR).starts() == "d0? e1"
    bench.works("d")
    bench.end("c")

    assert (bench.starts(), bench.moves) == ("f0", ["codex limit", "opus reopened"])


def test_a_near_reset_is_waited_out_but_one_that_has_come_near_does_not_stop_the_fallback():
    near = at_a_limit(OPUS, CODEX, resets_in=200)
    assert (near.starts(), near.units["b"].state, near.wait(200).starts()) == ("", "skipped", "b0?")
    far = at_a_limit(OPUS, CODEX, resets_in=400)
    assert far.wait(300).starts() == "a1"


def test_a_run_that_will_not_wait_falls_back_even_for_a_near_reset():
    assert at_a_limit(OPUS, CODEX, resets_in=200, on_limit="exit").starts() == "a1"


@pytest.mark.parametrize(("on_limit", "over"), [("wait", False), ("exit", True)])
def test_with_every_choice_out_the_units_wait_for_the_earliest_reset(on_limit, over):
    bench = at_a_limit(OPUS, CODEX, resets_in=5 * HOUR, on_limit=on_limit, probe_every=9 * HOUR)
    assert not bench.scheduler.is_over(bench.now)
    bench.starts()
    bench.end("a", "quota", resets_in=2 * HOUR)

    overview = bench.scheduler.overview(bench.now)
    assert {unit.limit for unit in bench.units.values()} == {"L2"}
    assert [overview.is_outranked(active) for active in overview.active_limits] == [True, False]
    assert (overview.why.startswith("every choice is out"), bench.over) == (True, over)
    assert over or bench.wait(2 * HOUR).starts() == "b1?"


def test_an_outage_is_waited_out_at_first_and_then_left_with_its_backoffs():
    bench = Chained(OPUS, CODEX, concurrency=3)
    for id in bench.starts().split():
        bench.end(id[0], "transient")
    assert (bench.starts(), bench.moves) == ("", [])

    started = bench.wait(300).starts().split()

    assert (started[0][1:], {one[1:] for one in started[1:]}, bench.moves) == ("0?", {"1"}, ["codex outage"])
    bench.end(started[0][0], "transient")
    assert bench.starts()[1:] == "1"
    assert not any(unit.retries.attempts for unit in bench.units.values())


@pytest.mark.parametrize("trigger", ["outage", "failure"])
def test_a_choice_is_taken_only_for_what_it_names(trigger):
    assert at_a_limit(OPUS, on(CODEX, trigger)).starts() == ""


def test_a_unit_stays_with_the_agent_that_it_has_begun_with_while_that_is_open():
    bench = at_a_limit(OPUS, CODEX, probe_every=9 * HOUR, concurrency=1)
    bench.starts(), bench.works("a")
    bench.scheduler.steering.tune(2, None)
    assert bench.wait(HOUR).starts() == "b0?"
    bench.works("b")

    bench.end("a", "overloaded")
    bench.scheduler.steering.pause(True), bench.wait(10).starts(), bench.scheduler.steering.pause(False)

    assert bench.starts() == "a1"


def test_an_agent_that_is_refused_at_once_leaves_the_first_ones_conversation_in_place():
    bench = Chained(OPUS, CODEX)
    bench.starts(), bench.works("a", "claude's")
    bench.end("a", "quota", resets_in=HOUR)
    assert bench.starts() == "a1"

    bench.scheduler.progressed(bench.units["a"], Progress(conversation="codex's"))

    assert (bench.units["a"].conversation.id, bench.units["a"].routing.begun_on.agent) == (
        "claude's",
        "claude",
    )


def test_a_failure_moves_a_unit_on_after_its_check_retries_never_back_and_fails_it_at_the_end():
    bench = Chained(SONNET, on(OPUS, "failure"), names="ab", check_retries=1)
    order, feedback = [], Feedback(FeedbackKind.CHECK, "1 test failed")
    for _ in range(4):
        order.append(bench.starts())
        bench.works("a")
        bench.scheduler.ended("a", LocalVerdict(LocalOutcome.REJECTED, "no", feedback), bench.now)
        assert bench.units["a"].state == "failed" or bench.units["a"].conversation.feedback == feedback

    assert (order, bench.units["a"].state, bench.starts()) == (["a0", "a0", "a1", "a1"], "failed", "b0")
    bench.end("b", "failed")
    assert (bench.starts(), bench.moves) == ("b1", ["opus failure"])
    bench.end("b")
    bench.scheduler.steering.requeue(bench.units["a"])
    assert bench.starts() == "a0"


def test_a_unit_that_has_moved_on_waits_for_its_limit_and_does_not_go_back():
    bench = Chained(SONNET, on(OPUS, "failure"), names="a")
    bench.starts(), bench.end("a", "failed"), bench.starts()
    bench.end("a", "quota", resets_in=HOUR, scope="opus")

    assert (bench.starts(), bench.units["a"].limit) == ("", "L1")


def test_a_failure_that_no_agent_could_mend_is_not_escalated():
    bench = Chained(SONNET, on(OPUS, "failure"), names="a")
    bench.starts()
    bench.end_locally("a", "broken")

    assert bench.states() == "failed"


def test_the_last_unit_of_a_run_falls_back_in_an_outage_too():
    bench = Chained(OPUS, CODEX, names="a")
    while bench.starts() != "a1":
        assert bench.now.mono < 900
        if bench.scheduler.has_slot("a"):
            bench.end("a", "overloaded")
        bench.wait(5)

    assert bench.moves == ["codex outage"]


def test_a_unit_that_keeps_being_refused_makes_way_so_that_the_run_reaches_its_fallback():
    bench, started = Chained(OPUS, CODEX, fallback_after=0), []
    for _ in range(4):
        started.append(bench.wait(600).starts())
        bench.end(started[-1][0], "overloaded")

    assert started == ["a0", "a0", "b0", "c0"]
    assert (bench.starts()[1:], bench.moves) == ("1", ["codex outage"])


def test_each_move_is_told_with_the_trouble_of_the_choice_that_is_left():
    bench = at_a_limit(OPUS, CODEX, Choice("gemini", None, "gemini", "", USUAL), fallback_after=0)
    while (started := bench.starts())[1:] != "2":
        bench.end(started[0], "overloaded")

    assert bench.moves == ["codex limit", "gemini outage"]


def test_a_first_choice_that_fails_alike_before_any_work_stops_the_run_and_is_not_escalated():
    bench = Chained(SONNET, on(CODEX, "failure"), failure_streak=3)
    while started := bench.starts():
        bench.end(started[0], "done" if started[1] == "1" else "failed", "unknown option --frob")

    assert (bench.states().split().count("done"), bench.limits) == (2, [("streak", True, None)])


def test_a_streak_stops_the_escalation_even_when_every_unit_has_started():
    bench = Chained(SONNET, on(CODEX, "failure"), names="abcd", failure_streak=3, concurrency=4)
    bench.starts()
    for id in "abcd":
        bench.end(id, "failed")
    assert (bench.starts(), bench.states()) == ("a1 b1", "running running skipped skipped")


def test_a_stronger_choice_is_told_of_the_conflict_that_the_weaker_one_failed_to_mend():
    bench, feedback = (
        Chained(SONNET, on(OPUS, "failure"), names="a"),
        Feedback(FeedbackKind.LANDING, "conflict"),
    )
    unit = bench.units["a"]
    bench.starts()
    bench.scheduler.records.put(unit, Conversation(feedback=feedback))
    bench.scheduler.records.put(unit, Checkout(sent_back=True))
    bench.end("a", "failed")
    assert (bench.starts(), unit.conversation.feedback, unit.checkout.sent_back) == ("a1", feedback, True)


def test_a_reload_leaves_a_unit_on_the_second_of_two_choices_with_one_name():
    bench = Chained(SONNET, on(OPUS, "failure"), on(OPUS, "failure"), names="a")
    for _ in range(2):
        bench.starts(), bench.end("a", "failed")
    unit = bench.units["a"]
    bench.scheduler.steering.revise(unit, Unit("a", "work", position=5, choices=unit.choices))
    assert (bench.starts(), unit.position) == ("a2", 5)
