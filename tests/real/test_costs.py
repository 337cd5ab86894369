"""Dollars and a gauge for the CLIs that print neither."""

import time

import pytest

from fansup.simulator.replies import Answer, Shell, Usage, UsageLimit
from tests.real import clis
from tests.real.test_runs import plan
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

TOKENS = {"input_tokens": 10_000, "output_tokens": 1000}


def priced(agent):
    return f'prompt = "Go."\npermissions = "all"\n[prices."{clis.MODELS[agent]}"]\ninput = 100\noutput = 1000'


@pytest.mark.parametrize("agent", ["codex", "gemini", "qwen"])
def test_every_request_is_priced(project, agent):
    with Provider(in_turn(Shell("true", **TOKENS), Answer(**TOKENS))) as provider:
        plan(project, agent, provider, priced(agent))
        project.run()

    unit = project.units()["work"]
    assert (unit["cost_usd"], unit["cost_estimated"]) == (pytest.approx(4), True)


def test_codex_pays_once_for_what_it_did_before_a_limit(project):
    with Provider(
        in_turn(Shell("true", **TOKENS), UsageLimit(time.time() + 9000), Answer(**TOKENS))
    ) as provider:
        plan(project, "codex", provider, priced("codex"))
        project.run("--on-limit", "exit", code=75)
        assert project.units()["work"]["cost_usd"] == pytest.approx(2)
        project.run()

    assert project.units()["work"]["cost_usd"] == pytest.approx(4)


def test_codex_has_a_gauge_that_a_reserve_goes_by(project):
    with Provider(in_turn(Answer(usage=Usage(0.9, time.time() + 9000)))) as provider:
        more = 'prompt = "Go."\nfor_each = ["a", "b"]'
        plan(project, "codex", provider, more, run="concurrency = 1", limits="reserve = 0.2")
        assert "90% of five_hour is used" in project.run("--on-limit", "exit", code=75)

    assert project.states() == {"work:a": "done", "work:b": "skipped"}
    assert project.units()["work:a"]["cost_usd"] > 0
