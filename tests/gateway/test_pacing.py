"""When requests go upstream. An hour stands for "never" here, so that no test depends on speed."""

import math
import time

import pytest

from fansup.core.policy import Backoff
from fansup.simulator.replies import Answer, Overloaded
from tests.gateway.rig import QUESTION, subagent
from tests.project import eventually

HOUR = 3600
SECOND_TURN = [{"role": role, "content": "Words."} for role in ("user", "assistant", "user")]


def test_first_requests_go_a_stagger_apart(rig):
    rig.start(Answer())
    rig.notes.stagger = 0.15
    began = time.time()

    asked = [rig.ask_later(subagent(number)) for number in range(5)]

    assert [one.result().status_code for one in asked] == [200] * 5
    times = sorted(request.time for request in rig.provider.requests)
    assert all(at >= began + place * 0.15 for place, at in enumerate(times))


def test_later_requests_pass_those_that_wait_for_the_stagger(rig):
    rig.start(Answer())
    rig.notes.stagger = HOUR
    rig.ask(subagent(1))
    second = rig.ask_later(subagent(2))
    eventually(lambda: rig.notes.now_waiting["a"] == 1)

    assert rig.ask(subagent(1)).status_code == 200
    assert (second.done(), rig.notes.waits) == (False, 1)

    rig.notes.stagger = 0
    assert second.result().status_code == 200
    assert rig.notes.now_waiting["a"] == 0


def test_a_client_that_names_no_conversation_is_staggered_until_it_has_had_an_answer(rig):
    rig.start(Answer())
    rig.notes.stagger = HOUR
    rig.ask()

    assert rig.ask(messages=SECOND_TURN).status_code == 200
    assert rig.ask({"x-stainless-timeout": "0.1"}).status_code == 503


def test_a_retry_does_not_wait_for_the_stagger(rig):
    rig.start(Overloaded(), Answer())
    rig.notes.stagger = HOUR

    assert rig.ask(subagent(1)).status_code == 200


def test_a_request_in_backoff_delays_no_other(rig):
    rig.start(Overloaded(), Answer(), backoff=Backoff(HOUR, HOUR))
    backing_off = rig.ask_later(subagent(1))
    eventually(lambda: rig.notes.now_waiting["a"] == 1)

    assert rig.ask(subagent(2)).status_code == 200
    assert not backing_off.done()


@pytest.mark.parametrize("messages", [QUESTION["messages"], SECOND_TURN])
def test_a_held_tag_sends_nothing_and_blocks_no_other(rig, messages):
    rig.start(Answer())
    rig.notes.limits["a"] = math.inf
    held = rig.ask_later(messages=messages)
    eventually(lambda: rig.notes.now_waiting["a"] == 1)

    assert rig.ask(tag="b").status_code == 200
    assert len(rig.provider.requests) == 1

    rig.notes.limits.clear()
    assert held.result().status_code == 200


def test_a_hold_catches_a_request_that_is_in_line_for_the_stagger(rig):
    rig.start(Answer())
    rig.notes.stagger = HOUR
    rig.ask(tag="b")
    held = rig.ask_later()
    eventually(lambda: rig.notes.now_waiting["a"] == 1)
    behind = rig.ask_later(tag="b")
    eventually(lambda: rig.notes.now_waiting["b"] == 1)

    rig.notes.limits["a"] = math.inf
    rig.notes.stagger = 0

    assert behind.result().status_code == 200
    assert not held.done()


def test_a_hold_that_outlasts_the_client_asks_it_to_come_again(rig):
    rig.start(Answer())
    rig.notes.limits["a"] = math.inf

    response = rig.ask({"x-stainless-timeout": "0.1"})

    assert (response.status_code, response.headers["x-should-retry"]) == (503, "true")
    assert (rig.provider.requests, rig.notes.now_waiting["a"]) == ([], 0)


def test_a_retry_that_is_held_for_too_long_ends_in_the_providers_error(rig):
    def script(request):
        rig.notes.limits["a"] = math.inf
        return Overloaded()

    rig.start(script=script)

    response = rig.ask({"x-stainless-timeout": "0.3"})

    assert response.json()["error"] == {"type": "overloaded_error", "message": "Overloaded"}
    assert len(rig.provider.requests) == 1


def test_a_client_that_hangs_up_while_it_waits_is_never_sent(rig):
    rig.start(Answer())
    rig.notes.limits["a"] = math.inf

    with rig.dial():
        eventually(lambda: rig.notes.now_waiting["a"] == 1)

    eventually(lambda: rig.notes.now_waiting["a"] == 0)
    assert not rig.provider.requests
