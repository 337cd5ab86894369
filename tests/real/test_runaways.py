"""Real agents that would never stop by themselves."""

import itertools

import pytest

from fansup.simulator.replies import Answer, Shell
from tests.real import clis
from tests.real.test_runs import plan
from tests.simulator.vendors import Provider

KEYS = 'prompt = "Go."\npermissions = "all"\nenv.IS_SANDBOX = "1"\n'


def test_three_claudes_are_stopped_near_a_budget_of_one_dollar(project):
    numbers = itertools.count()
    with Provider(
        lambda request: Shell(f"echo {next(numbers)}", input_tokens=10_000, output_tokens=100)
    ) as provider:
        prices = "[prices.sonnet]\ninput = 2\noutput = 10"
        plan(project, "claude", provider, f'{KEYS}for_each = ["a", "b", "c"]\n{prices}', run="budget_usd = 1")
        project.run(code=75)

    request = 0.021
    # This provider answers at once, so each agent makes a few requests before the supervisor next looks.
    assert 1.1 <= project.status()["cost_usd"] <= request * len(provider.requests) <= 1.1 + 3 * 5 * request
    assert "interrupted" in project.states().values()


@pytest.mark.parametrize("agent", clis.AGENTS)
def test_a_loop_is_blocked_and_goes_on_when_it_is_approved(project, agent):
    with Provider(lambda request: Shell("true")) as provider:
        plan(project, agent, provider, KEYS)
        project.run(code=75)
        assert project.units()["work"]["reason"] == "loop"
        assert (5 if agent in ("gemini", "qwen") else 25) <= len(provider.requests) < 40

        provider.script = lambda request: Answer("Fine.")
        project.ctl("approve", "work")
        project.run()
