import time
from datetime import UTC

import pytest

from fansup.classify.classify import classify_error, classify_output
from tests.agents.endings import NOW

BANNER = "You've hit your session limit · resets 3pm (UTC)"


@pytest.mark.parametrize(
    ("status", "body", "retry_after", "outcome", "wait"),
    [
        (529, "", None, "overloaded", None),
        (502, "<html>", None, "transient", None),
        (401, "who are you?", None, "auth", None),
        (404, "no such thing", "5", "failed", None),
        (429, "", "120", "rate_limited", 120),
        (429, "", "121", "quota", 121),
        (429, "", "Mon, 14 Sep 2026 13:00:00 GMT", "quota", 3600),
        (429, "", "soon", "rate_limited", None),
        (429, '{"error":{"code":"insufficient_quota"}}', "20", "auth", None),
        (403, "You've reached your usage limit for this billing cycle.", None, "quota", None),
        (429, "Out of credits. They renew in 3 hours.", None, "quota", 3 * 3600),
        (429, "GenerateRequestsPerDayPerProjectPerModel. Please retry in 34s.", None, "quota", None),
        (503, "Overloaded", "600", "overloaded", 600),
        (403, "The bucket is dry. Come back in 3 hours.", None, "quota", 3 * 3600),
        (404, "That model was available until Oct 1.", None, "failed", None),
        (500, "Oops. Try again in 10 minutes.", None, "transient", 600),
        (None, "Provider returned error", None, "transient", None),
        (400, "Provider returned error", None, "failed", None),
        (400, "Bad schema. This may be transient.", None, "failed", None),
        (403, "", None, "auth", None),
        (403, "This client is not allowed.", None, "auth", None),
        (403, "The teapot is cold.", None, "failed", None),
        (None, "unexpected status 503: auth error: 503, auth error code: down", None, "transient", None),
        (499, "The operation was cancelled.", None, "transient", None),
        (None, "EACCES: permission denied, open '/srv/a'", None, "failed", None),
    ],
)
def test_a_providers_error_is_read_from_its_words_status_and_wait(status, body, retry_after, outcome, wait):
    verdict = classify_error(body, NOW, UTC, status=status, retry_after=retry_after)
    assert (verdict.outcome, verdict.resets_at) == (outcome, wait and NOW + wait)


def test_the_evidence_of_a_failure_is_the_error_and_not_what_follows_it():
    stderr = "warming up\n\x1b[31mError: no such table\x1b[0m\n    at run (db.js:3:9)\n\nNode.js v22.1.0\n"
    assert classify_output("", stderr, NOW).evidence == "Error: no such table"


@pytest.mark.parametrize(("agent", "outcome"), [(True, "auth"), (False, "failed")])
def test_only_an_agents_refusal_need_not_name_a_provider(agent, outcome):
    assert classify_output("", "Error: 401 Unauthorized", NOW, agent=agent).outcome == outcome


def test_an_agents_complaint_about_another_service_trips_nothing():
    assert classify_output("", "Error: MCP server: 401 Unauthorized", NOW, agent=True).outcome == "failed"


@pytest.mark.parametrize(("library", "outcome"), [("anthropic", "auth"), ("shopclient", "failed")])
def test_a_stack_trace_tells_whose_refusal_it_is(library, outcome):
    frame = f'  File "lib/site-packages/{library}/client.py", line 9, in send'
    stderr = f"Traceback (most recent call last):\n{frame}\nHTTPError: 401 Unauthorized\n"
    assert classify_output("", stderr, NOW).outcome == outcome


@pytest.mark.parametrize(
    "stderr",
    [
        "Error: OAuth provider error: invalid credentials",
        "review by claude failed: the quota module has no tests",
        "codex: error: network access is disabled in the sandbox",
        "Error: claude timed out after 600s",
        "aider: error: lint failed for rate_limit module",
    ],
)
def test_a_providers_name_and_one_telling_word_make_no_refusal(stderr):
    assert classify_output("", stderr, NOW).outcome == "failed"


def test_a_silent_failure_has_no_evidence():
    assert classify_output("\n", "", NOW).evidence == ""


def test_a_limit_after_a_huge_line_needs_no_line_break():
    assert classify_output("x" * 60_000 + "\n" + BANNER, "", NOW).outcome == "quota"


def test_the_tail_of_a_record_that_quotes_a_limit_is_no_limit():
    assert classify_output("x" * 60_000 + f". {BANNER}" + '"}]}}\n', "", NOW).outcome == "failed"


@pytest.mark.parametrize(
    "piece",
    [
        *(" ", "a", "1", "a.", "a-", "a_", "/a", "' ", "[", "\x1b]", "│ ", "a \n"),
        *("limit ", "resets ", "daily ", "429 ", " at ", "claude ", "error 403 "),
    ],
)
def test_repetitive_output_is_read_quickly(piece):
    filler = piece * (5000 // len(piece))
    for text in (
        piece * (64_000 // len(piece)),
        f"Please {filler} limit\n" * 12,
        f"│{filler}.\n" * 12,
        f"{filler} usage limit reached",
        f"claude: {filler} unauthorized",
    ):
        started = time.process_time()
        classify_output(text, text, NOW)
        assert time.process_time() - started < 1
