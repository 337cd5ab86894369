import json
import tomllib
from pathlib import Path

import pytest

from fansup.agents.base import Call
from tests.agents.endings import ADAPTERS

AGENTS = [name for name, adapter in ADAPTERS.items() if adapter.structured]


@pytest.mark.parametrize("name", AGENTS)
def test_the_model_the_conversation_and_the_users_arguments_are_passed(name):
    line = " ".join(ADAPTERS[name].arguments(Call("m1", None, ["--mine", "x"], "c1")))
    assert "--model m1" in line
    assert "--mine x" in line
    assert " ".join(ADAPTERS[name].open_arguments("c1")) in line


@pytest.mark.parametrize("name", AGENTS)
def test_each_level_of_permission_starts_the_agent_differently(name):
    adapter = ADAPTERS[name]
    calls = [Call(permissions=level) for level in (None, "read", "edit", "all")]
    assert len({repr((adapter.arguments(call), adapter.environment({}, call))) for call in calls}) == 4


def test_codex_gets_every_option_before_resume():
    arguments = ADAPTERS["codex"].arguments(Call("m", "edit", ["--add-dir", "d"], "c1"))
    assert arguments[-3:] == ["resume", "c1", "-"]


@pytest.mark.parametrize(
    ("name", "args", "ours"),
    [
        ("codex", ["-s", "read-only"], "--sandbox"),
        ("codex", ["-m", "other"], "--model"),
        ("gemini", ["--yolo"], "--approval-mode"),
        ("opencode", ["--title=mine"], "--title="),
    ],
)
def test_a_flag_of_the_users_replaces_ours(name, args, ours):
    assert ours in ADAPTERS[name].arguments(Call("m", "edit"))
    assert ours not in ADAPTERS[name].arguments(Call("m", "edit", args))


def test_claude_does_not_inherit_what_makes_it_sleep_through_a_limit():
    inherited = {"CLAUDE_CODE_RETRY_WATCHDOG": "1", "HOME": "/h"}
    ceiling = "CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS"
    assert ADAPTERS["claude"].environment(inherited, Call(permissions="all")) == {"HOME": "/h", ceiling: "0"}
    assert ADAPTERS["claude"].environment({ceiling: "5"}, Call(is_trial=True)) == {
        ceiling: "5",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    }


def test_opencode_keeps_the_users_rules_but_ours_come_last():
    inherited = {"OPENCODE_PERMISSION": '{"bash": "allow", "*": "allow"}', "PWD": "/elsewhere"}
    environment = ADAPTERS["opencode"].environment(inherited, Call(permissions="read"))
    rules = json.loads(environment.pop("OPENCODE_PERMISSION"))
    assert list(rules.items()) == [("*", "allow"), ("edit", "deny"), ("bash", "deny")]
    assert list(environment) == ["KILO_PERMISSION"]


@pytest.mark.parametrize(
    ("name", "model", "family"),
    [
        ("claude", "opus", "opus"),
        ("claude", "us.anthropic.claude-sonnet-4-5-v1:0", "sonnet"),
        ("claude", None, ""),
        ("gemini", "gemini-2.5-flash-lite", "flash-lite"),
        ("gemini", "auto", ""),
        ("codex", "GPT-5.5", "gpt-5.5"),
        ("command", "opus", ""),
    ],
)
def test_a_model_has_a_family(name, model, family):
    assert ADAPTERS[name].family(model) == family


@pytest.mark.parametrize("level", ["read", "edit"])
def test_gemini_cannot_widen_its_permissions_through_plan_mode(level):
    arguments = ADAPTERS["gemini"].arguments(Call(permissions=level))
    (rule,) = tomllib.loads(Path(arguments[arguments.index("--admin-policy") + 1]).read_text())["rule"]
    assert rule["decision"] == "deny"
    assert "enter_plan_mode" in rule["toolName"]
