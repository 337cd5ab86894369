import json

import pytest

from fansup.common.text import dollars
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Overloaded, Raw
from tests.simulator.scripts import in_turn

TOO_LONG = Raw(400, [b'{"error": {"type": "invalid_request_error", "message": "prompt is too long"}}'])


def report(project):
    return json.loads(project.fansup("report", "plan.toml", "--json").stdout)


def test_it_tells_of_time_cost_failures_and_refusals(project):
    scripts = {"c": in_turn(TOO_LONG)} | {item: in_turn(Overloaded(), Answer()) for item in "ab"}
    with Provider(lambda request: scripts[request.user_text](request)) as provider:
        project.agents(provider, "abc")
        events = project.events(code=1)

    figures = report(project)
    (phase,), (failure,) = figures["phases"], figures["failures"]
    assert (phase["done"], phase["attempts"], phase["tokens"], phase["cost_usd"]) == (2, 5, 2100, 0.005)
    assert failure["units"] == ["work:c"]
    assert "prompt is too long" in failure["cause"]
    assert [sum(minute[key] for minute in figures["overloads"]) for key in ("overloaded", "units")] == [2, 2]
    assert 0 < sum(figures["time"].values()) <= events[-1]["seconds"] + 0.01

    text = project.fansup("report", "plan.toml").stdout
    for part in "Where the time went", "prompt is too long", "units hit", "concurrency = ":
        assert part in text


def test_a_run_that_the_stagger_held_back_is_told_to_shorten_it(project):
    project.shell("true", "abcd", run="stagger = 0.4")
    project.run()
    figures = report(project)
    assert max(figures["time"], key=figures["time"].get) == "paced"
    assert figures["suggested"]["stagger"] == 0.2


def test_the_total_counts_units_that_the_plan_no_longer_names(project):
    with Provider(lambda request: Answer("Fine.")) as provider:
        for items in "abc", "a":
            project.agents(provider, items)
            project.run()

    shape = report(project)
    (phase,), gone, total = shape["phases"], shape["gone"], project.status()["cost_usd"]
    assert (gone["units"], gone["attempts"]) == (2, 2)
    assert shape["cost_usd"] == total == pytest.approx(phase["cost_usd"] + gone["cost_usd"], abs=1e-5)
    text = project.fansup("report", "plan.toml").stdout
    assert "3 attempts" in text.splitlines()[0]
    assert dollars(total) in text.splitlines()[0]
    assert "(gone)" in text
