import time

import pytest

from fansup.simulator import replies
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Overloaded, Shell, Usage, UsageLimit
from tests.simulator.running import run_agent
from tests.simulator.scripts import in_turn

FAR_OFF = 4_102_498_800  # 2100-01-01 15:00 UTC


def test_it_only_pretends_to_run_a_tool_and_then_answers(tmp_path):
    with Provider(in_turn(Shell(f"touch {tmp_path}/ran"), Answer("Café ✓"))) as provider:
        ending = run_agent(provider.url + "/unit/1", "--model", "opus", prompt="Grüße")
    assert [event["type"] for event in ending.events] == [
        "system",
        "assistant",
        "user",
        "assistant",
        "result",
    ]
    assert (ending.code, ending.result["result"], ending.result["is_error"]) == (0, "Café ✓", False)
    assert ending.result["usage"] == {"input_tokens": 2000, "output_tokens": 100}
    last = provider.requests[-1]
    assert (last.user_text, last.model, len(last.tool_results)) == ("Grüße", "claude-opus-5-6", 1)
    assert last.path.startswith("/unit/1/v1/messages")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("reply", "status", "words"),
    [
        (Overloaded(), 529, "API Error: 529 Overloaded"),
        (replies.OverloadedInStream(), 529, "API Error: 529 Overloaded"),
        (replies.OverloadedInStream("Half"), None, "mid-response"),
        (replies.ServerError(), 500, "API Error: 500"),
        (replies.Throttled(2), 429, "not your usage limit"),
        (replies.Unauthorised(), 401, "Not logged in"),
        (UsageLimit(FAR_OFF, "seven_day_opus"), 429, "You've hit your Opus limit · resets Jan 1, 3pm (UTC)"),
    ],
)
def test_a_refusal_ends_it_with_the_real_wording(reply, status, words):
    with Provider(in_turn(reply)) as provider:
        ending = run_agent(provider.url)
    assert (ending.code, ending.result["is_error"], ending.result["api_error_status"]) == (1, True, status)
    assert words in ending.result["result"]
    assert ending.events[-2]["message"]["model"] == "<synthetic>"
    assert len(provider.requests) == 1


def test_it_retries_overload_when_told_to_but_never_a_usage_limit():
    with Provider(in_turn(Overloaded(), UsageLimit(time.time() + 2))) as provider:
        ending = run_agent(provider.url, CLAUDE_CODE_MAX_RETRIES=5)
    assert [event["error"] for event in ending.events if event.get("subtype") == "api_retry"] == [
        "overloaded"
    ]
    assert ending.result["api_error"] == "usage_limit_reached"
    assert len(provider.requests) == 2


def test_it_passes_on_the_usage_of_the_quota():
    with Provider(in_turn(Answer(usage=Usage(0.92, FAR_OFF)))) as provider:
        (event,) = run_agent(provider.url).of_type("rate_limit_event")
    info = event["rate_limit_info"]
    assert (info["status"], info["utilization"], info["resetsAt"]) == ("allowed_warning", 0.92, FAR_OFF)


def test_a_resumed_conversation_has_its_earlier_turns_and_a_running_cost(tmp_path):
    with Provider(in_turn(Shell("ls"), UsageLimit(FAR_OFF), Answer())) as provider:
        first = run_agent(provider.url, CLAUDE_CONFIG_DIR=tmp_path).result
        resume = ("--resume", first["session_id"])
        second = run_agent(provider.url, *resume, prompt="Go on.", CLAUDE_CONFIG_DIR=tmp_path).result
    assert provider.requests[-1].user_text == "Do the task.\nGo on."
    assert len(provider.requests[-1].tool_results) == 1
    assert second["session_id"] == first["session_id"]
    assert second["total_cost_usd"] == 2 * first["total_cost_usd"] > 0
    assert second["model_usage_since_last_result"] == first["modelUsage"]


def test_without_a_config_folder_there_is_nothing_to_resume():
    with Provider(in_turn(Answer())) as provider:
        ending = run_agent(provider.url, "--resume", run_agent(provider.url).result["session_id"])
    assert (ending.code, ending.result["subtype"]) == (1, "error_during_execution")
    assert ending.stderr.startswith("No conversation found with session ID")


def test_it_never_sends_a_credential_from_its_environment():
    with Provider(in_turn(Answer())) as provider:
        run_agent(provider.url, ANTHROPIC_API_KEY="private", CLAUDE_CODE_OAUTH_TOKEN="private")
    assert "private" not in str(provider.requests[0].headers)


@pytest.mark.parametrize("url", ["", "http://provider.invalid:80", "http://127.0.0.1:80@provider.invalid"])
def test_it_refuses_to_talk_to_anything_but_loopback(url):
    ending = run_agent(url)
    assert (ending.code, ending.events) == (1, [])
    assert "simulated" in ending.stderr
