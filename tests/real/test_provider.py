"""The real CLIs, run directly, take the simulated provider for their own."""

import json
import subprocess
import time

import pytest

from fansup.simulator.replies import Answer, Shell, Usage, UsageLimit
from tests.real import clis
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

PROMPT = "Print the marker."
ARGUMENTS = {
    "claude": ["-p", "--output-format", "stream-json", "--verbose", "--allowedTools", "Bash"],
    "codex": ["exec", "--json", "--skip-git-repo-check", "--sandbox", "danger-full-access"],
    "gemini": ["--skip-trust", "--yolo", "--output-format", "stream-json"],
    "opencode": ["run", "--format", "json"],
    "copilot": ["--output-format", "json", "--allow-all"],
    "qwen": ["--output-format", "stream-json", "--yolo"],
}
LIMIT_WORDS = {
    "claude": "You've hit your 5-hour limit",
    "codex": "hit your usage limit",
    "gemini": "Your quota will reset after",
    "opencode": "You will regain access on",
    "copilot": "You will regain access on",
    "qwen": "You will regain access on",
}


def run(agent, provider, folder):
    project = folder / "project"
    project.mkdir()
    return subprocess.run(
        [clis.program(agent), *ARGUMENTS[agent]],
        env=clis.environment(agent, f"{provider.url}/any/prefix", folder, subscription=agent == "claude"),
        cwd=project,
        input=PROMPT,
        capture_output=True,
        encoding="utf-8",
        timeout=100,
    )


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_a_cli_runs_its_shell_tool_and_then_exits_on_a_usage_limit(agent, tmp_path):
    def script(request):
        return UsageLimit(request.time + 5) if request.tool_results else Shell("printf 'marker-%s' 42")

    with Provider(script) as provider:
        ended = run(agent, provider, tmp_path)

    assert LIMIT_WORDS[agent] in ended.stdout, ended.stderr
    assert ended.returncode != 0
    first, second = provider.requests
    assert PROMPT in first.user_text
    assert first.model
    assert "marker-42" in second.tool_results[0]


@pytest.mark.parametrize("overage", [False, True])
def test_claude_reports_the_usage_that_comes_with_an_answer(overage, tmp_path):
    usage = Usage(1.0 if overage else 0.4, time.time() + 3600, overage=overage)
    with Provider(in_turn(Answer("Fine.", usage=usage))) as provider:
        ended = run("claude", provider, tmp_path)

    events = {event["type"]: event for event in map(json.loads, ended.stdout.splitlines())}
    info = events["rate_limit_event"]["rate_limit_info"]
    assert info["unifiedWindows"]["five_hour"]["utilization"] == usage.used
    assert info["isUsingOverage"] == overage
    assert events["result"]["result"] == "Fine."
