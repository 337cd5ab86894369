import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fansup.agents.base import Answered, Called, Metered, MetLimit, Refused, Returned, Said, Spent
from tests.agents.endings import ADAPTERS, NOW, ROWS, ending, feed, recorded, replay

AGENTS = [name for name, adapter in ADAPTERS.items() if adapter.structured]
STREAMS = [row for row in ROWS if row["agent"] != "command" and row["stdout"]]


def own_cost(reader):
    return sum(one.cost_usd or 0 for one in reader.meter.charges)


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def events_of(name):
    return [json.loads(line) for line in recorded(name)["stdout"].splitlines()]


@pytest.mark.parametrize("name", AGENTS)
def test_a_run_with_a_tool_is_told_in_order_and_counted(name):
    reader, events, _ = replay(recorded(f"{name}-success-tool"))
    story = of(Called | Returned | Said, events)
    assert [type(event) for event in story[-3:]] == [Called, Returned, Said]
    assert reader.result == story[-1].text
    assert (reader.tool_calls, reader.tokens) == (1, {"claude": 2100, "copilot": 0}.get(name, 240))
    assert (reader.worked, reader.finished, reader.warnings) == (True, True, [])
    assert reader.conversation


@pytest.mark.parametrize(
    "name", ["claude-limit-session", "codex-usage-limit", "gemini-usage-limit", "opencode-billing"]
)
def test_an_error_message_is_not_an_answer(name):
    reader, events, _ = replay(recorded(name))
    assert (of(Answered | Said, events), reader.worked, reader.result) == ([], False, None)


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("claude-529-twice-then-ok", "overloaded"),
        ("claude-subagent-529-then-ok", "overloaded"),
        ("codex-rate-429-stream", "rate_limited"),
        ("gemini-overload-then-success", "overloaded"),
        ("gemini-rate-429-then-success", "rate_limited"),
    ],
)
def test_the_clis_own_retries_are_told(name, outcome):
    assert {event.outcome for event in of(Refused, replay(recorded(name))[1])} == {outcome}


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("claude-limit-weekly-opus", "opus"),
        ("claude-limit-weekly", "account"),
        ("claude-opus-limit", "account"),
        ("gemini-usage-limit", "pro"),
        ("gemini-billing", "account"),
        ("codex-usage-limit", "account"),
    ],
)
def test_only_an_agents_limit_on_one_model_has_a_narrow_scope(name, scope):
    reader, _, ended = replay(recorded(name))
    assert reader.verdict(ended).scope == scope


def test_codex_names_the_model_that_is_limited():
    reader = ADAPTERS["codex"].reader()
    feed(
        reader,
        {"type": "turn.failed", "error": {"message": "You’ve hit your usage limit for GPT-5.5. Switch."}},
    )
    assert reader.verdict(ending()).scope == ADAPTERS["codex"].family("gpt-5.5")


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("claude-permission-denied", "tools were denied: Bash"),
        ("claude-subagent-limit-parent-ok", "1 of its subagents failed"),
        ("gemini-tool-denied", "tools were denied: run_shell_command"),
    ],
)
def test_a_success_with_trouble_carries_a_warning(name, warning):
    assert replay(recorded(name))[0].warnings == [warning]


def test_codex_tells_of_a_denied_edit_only_on_stderr():
    reader = ADAPTERS["codex"].reader()
    reader.feed_stderr(b'ERROR message: "file change approval is not supported in exec mode"', NOW)
    assert reader.warnings == ["tools were denied: edit"]


def test_only_a_lost_conversation_is_gone():
    gone = {row["id"] for row in ROWS for reader, _, end in [replay(row)] if reader.conversation_gone(end)}
    assert {"claude-resume-unknown-id", "codex-resume-unknown", "gemini-sigterm-resume"} <= gone
    assert all("resume" in name and recorded(name)["expect"]["outcome"] == "failed" for name in gone)


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_the_attempts_of_a_conversation_add_up_to_its_total(name):
    cut_off, resumed, total = {
        "claude": ("claude-limit-midflight", "claude-resume-after-limit", Spent(2100, 0.005)),
        "codex": ("codex-midflight", "codex-midflight-resume", Spent(240)),
        "gemini": ("gemini-midflight", "gemini-midflight-resume", Spent(240)),
    }[name]
    first = replay(recorded(cut_off))[0]
    second = replay(recorded(resumed), Spent(first.tokens, own_cost(first)))[0]
    assert first.tokens + second.tokens == total.tokens
    assert own_cost(first) + own_cost(second) == pytest.approx(total.cost_usd or 0)


def test_codex_does_not_count_an_earlier_turn_again():
    assert replay(recorded("codex-midflight-resume"), Spent(100))[0].tokens == 140


def test_claude_counts_its_own_share_when_the_total_has_lost_a_killed_attempt():
    reader = replay(recorded("claude-resume-after-limit"), Spent(9000, 0.004))[0]
    assert (reader.tokens, own_cost(reader)) == (1050, 0.0025)


def test_claude_counts_a_message_once_however_many_blocks_it_has():
    reader = ADAPTERS["claude"].reader()
    feed(reader, *events_of("claude-success-tool")[:3])
    assert (reader.tokens, reader.activity.split()[0]) == (1006, "Read")


def test_claude_is_not_finished_while_a_background_task_runs():
    reader, states = ADAPTERS["claude"].reader(), []
    for event in events_of("claude-background-task-two-results"):
        feed(reader, event)
        states.append(reader.finished)
    assert states == [False] * (len(states) - 1) + [True]
    assert (reader.result, reader.tokens, own_cost(reader)) == ("second", 3150, pytest.approx(0.015))


def test_only_a_rejection_that_names_a_window_is_a_refusal():
    refused = {row["id"] for row in STREAMS if of(MetLimit, replay(row)[1])}
    limited = {row["id"] for row in STREAMS if row["expect"]["outcome"] == "quota"}
    assert "claude-limit-session" in refused
    assert refused - limited == {"claude-subagent-limit-parent-ok"}


def test_claude_reports_its_usage():
    (metered,) = of(Metered, replay(recorded("claude-limit-warning"))[1])
    assert [(window.name, window.used) for window in metered.usage.windows] == [("five_hour", 0.92)]


def test_a_rejection_that_extra_usage_covers_refuses_nothing():
    info = {"status": "rejected", "rateLimitType": "five_hour", "isUsingOverage": True}
    (event,) = feed(ADAPTERS["claude"].reader(), {"type": "rate_limit_event", "rate_limit_info": info})
    assert event.usage.overage


def test_claude_that_was_refused_and_then_ended_in_silence_met_a_limit():
    reader = ADAPTERS["claude"].reader()
    info = {"status": "rejected", "rateLimitType": "five_hour", "resetsAt": NOW + 900}
    feed(reader, {"type": "rate_limit_event", "rate_limit_info": info})
    verdict = reader.verdict(ending(143))
    assert (verdict.outcome, verdict.resets_at) == ("quota", NOW + 900)


def test_a_failed_turn_is_not_done_although_codex_exits_0():
    reader = ADAPTERS["codex"].reader()
    feed(reader, *events_of("codex-overload"))
    assert reader.verdict(ending(0)).outcome == "overloaded"


def test_opencode_that_recovers_from_an_overflow_is_done_although_it_exits_1():
    reader = ADAPTERS["opencode"].reader()
    feed(reader, *events_of("opencode-context-too-long"), *events_of("opencode-success"))
    feed(reader, {"type": "text", "part": {"text": "Continue.", "synthetic": True}})
    assert not reader.finished
    feed(reader, *events_of("opencode-success"))
    assert (reader.verdict(ending(1)).outcome, reader.result) == ("done", "All done.")


def test_opencode_whose_answer_is_cut_off_is_not_done_although_it_exits_0():
    reader = ADAPTERS["opencode"].reader()
    feed(
        reader,
        {"type": "text", "part": {"text": "Half"}},
        {"type": "step_finish", "part": {"reason": "length"}},
    )
    verdict = reader.verdict(ending(0))
    assert (verdict.outcome, "output limit" in verdict.evidence) == ("failed", True)


def test_opencode_that_stops_at_a_denial_is_not_done_although_it_exits_0():
    reader = ADAPTERS["opencode"].reader()
    state = {"status": "error", "error": "The user rejected permission to use this specific tool call."}
    feed(reader, {"type": "tool_use", "part": {"tool": "write", "state": state}})
    verdict = reader.verdict(ending(0))
    assert (verdict.outcome, verdict.evidence) == ("failed", "it stopped when write was denied")


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize(
    "line", ["You've hit your usage limit.", '{"type":"fatal_error","message":"Usage limit reached"}']
)
def test_a_changed_cli_is_read_by_its_text(name, line):
    reader = ADAPTERS[name].reader()
    reader.feed(line.encode(), NOW)
    assert reader.verdict(ending(1, line)).outcome == "quota"


@pytest.mark.parametrize("name", AGENTS)
def test_plain_output_with_exit_0_is_the_result_with_a_warning(name):
    reader = ADAPTERS[name].reader()
    reader.feed(b"All done.\n", NOW)
    assert (reader.verdict(ending(0, "All done.\n")).outcome, reader.result) == ("done", "All done.")
    assert reader.warnings


@pytest.mark.parametrize("name", AGENTS)
def test_exit_0_without_a_word_is_not_done(name):
    assert ADAPTERS[name].reader().verdict(ending(0)).outcome == "failed"


def test_a_huge_tool_result_is_clipped():
    block = {"type": "tool_result", "content": "x" * 20_000_000}
    (event,) = feed(ADAPTERS["claude"].reader(), {"type": "user", "message": {"content": [block]}})
    assert len(event.text) <= 4000


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize(
    "line", [b"", b"\xff\xfe", b"[" * 100_000, b'{"type":', b"9" * 5000, b"null", b"[1]"]
)
def test_bytes_that_are_no_event_leave_a_good_run_good(name, line):
    reader = ADAPTERS[name].reader()
    for event in events_of(f"{name}-success"):
        feed(reader, event)
        reader.feed(line, NOW)
        reader.feed_stderr(line, NOW)
    assert (reader.verdict(ending(0)).outcome, reader.result) == ("done", "All done.")


ODD_VALUES = [
    None,
    True,
    -1,
    1e308,
    float("nan"),
    10**30,
    "",
    "\ud83d",
    [],
    [[]],
    {},
    {"type": []},
    [{"text": 1}],
]


@settings(max_examples=300)
@given(row=st.sampled_from(STREAMS), rng=st.randoms(use_true_random=True), exit_code=st.sampled_from([0, 1]))
def test_no_shape_of_event_breaks_a_reader(row, rng, exit_code):
    def spoil(value):
        if rng.random() < 0.12:
            return rng.choice(ODD_VALUES)
        if isinstance(value, dict):
            return {key: spoil(each) for key, each in value.items()}
        return [spoil(each) for each in value] if isinstance(value, list) else value

    reader = ADAPTERS[row["agent"]].reader(Spent(500, 0.001))
    feed(reader, *(spoil(json.loads(line)) for line in row["stdout"].splitlines()))
    verdict = reader.verdict(ending(exit_code))
    assert reader.tokens >= 0
    assert own_cost(reader) >= -1e-9
    assert f"{verdict.evidence}{reader.activity}".isprintable()
    assert "\ud83d" not in (reader.result or "")
