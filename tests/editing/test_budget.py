from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Shell
from tests.editing.repository import units
from tests.project import eventually, of_type, toml

A_DOLLAR = Answer(input_tokens=500_000, output_tokens=0)


def test_the_budget_holds_a_pipeline_over_restarts_until_it_is_raised(project):
    verify = f"""
    [[phase]]
    name = "verify"
    agent = "claude"
    program = {toml(AGENT)}
    for_each = {{ phase = "work" }}
    prompt = "Verify."
    """
    with Provider(lambda request: A_DOLLAR) as provider:
        project.agents(provider, ["a", "b", "c"], verify, run="concurrency = 1\nbudget_usd = 2.5")
        project.run("--first", "1", code=75)

        assert "the budget of $2.5 is spent" in project.run(code=75)
        assert len(provider.requests) == 3
        held = {id: (unit.state, unit.reason) for id, unit in units(project).items() if unit.state != "done"}
        assert held == {"work:c": ("skipped", "budget"), "verify:b": ("skipped", "budget")}

        project.run(code=75)
        assert len(provider.requests) == 3

        project.agents(provider, ["a", "b", "c"], verify, run="budget_usd = 6")
        assert "$6.00" in project.run()
        assert len(provider.requests) == 6


def test_the_budget_also_stops_the_mending_of_a_check_which_then_goes_on_where_it_was(project):
    check = "check = 'echo not yet; [ $FANSUP_ATTEMPT = 3 ]'\ncheck_retries = 5"
    with Provider(lambda request: A_DOLLAR) as provider:
        project.agents(provider, more=check, run="budget_usd = 2")
        project.run(code=75)
        unit = units(project)["work:a"]
        assert (unit.state, unit.reason, unit.spent.cost_usd) == ("interrupted", "budget", 2)

        project.agents(provider, more=check, run="budget_usd = 10")
        project.run()

    assert provider.requests[2].user_text.count("not yet") == 2


def test_each_kind_of_spending_that_the_budget_cannot_see_is_warned_of_once(project):
    lines = [
        '{"type":"thread.started","thread_id":"t"}',
        '{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Fine."}}',
        '{"type":"turn.completed","usage":{"input_tokens":10,"output_tokens":1}}',
    ]
    project.write("bin/codex", "#!/bin/sh\ncat <<'END'\n" + "\n".join(lines) + "\nEND\n", executable=True)
    more = """
    [[phase]]
    name = "costless"
    needs = []
    agent = "codex"
    for_each = ["a", "b"]
    prompt = "Go."

    [[phase]]
    name = "script"
    shell = "true"
    """
    with Provider(lambda request: Answer(delay=60) if request.tool_results else Shell("ls")) as provider:
        project.agents(provider, more=more, run="budget_usd = 1")
        run = project.start("--json")
        eventually(lambda: project.stored().units[0].spent.tool_calls)
        project.ctl("cancel", "work:a")
        run.wait()

    assert units(project)["work:a"].spent.cost_estimated
    notices = [event["message"] for event in of_type(run.events(), "notice")]
    assert sorted(notice.partition(",")[0] for notice in notices if "budget_usd" in notice) == [
        "codex reports no cost",
        "script reports no cost",
    ]
