"""Copilot's and Qwen's events, shortened from real runs, and signs that the real tests cannot provoke."""

import json

import pytest

from fansup.agents.base import Ending, Refused
from fansup.agents.registry import load_registry
from fansup.gateway.apis import anthropic

NOW = 1_800_000_000
LIMIT = (
    "400 You have reached your specified API usage limits. You will regain access on 2027-01-15 at 10:00 UTC."
)
BAD_KEY = (
    '[API Error: 401 {"type":"error","error":{"type":"authentication_error","message":"invalid x-api-key"}}]'
)


def read(agent, events, code=0, stderr=""):
    reader = load_registry()[agent].reader()
    told = [one for event in events for one in reader.feed(json.dumps(event).encode(), NOW)]
    for line in stderr.encode().splitlines():
        reader.feed_stderr(line, NOW)
    ending = Ending(code, "", stderr, NOW)
    return reader, reader.verdict(ending), told, reader.conversation_gone(ending)


def copilot(kind, **data):
    return {"type": kind, "data": data}


def qwen_says(text):
    return {"type": "assistant", "session_id": "s", "message": {"content": [{"type": "text", "text": text}]}}


def test_copilot_retries_a_529_has_a_tool_denied_and_answers():
    events = [
        copilot("model.call_failure", statusCode=529),
        copilot("assistant.turn_retry", reason="api_error"),
        copilot("tool.execution_start", toolCallId="t", toolName="bash", arguments={"command": "touch ran"}),
        copilot("tool.execution_complete", toolCallId="t", success=False, error={"code": "denied"}),
        copilot("assistant.message", content="Fine."),
        {"type": "result", "sessionId": "s", "exitCode": 0},
    ]
    reader, verdict, told, _ = read("copilot", events)

    assert (verdict.outcome, reader.result, reader.conversation) == ("done", "Fine.", "s")
    assert (Refused("overloaded") in told, reader.warnings) == (True, ["tools were denied: bash"])


def test_copilots_limit_is_read_with_its_reset():
    error = copilot("session.error", errorType="query", message=LIMIT, statusCode=400)
    verdict = read("copilot", [error, {"type": "result", "exitCode": 1}], 1)[1]

    assert (verdict.outcome, verdict.resets_at) == ("quota", NOW + 7200)


def test_qwens_error_is_not_taken_for_the_models_work():
    result = {"type": "result", "is_error": True, "error": {"message": BAD_KEY}}
    reader, verdict, *_ = read("qwen", [qwen_says(BAD_KEY), result], 1)

    assert (verdict.outcome, reader.worked) == ("auth", False)


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        ("copilot", "Error: No session, task, or name matched 's'."),
        ("qwen", "No saved session found with ID s."),
        ("claude", "To continue on the current sign-in, add --allow-account-switch"),
    ],
)
def test_a_conversation_that_cannot_be_resumed_is_recognised(agent, said):
    assert read(agent, [], 1, said)[3]


def test_gemini_warns_when_the_system_has_replaced_its_policy():
    said = "Security Warning: Ignoring --admin-policy because system policies are already defined in /etc"

    assert "plan mode" in read("gemini", [{"type": "result", "status": "success"}], 0, said)[0].warnings[0]


def test_the_gateway_knows_fables_window_by_its_short_name():
    usage = anthropic.usage({"anthropic-ratelimit-unified-7d_oi-utilization": "0.97"}, NOW)

    assert [window.scope for window in usage.windows] == ["fable"]


def test_copilot_has_not_finished_when_a_signal_aborts_it_although_it_reports_success():
    reader = load_registry()["copilot"].reader()
    events = copilot("assistant.message", content="Begun."), copilot("abort", reason="user_abort")
    for event in *events, {"type": "result", "exitCode": 0, "sessionId": "talk"}:
        reader.feed(json.dumps(event).encode(), 0)
    assert (reader.finished, reader.succeeded, reader.conversation) == (False, False, "talk")
