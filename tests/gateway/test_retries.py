"""What is sent again, what is not, and what the overseer hears of it."""

import gzip
import socket
import threading
import time
import zlib
from email.utils import formatdate

import httpx
import pytest

from fansup.core.outcomes import ACCOUNT, Outcome, Window
from fansup.core.policy import Backoff
from fansup.gateway.relay import NETWORK_RETRIES
from fansup.simulator.replies import (
    Answer,
    Overloaded,
    OverloadedInStream,
    Raw,
    ServerError,
    Throttled,
    Unauthorised,
    Usage,
    UsageLimit,
)
from tests.gateway.rig import BLOCK, JSON, KEY, OVERLOAD, START, STOP, error, event, stream
from tests.project import eventually

IMPATIENT = {"x-stainless-timeout": "0.6"}
GZIP = ("content-encoding", "gzip")


def broken(*chunks):
    yield from chunks
    raise ConnectionResetError


def bytewise(data):
    return [data[i : i + 1] for i in range(len(data))]


@pytest.mark.parametrize(
    ("failure", "outcome"),
    [
        (Overloaded(), Outcome.OVERLOADED),
        (ServerError(), Outcome.TRANSIENT),
        (Throttled(0), Outcome.RATE_LIMITED),
        (OverloadedInStream(), Outcome.OVERLOADED),
        (Raw(503, [b"<h1>Please log in again</h1>"]), Outcome.TRANSIENT),
        (Raw(529, [b"unreadable"], [("content-encoding", "br")]), Outcome.OVERLOADED),
        (stream(bytewise((START + event("ping") + OVERLOAD).replace(b"\n", b"\r\n"))), Outcome.OVERLOADED),
        (stream(bytewise(gzip.compress(START + OVERLOAD)), GZIP), Outcome.OVERLOADED),
        (stream([zlib.compress(START + OVERLOAD)], ("content-encoding", "deflate")), Outcome.OVERLOADED),
    ],
)
def test_a_failure_before_any_content_is_retried_unseen(rig, failure, outcome):
    rig.start(failure, failure, Answer("Fine."))

    response = rig.ask()

    assert response.status_code == 200
    assert "Fine." in response.text
    assert response.text.count("event: message_start") == 1
    assert [verdict.outcome for verdict in rig.notes.retries] == [outcome, outcome]
    assert rig.notes.answers == ["a"]
    first, _, last = rig.provider.requests
    assert (last.body, last.headers) == (first.body, first.headers)


def test_a_stream_that_breaks_before_content_is_retried(rig):
    rig.start(stream(broken(START)), stream([START, BLOCK, STOP]))

    assert rig.ask().content == START + BLOCK + STOP


def test_an_answer_that_does_not_stream_is_retried_and_counts_as_content(rig):
    rig.start(Overloaded(), Answer("Fine."))

    assert rig.ask(stream=False).json()["content"][0]["text"] == "Fine."
    assert rig.notes.answers == ["a"]


def test_the_backoff_grows(rig):
    rig.start(*[Overloaded()] * 4, Answer(), backoff=Backoff(0.03, 10))

    rig.ask()

    *_, fourth, fifth = rig.provider.requests
    assert fifth.time - fourth.time >= 0.03 * 2**3 / 2


@pytest.mark.parametrize("failure", [Throttled(0.4), error(529, "Overloaded", ("retry-after-ms", "400"))])
def test_a_stated_wait_is_honoured_and_reported(rig, failure):
    rig.start(failure, Answer())

    assert rig.ask().status_code == 200
    first, second = rig.provider.requests
    assert first.time + 0.4 <= rig.notes.retries[0].resets_at <= second.time


def test_a_wait_that_is_longer_than_the_clients_patience_is_left_to_the_client(rig):
    later = formatdate(time.time() + 100, usegmt=True)
    rig.start(error(429, "Slow down.", ("retry-after", later)), Answer())

    response = rig.ask({"x-stainless-timeout": "30"})

    assert (response.status_code, response.headers["retry-after"]) == (429, later)
    assert not rig.notes.refusals


@pytest.mark.parametrize(
    "failure",
    [error(529, "Overloaded", ("request-id", "req_1")), stream([START, OVERLOAD], ("request-id", "req_1"))],
)
def test_the_client_gets_the_providers_own_error_when_its_patience_ends(rig, failure):
    rig.start(failure, backoff=Backoff(60, 60))

    response = rig.ask(IMPATIENT)

    assert (response.status_code, response.content) == (failure.status, b"".join(failure.chunks))
    assert response.headers["request-id"] == "req_1"


def test_a_stream_with_no_content_yet_is_passed_on_before_the_client_gives_up(rig):
    go = threading.Event()

    def slow():
        yield START
        go.wait(60)
        yield BLOCK + STOP

    rig.start(stream(slow()))

    with rig.listen(IMPATIENT) as response:
        go.set()
        assert response.read() == START + BLOCK + STOP
    eventually(lambda: rig.notes.answers == ["a"])


def test_an_overload_after_content_is_not_replayed(rig):
    rig.start(OverloadedInStream("Half"), Answer())

    text = rig.ask().text

    assert text.index("Half") < text.index("overloaded_error")
    assert len(rig.provider.requests) == 1


def test_a_stream_that_breaks_after_content_breaks_for_the_client_too(rig):
    rig.start(stream(broken(START, BLOCK)), Answer())

    with pytest.raises(httpx.RemoteProtocolError):
        rig.ask()
    assert len(rig.provider.requests) == 1


@pytest.mark.parametrize(
    "failure",
    [
        error(400, "prompt is too long: 300000 tokens"),
        error(400, "tools.0.name: rate limit exceeded is not a valid name"),
        error(404, "model: invalid api key"),
        error(500, "Internal server error", ("x-should-retry", "false")),
        stream([START, event("error", error={"type": "invalid_request_error", "message": "No."})]),
    ],
)
def test_an_error_that_waiting_cannot_mend_passes_at_once_and_trips_nothing(rig, failure):
    rig.start(failure, Answer())

    response = rig.ask()

    assert (response.status_code, response.content) == (failure.status, b"".join(failure.chunks))
    assert rig.notes.retries == rig.notes.refusals == rig.notes.answers == []


@pytest.mark.parametrize(("window", "scope"), [("five_hour", ACCOUNT), ("seven_day_opus", "opus")])
@pytest.mark.parametrize("seconds", [5, 7200])
def test_a_plans_limit_passes_and_is_reported_with_its_reset_and_scope(rig, window, scope, seconds):
    resets_at = int(time.time()) + seconds
    rig.start(UsageLimit(resets_at, window), Answer())
    del rig.client.headers["x-api-key"]

    response = rig.ask({"authorization": "Bearer made-up-token"})

    assert response.status_code == 429
    assert response.headers["anthropic-ratelimit-unified-representative-claim"] == window
    [verdict] = rig.notes.refusals
    assert (verdict.outcome, verdict.resets_at, verdict.scope) == (Outcome.QUOTA, resets_at, scope)


@pytest.mark.parametrize(
    ("refusal", "outcome", "has_reset"),
    [
        (UsageLimit(time.time() + 86400), Outcome.QUOTA, True),
        (Throttled(3600), Outcome.QUOTA, True),
        (error(429, "No.", details={"error_code": "enforced_spend_limit_reached"}), Outcome.QUOTA, False),
        (Unauthorised(), Outcome.AUTH, False),
        (error(400, "Your credit balance is too low to access the API."), Outcome.AUTH, False),
        (
            Raw(400, [gzip.compress(error(400, "Credit balance is too low").chunks[0])], [JSON, GZIP]),
            Outcome.AUTH,
            False,
        ),
    ],
)
def test_a_refusal_is_never_retried(rig, refusal, outcome, has_reset):
    rig.start(refusal, Answer())

    assert rig.ask().json()["type"] == "error"
    [verdict] = rig.notes.refusals
    assert (verdict.outcome, bool(verdict.resets_at)) == (outcome, has_reset)
    assert len(rig.provider.requests) == 1


def test_a_key_that_the_provider_quotes_is_not_reported(rig):
    rig.start(error(401, f"Incorrect API key provided: {KEY}"))

    assert KEY in rig.ask().text
    assert rig.notes.refusals[0].evidence == "Incorrect API key provided: [hidden]"


@pytest.mark.parametrize("overage", [False, True])
def test_a_plans_usage_is_reported(rig, overage):
    resets_at = int(time.time()) + 3600
    rig.start(Answer(usage=Usage(0.85, resets_at, "seven_day", overage)))

    rig.ask()

    [usage] = rig.notes.usages
    assert (usage.windows, usage.overage) == ((Window("seven_day", 0.85, resets_at),), overage)
    assert not rig.notes.refusals


def test_an_upstream_that_cannot_be_reached_is_tried_a_few_times_and_then_named(rig):
    rig.start(Answer())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        rig.notes.upstreams["a"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"

        response = rig.ask()

    assert response.status_code == 502
    assert "Connection refused" in response.json()["error"]["message"]
    assert [verdict.outcome for verdict in rig.notes.retries] == [Outcome.TRANSIENT] * NETWORK_RETRIES
