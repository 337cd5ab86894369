"""An agent that prints no event and exits 0 has left either an answer or an error."""

import pytest

from fansup.core.outcomes import Basis
from tests.agents.endings import ADAPTERS, NOW, ending, feed

AGENTS = [name for name, adapter in ADAPTERS.items() if adapter.structured]


def read(agent, output):
    reader = ADAPTERS[agent].reader()
    for line in output.encode().splitlines():
        reader.feed(line, NOW)
    return reader, reader.verdict(ending(0, output))


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("output", "outcome", "basis"),
    [
        ("API Error: Rate limit reached", "rate_limited", Basis.TEXT),
        ("You've hit your session limit · resets 3pm", "quota", Basis.TEXT),
        ("Invalid API key · Please run /login", "auth", Basis.TEXT),
        ("Not logged in · Please run /login", "auth", Basis.TEXT),
        ("Credit balance is too low", "auth", Basis.TEXT),
        ("Request timed out", "transient", Basis.TEXT),
        ("Warning: an update is out\n✕ [API Error: 529]\nPlease try again later.", "overloaded", Basis.TEXT),
        ('{"error": {"code": 503}}', "transient", Basis.TEXT),
        ("Prompt is too long", "failed", Basis.REPORT),
        ("API Error: the teapot is cold", "failed", Basis.UNKNOWN_ERROR),
        ("API Error: 418 the teapot is cold\nRequest ID: 0DAE", "failed", Basis.UNKNOWN_ERROR),
        ("\x1b[31mError: the teapot is cold\x1b[0m\n    at brew (tea.js:3:9)", "failed", Basis.UNKNOWN_ERROR),
        ('{"type": "fatal_error", "message": "the teapot is cold"}', "failed", Basis.UNKNOWN_ERROR),
        ("Execution error", "failed", Basis.UNKNOWN_ERROR),
    ],
)
def test_output_that_is_nothing_but_an_error_is_no_answer(agent, output, outcome, basis):
    reader, verdict = read(agent, output)
    assert (verdict.outcome, verdict.basis, reader.result) == (outcome, basis, None)
    assert verdict.evidence


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    "output",
    [
        "Done.",
        "429",
        "Error handling is now in one place.",
        "I fixed the rate limit exceeded error.",
        "The server is overloaded because each page runs 40 queries.",
        "The log ends with:\nAPI Error: Rate limit reached",
        "TypeError: x is undefined\nThe cause was a missing import, which is now added.",
        "`API Error: 529` means that the provider is busy.",
        "Invalid API key errors are now retried.",
        '{"findings": [], "summary": "usage limit reached"}',
        '{"status": "failed", "reason": "two tests do not pass"}',
        '{"code": "print(1)", "errors": ["line 3 is too long"]}',
    ],
)
def test_an_answer_is_done_although_it_speaks_of_errors(agent, output):
    reader, verdict = read(agent, output)
    assert (verdict.outcome, reader.result) == ("done", output)


def said(model, text):
    return {"type": "assistant", "message": {"model": model, "content": [{"type": "text", "text": text}]}}


@pytest.mark.parametrize(
    ("before", "outcome"),
    [
        ([], "overloaded"),
        ([said("opus", "Reading."), said("<synthetic>", "API Error: 529")], "overloaded"),
        ([said("opus", "API Error: 529")], "done"),
    ],
)
def test_claudes_success_is_an_error_if_the_cli_and_not_the_model_wrote_one(before, outcome):
    reader = ADAPTERS["claude"].reader()
    feed(reader, *before, {"type": "result", "subtype": "success", "result": "API Error: 529"})
    assert reader.verdict(ending(0)).outcome == outcome
