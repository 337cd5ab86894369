"""What each verdict says that it rests on."""

import re

import pytest

from fansup.classify.rules import Rule
from fansup.core.outcomes import Basis, Outcome
from tests.agents.endings import ADAPTERS, ROWS, ending, feed, recorded, replay

AGENTS = [name for name, adapter in ADAPTERS.items() if adapter.structured]


def after_error(agent, text, status=None):
    """The verdict on an agent whose last event is its own report of this error."""
    event = {
        "claude": {"type": "result", "is_error": True, "result": text, "api_error_status": status},
        "copilot": {"type": "session.error", "data": {"message": text, "statusCode": status}},
        "qwen": {"type": "result", "is_error": True, "error": {"message": text}},
        "codex": {"type": "turn.failed", "error": {"message": text}},
        "gemini": {"type": "result", "status": "error", "error": {"message": text}},
        "opencode": {"type": "error", "error": {"data": {"message": text, "statusCode": status}}},
    }[agent]
    reader = ADAPTERS[agent].reader()
    feed(reader, event)
    return reader.verdict(ending())


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("status", [None, 400, 403, 404, 418, 499])
def test_an_agents_error_in_unknown_words_is_an_unknown_error(agent, status):
    verdict = after_error(agent, "The teapot is cold (0DAE:25E807).", status)
    assert (verdict.outcome, verdict.basis) == ("failed", Basis.UNKNOWN_ERROR)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("Overloaded", "overloaded"),
        ("Invalid API key", "auth"),
        ("Prompt is too long", "failed"),
        ("Output blocked by content filtering policy", "failed"),
        ("The model `gpt-9` does not exist or you do not have access to it.", "failed"),
    ],
)
def test_an_agents_error_in_known_words_is_its_report(agent, text, outcome):
    verdict = after_error(agent, text)
    assert (verdict.outcome, verdict.basis) == (outcome, Basis.REPORT)


@pytest.mark.parametrize(
    "name",
    [
        "claude-max-budget",
        "claude-max-turns",
        "claude-sigint-tool",
        "claude-unknown-model",
        "codex-resume-unknown",
        "gemini-sigterm-backoff",
        "opencode-context-too-long",
    ],
)
def test_a_cause_of_the_units_own_is_never_in_doubt(name):
    reader, _, ended = replay(recorded(name))
    verdict = reader.verdict(ended)
    assert (verdict.outcome, verdict.basis) == ("failed", Basis.REPORT)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_bad_exit_after_a_good_result_is_never_in_doubt(agent):
    verdict = replay(recorded(f"{agent}-success"))[0].verdict(ending(1, stderr="a hook failed"))
    assert (verdict.outcome, verdict.basis) == ("failed", Basis.REPORT)


@pytest.mark.parametrize("agent", ADAPTERS)
@pytest.mark.parametrize(
    ("exit_code", "stderr", "basis"),
    [
        (1, "", Basis.NOTHING),
        (-11, "", Basis.NOTHING),
        (2, "error: unknown option '--nope'", Basis.NOTHING),
        (1, "You've hit your usage limit.", Basis.TEXT),
        (1, "API Error: 529 Overloaded", Basis.TEXT),
    ],
)
def test_an_ending_without_an_event_rests_on_its_text_or_on_nothing(agent, exit_code, stderr, basis):
    assert ADAPTERS[agent].reader().verdict(ending(exit_code, stderr=stderr)).basis is basis


@pytest.mark.parametrize("agent", ADAPTERS)
@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.QUOTA])
def test_a_rule_says_that_it_decided(agent, outcome):
    rules = [Rule(re.compile("tank dry"), outcome)]
    assert ADAPTERS[agent].reader().verdict(ending(stderr="tank dry"), rules).basis is Basis.RULE


def test_a_commands_failure_rests_on_nothing_and_its_refusal_on_text():
    replayed = (replay(row) for row in ROWS if row["agent"] == "command")
    for verdict in (reader.verdict(ended) for reader, _, ended in replayed):
        assert verdict.basis is {"done": Basis.REPORT, "failed": Basis.NOTHING}.get(
            verdict.outcome, Basis.TEXT
        )
