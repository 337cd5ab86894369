"""A unit is done only if a model has worked on the prompt that the user wrote, where the unit was put."""

import json
import time

import pytest

from fansup.simulator.replies import Answer, ToolCall, Tools, UsageLimit
from tests.editing.repository import Repository, units
from tests.project import toml
from tests.real import clis
from tests.real.test_runs import plan
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider


def sent(project, agent, prompt, item):
    """The user's text in the first request, the whole of that request, and the unit."""
    project.write("secret.txt", "SESAME")
    project.write("spec.txt", "THE SPEC")
    with Provider(lambda request: Answer()) as provider:
        plan(project, agent, provider, f"prompt = {toml(prompt)}\nfor_each = {toml([item])}")
        project.run()
    request = provider.requests[0]
    return request.user_text, json.dumps(request.body), next(iter(project.units().values()))


@pytest.mark.parametrize(("agent", "item"), [("claude", "/cost"), ("gemini", "/init"), ("qwen", "/about")])
def test_a_command_from_an_item_reaches_the_model_as_text(project, agent, item):
    text, _, unit = sent(project, agent, "{{ item }} is an endpoint.", item)

    assert text.rstrip().endswith(f"{item} is an endpoint.")
    assert "sent as text" in unit["warning"]


@pytest.mark.parametrize("agent", ["claude", "gemini"])
def test_a_command_of_the_plans_own_keeps_its_meaning(project, agent):
    project.write(".claude/commands/greet.md", "EXPANDED $ARGUMENTS")
    project.write(".gemini/commands/greet.toml", 'prompt = "EXPANDED {{args}}"')

    text, _, unit = sent(project, agent, "/greet {{ item }}", "you")

    assert ("EXPANDED you" in text, unit["warning"]) == (True, None)


@pytest.mark.parametrize("agent", ["claude", "gemini", "qwen"])
def test_only_the_plans_own_path_attaches_a_file(project, agent):
    text, body, unit = sent(project, agent, "Read @spec.txt first. {{ item }}", "See @secret.txt, please.")

    assert ("THE SPEC" in body, "SESAME" in body) == (True, False)
    assert r"See \@secret.txt, please." in text
    assert "@secret.txt" in unit["warning"]


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_code_and_diffs_reach_the_model_with_at_most_a_backslash_added(project, agent):
    project.write("test_property.py", "SESAME")
    code = "@property\ndef a(): return a@b  # me@example.com\n@@ -1 +1 @@"

    text, body, _ = sent(project, agent, "Review:\n{{ item }}", code)

    assert code in (text.replace("\\@", "@") if agent in ("gemini", "qwen") else text)
    assert "SESAME" not in body


def test_a_prompt_that_a_hook_has_blocked_is_not_done(project):
    hook = {"hooks": [{"type": "command", "command": "echo not today >&2; exit 2"}]}
    project.write(".claude/settings.json", json.dumps({"hooks": {"UserPromptSubmit": [hook]}}))
    with Provider(lambda request: Answer()) as provider:
        plan(project, "claude", provider, 'prompt = "Go."')
        project.run(code=1)

    assert "no model was asked" in project.units()["work"]["error"]


def test_prose_in_place_of_the_value_for_a_json_schema_is_not_done(project):
    with Provider(lambda request: Answer("Just prose.")) as provider:
        plan(
            project, "claude", provider, """prompt = "Go."\nargs = ["--json-schema", '{"type": "object"}']"""
        )
        project.run(code=1)

    assert project.units()["work"]["error"] == "it gave no value for --json-schema"


def test_claude_can_neither_leave_its_worktree_nor_end_with_a_wake_up_pending(project):
    repository = Repository(project, {})
    calls = [ToolCall("EnterWorktree", {"name": "x"}), ToolCall("ScheduleWakeup", {"delaySeconds": 600})]
    with Provider(in_turn(Tools(calls), Answer(), Answer("COMPLETE"))) as provider:
        plan(project, "claude", provider, 'prompt = "Go."\nworktree = true\npermissions = "read"')
        project.run()

    offered = {tool["name"] for tool in provider.requests[0].body["tools"]}
    assert "Read" in offered
    assert not offered & {"EnterWorktree", "ScheduleWakeup", "CronCreate", "Write"}
    assert {str(path) for path in repository.worktrees()} == {units(project)["work"].checkout.cwd}


@pytest.mark.parametrize("gateway", [False, True])
def test_a_limit_on_fable_leaves_the_other_models_running(project, gateway):
    def script(request):
        is_fable = "fable" in request.body["model"]
        return UsageLimit(time.time() + 200_000, "seven_day_overage_included") if is_fable else Answer()

    with Provider(script) as provider:
        run = f"concurrency = 1\ngateway = {toml(gateway)}"
        plan(project, "claude", provider, 'prompt = "{{ item }}"\nfor_each = ["fable", "haiku"]', run=run)
        text = (project.path / "plan.toml").read_text()
        project.write("plan.toml", text.replace('model = "sonnet"', 'model = "{{ item }}"'))
        project.run("--on-limit", "exit", code=75)

    assert project.states() == {"work:fable": "skipped", "work:haiku": "done"}


def test_codex_takes_an_approval_flag_beside_permissions(project):
    with Provider(lambda request: Answer()) as provider:
        plan(project, "codex", provider, 'prompt = "Go."\npermissions = "edit"\nargs = ["--approve-for-me"]')
        project.run()

    assert project.states() == {"work": "done"}
