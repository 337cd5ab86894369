"""`fansup run` with the real CLIs, through overload and usage limits."""

import itertools
import time
from collections import Counter

import pytest

from fansup.simulator.replies import Answer, Overloaded, Shell, UsageLimit
from tests.project import of_type, toml
from tests.real import clis
from tests.real.test_gateway import fan_out
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

# Claude refuses `all` as root, which is who runs the tests in many containers.
MAY_RUN_COMMANDS = {"claude": 'permissions = "edit"\nargs = ["--allowedTools", "Bash"]'}


def plan(project, agent, provider, more="", subscription=True, **tables):
    home = project.path.parent / "outside"
    project.env |= clis.environment(agent, provider.url, home, subscription=subscription)
    phase = f'[[phase]]\nname = "work"\nagent = "{agent}"\nmodel = "{clis.MODELS[agent]}"\n'
    project.plan(phase + more, **tables)


def test_claude_finishes_twelve_units_through_529s_and_a_limit(project):
    arrivals, reset = itertools.count(), []

    def script(request):
        number = next(arrivals)
        if number == 7:
            reset.append(int(time.time()) + 8)
        if reset and time.time() < reset[0]:
            return UsageLimit(reset[0])
        return Overloaded() if number in (1, 2, 4) else Answer("Reviewed.")

    with Provider(script) as provider:
        more = f'prompt = "Review file {{{{ item }}}}."\nfor_each = {toml(list(range(12)))}'
        limits = "reset_margin = 0.5\nprobe_every = 10"
        plan(project, "claude", provider, more, run='concurrency = 4\nstagger = "100ms"', limits=limits)
        events = project.events()

    assert list(project.results().values()) == ["Reviewed."] * 12
    outcomes = Counter(event["outcome"] for event in of_type(events, "attempt_ended"))
    assert (outcomes["overloaded"], outcomes["done"]) == (3, 12)
    assert 1 <= outcomes["quota"] <= 4
    assert len(of_type(events, "tripped")) == len(of_type(events, "resumed")) == 1
    assert all(unit["tokens"] and unit["cost_usd"] for unit in project.units().values())


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_each_agent_survives_overload(project, agent):
    with Provider(in_turn(Overloaded(), Answer("Fine."))) as provider:
        plan(project, agent, provider, 'prompt = "Say fine."')
        project.run()

    assert project.results() == {"work": "Fine."}
    assert len(provider.requests) == 2


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_each_agent_is_cut_off_after_a_tool_call_and_continued(project, agent):
    spent = True

    def script(request):
        if not request.tool_results:
            return Shell("echo once >> ran; echo proof-$((6 * 7))")
        return UsageLimit(time.time() + 9000) if spent else Answer("Finished.")

    with Provider(script) as provider:
        permissions = MAY_RUN_COMMANDS.get(agent, 'permissions = "all"')
        plan(project, agent, provider, f'prompt = "Do the task."\n{permissions}')
        project.run("--on-limit", "exit", code=75)
        before = project.units()["work"]
        spent = False
        project.run()

    after = project.units()["work"]
    assert (before["state"], before["limit"]) == ("interrupted", "L1")
    assert (after["attempts"], after["tool_calls"], after["conversation"]) == (2, 1, before["conversation"])
    assert any("proof-42" in result for result in provider.requests[-1].tool_results)
    assert project.lines("ran") == ["once"]
    assert project.results() == {"work": "Finished."}


@pytest.mark.parametrize("gateway", [False, True])
def test_a_units_subagents_are_kept_by_the_gateway_and_without_it_the_unit_is_continued(project, gateway):
    with Provider(fan_out()) as provider:
        plan(project, "claude", provider, 'prompt = "Fan out."', run=f"gateway = {toml(gateway)}")
        project.run()

    assert project.units()["work"]["attempts"] == (1 if gateway else 2)
