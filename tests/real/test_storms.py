"""The real Claude Code, with its own retries, on a day when the provider misbehaves."""

import itertools
import json
import subprocess
from collections import Counter, defaultdict
from itertools import pairwise
from random import Random

import pytest

from fansup.simulator.demo import AGENT
from fansup.simulator.replies import Answer, Overloaded, Shell, Throttled
from tests.project import of_type
from tests.real import clis
from tests.real.test_provider import ARGUMENTS
from tests.runs.test_controls import is_control, unknown_error
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

UNITS, TOOL_CALLS, FAILED_CONTROLS = 12, 4, 3
TURNS = "assistant", "user", "result"


def retrying(provider, folder):
    env = clis.environment("claude", provider.url, folder, subscription=True)
    del env["CLAUDE_CODE_MAX_RETRIES"]
    return env


def observe(program, replies, folder):
    """What a supervisor sees of one conversation, and the gaps that the provider sees."""
    folder.mkdir()
    with Provider(in_turn(*replies)) as provider:
        ended = subprocess.run(
            [*program, *ARGUMENTS["claude"], "--model", "sonnet"],
            env=retrying(provider, folder),
            cwd=folder,
            input="Go.",
            capture_output=True,
            encoding="utf-8",
            timeout=100,
        )
    events = [json.loads(line) for line in ended.stdout.splitlines()]
    retries = [event for event in events if event.get("subtype") == "api_retry"]
    story = {
        "exit": ended.returncode,
        "order": [event["type"] for event in events if event["type"] in TURNS or event in retries],
        "retries": [(one["attempt"], one["max_retries"], one["error_status"]) for one in retries],
        "status": events[-1]["api_error_status"],
    }
    gaps = [later.time - one.time for one, later in pairwise(provider.requests)]
    return story, [one["retry_delay_ms"] for one in retries], gaps


@pytest.mark.parametrize(
    "replies",
    [
        [Overloaded(), Overloaded(), Shell("sleep 1"), *[Overloaded()] * 4, Answer()],
        [Shell("sleep 1"), Throttled(3), Answer()],
        [Shell("sleep 1"), unknown_error("The flux is inverted")],
    ],
    ids=["529s", "a throttle", "an unknown error"],
)
def test_the_simulated_agent_retries_as_claude_does(replies, tmp_path):
    real, real_waits, real_gaps = observe([clis.program("claude")], replies, tmp_path / "real")
    simulated, waits, gaps = observe(AGENT, replies, tmp_path / "simulated")

    assert simulated == real
    # After an unknown 4xx, Claude Code sends a few requests more at once, and reports none as a retry.
    assert len(gaps) == len(replies) - 1 == sum(gap > 0.3 for gap in real_gaps)
    # Each draws a jitter of up to a quarter.
    assert waits == pytest.approx(real_waits, rel=0.26)


@pytest.mark.timeout(450)
def test_default_settings_get_through_random_529s_and_then_an_outage_in_made_up_words(project):
    served, controls, arrivals = Counter(), set(), itertools.count()
    chances = defaultdict(lambda: Random(len(chances)))

    def script(request):
        conversation = request.headers["x-claude-code-session-id"]
        if served.total() >= 2 * UNITS and len(controls) <= FAILED_CONTROLS:
            controls.update([conversation] * is_control(request))
            if len(controls) <= FAILED_CONTROLS:
                return unknown_error(f"The flux capacitor {next(arrivals):04X}:25E807 is sulking")
        if not controls and chances[conversation].random() < 0.4:
            return Overloaded()
        if is_control(request):
            return Answer("OK")
        served[conversation] += 1
        return Shell("echo step >> steps") if len(request.tool_results) < TOOL_CALLS else Answer("Finished.")

    with Provider(script) as provider:
        del project.env["CLAUDE_CODE_MAX_RETRIES"]
        project.env |= retrying(provider, project.path.parent / "outside")
        project.write(
            "plan.toml",
            f"""
            [[phase]]
            name = "work"
            agent = "claude"
            prompt = "Do task {{{{ item }}}}."
            for_each = {list(range(UNITS))}
            args = ["--allowedTools", "Bash"]
            """,
        )
        run = project.start("--json")
        assert run.wait(timeout=400) == 0, run.output

    assert list(project.results().values()) == ["Finished."] * UNITS
    assert [event["explained"] for event in of_type(run.events(), "outage_began")] == [False]
    assert json.loads(project.fansup("report", "plan.toml", "--json").stdout)["overloads"]
    # No request that was served had to be paid for again.
    assert list(served.values()) == [TOOL_CALLS + 1] * UNITS
    assert len(project.lines("steps")) == TOOL_CALLS * UNITS
