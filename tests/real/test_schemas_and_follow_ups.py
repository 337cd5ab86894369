"""Schemas and follow-ups with the real CLIs."""

import json

import pytest

from fansup.simulator.replies import Answer, ToolCall, Tools
from tests.real import clis
from tests.real.test_runs import plan
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

VERDICT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {"real": {"type": "boolean", "description": "Whether it is a bug."}},
    "required": ["real"],
    "additionalProperties": False,
}
PHASE = 'prompt = "Judge it."\npermissions = "read"\nschema = "verdict.json"'


@pytest.fixture(autouse=True)
def _schema(project):
    project.write("verdict.json", json.dumps(VERDICT))


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_each_agent_hears_of_a_misfit_and_then_of_a_follow_up_in_one_conversation(project, agent):
    def model(request):
        if "Look again" in request.user_text:
            return Answer('{"real": false}')
        return Answer('{"real": true}' if "is not of type" in request.user_text else '{"real": "yes"}')

    with Provider(model) as provider:
        plan(project, agent, provider, PHASE)
        project.run()
        assert project.results() == {"work": {"real": True}}
        project.ctl("send", "work", "Look again.")
        project.run()
    assert project.results() == {"work": {"real": False}}
    assert all("Whether it is a bug." in json.dumps(request.body) for request in provider.requests)
    assert provider.requests[-1].user_text.count("Judge it.") == 1
    assert '{"real": "yes"}' in project.fansup("logs", "plan.toml", "work", "--text", "--attempt=1").stdout
    if agent == "codex":
        assert all(request.body["text"]["format"]["schema"]["required"] for request in provider.requests)


def test_claude_answers_through_its_own_tool_also_after_it_has_given_up_once(project):
    def call(value):
        return Tools([ToolCall("StructuredOutput", value)])

    with Provider(in_turn(*[call({"rael": 1})] * 5, call({"real": True}), Answer("Done."))) as provider:
        plan(project, "claude", provider, PHASE)
        project.run()
    assert (project.results(), project.units()["work"]["attempts"]) == ({"work": {"real": True}}, 2)
    assert "could not be used" in provider.requests[-1].user_text
