"""Overload and usage limits, with real children."""

import json
import time

import pytest

from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Overloaded, ToolCall, Tools, Unauthorised, Usage, UsageLimit
from tests.project import of_type, toml
from tests.simulator.scripts import in_turn

READ = Tools([ToolCall("Read", {"file_path": "a"})])
NUMBERS = [str(n) for n in range(650)]
# Unit 200 spends the account until the time in the file `spent`, or until the test removes that.
SPENDS = """
echo $FANSUP_ITEM >> launches
if [ $FANSUP_ITEM = 200 ] && [ ! -e tripped ]; then
    touch tripped; echo $(($(date +%s) + $RESET)) > draft; mv draft spent
fi
if [ -e spent ] && [ $(date +%s) -lt $(cat spent) ]; then
    echo $FANSUP_ITEM >> refused; echo "Claude AI usage limit reached|$(cat spent)"; exit 1
fi
"""


def later():
    return time.time() + 9000


@pytest.mark.slow
def test_650_units_wait_out_a_limit_with_one_probe(project):
    project.shell(SPENDS, NUMBERS, 'env = { RESET = "4" }', limits="reset_margin = 0\nprobe_every = 5")
    events = project.events()

    types = [event["type"] for event in events]
    (trip,), (resume,) = of_type(events, "tripped"), of_type(events, "resumed")
    held = events[types.index("tripped") : types.index("resumed")]
    assert [event["probe"] for event in of_type(held, "attempt_started")] == [True]
    assert trip["limit"]["id"] == resume["limit"]["id"] == "L1"
    assert events[-1]["counts"]["done"] == 650
    assert len(project.lines("refused")) <= 8
    assert len(project.lines("launches")) == 650 + len(project.lines("refused"))
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert all({"schema", "time", "type"} <= event.keys() for event in events)


@pytest.mark.slow
def test_650_units_exit_at_a_limit_and_the_same_command_finishes_them(project):
    project.shell(SPENDS, NUMBERS, 'env = { RESET = "9000" }')
    output = project.run("--on-limit", "exit", code=75)

    status = project.status()
    rest = [unit for unit in status["units"] if unit["state"] != "done"]
    assert 300 < len(rest) < 460
    assert {(unit["state"], unit["reason"], unit["limit"]) for unit in rest} == {("skipped", "limit", "L1")}
    assert [(limit["kind"], limit["active"]) for limit in status["limits"]] == [("quota", True)]
    assert output.count("It lifts at") == 1
    assert "0 failed" in output
    assert "To carry on: fansup run plan.toml --on-limit exit" in output

    (project.path / "spent").unlink()
    project.run("--on-limit", "exit")
    assert len(project.results()) == 650
    assert len(project.lines("launches")) == 650 + len(project.lines("refused"))


def test_running_again_under_the_same_limit_spends_one_launch(project):
    with Provider(in_turn(UsageLimit(later()))) as provider:
        project.agents(provider, "abcdef", run="concurrency = 1")
        project.run("--on-limit", "exit", code=75)
        assert "L1 still holds" in project.run("--on-limit", "exit", "--concurrency", "6", code=75)

    assert len(provider.requests) == 2
    assert len(project.status()["limits"]) == 1


def test_a_reset_beyond_max_wait_is_not_waited_for(project):
    with Provider(in_turn(UsageLimit(later()))) as provider:
        project.agents(provider, limits='max_wait = "1h"')
        assert "Waiting." not in project.run(code=75)


def test_a_manual_resume_finds_that_service_came_back_early(project):
    with Provider(in_turn(UsageLimit(later()), Answer())) as provider:
        project.agents(provider, "abc", run="concurrency = 1")
        run = project.start("--on-limit", "manual")
        project.until(skipped=3)
        assert "probing now" in project.ctl("resume")
        assert run.wait() == 0


def test_a_lost_login_keeps_the_queue_and_asks_for_a_person(project):
    with Provider(in_turn(Unauthorised())) as provider:
        project.agents(provider, "abc", run="concurrency = 1")
        output = project.run(code=75)

    assert "a person is needed" in output
    assert set(project.states().values()) == {"skipped"}
    assert len(provider.requests) == 1


def test_overload_is_retried_with_the_same_prompt_and_a_failure_is_not(project):
    line = """cat >> "prompts-$FANSUP_ITEM"
        [ $FANSUP_ITEM = bad ] && { echo 'line 529: no such port 4290' >&2; exit 3; }
        [ $FANSUP_ATTEMPT = 3 ] || { echo 'API Error: 529 Overloaded' >&2; exit 1; }"""
    project.shell(line, ["busy", "bad"], 'prompt = "Do {{ item }}\\n"')
    output = project.run(code=1)

    assert project.lines("prompts-busy") == ["Do busy"] * 3
    assert project.lines("prompts-bad") == ["Do bad"]
    assert project.states() == {"work:busy": "done", "work:bad": "failed"}
    assert "exited 3: line 529: no such port 4290" in output


def test_cut_off_work_is_continued_and_counted_once(project):
    with Provider(in_turn(READ, UsageLimit(later()), Overloaded(), Answer("Whole."))) as provider:
        project.agents(provider, ["Review a"])
        project.run("--on-limit", "exit", code=75)
        before = project.units()["work:Review a"]
        project.run("--on-limit", "exit")

    after = project.units()["work:Review a"]
    assert (before["state"], before["limit"]) == ("interrupted", "L1")
    assert after["conversation"] == before["conversation"]
    assert (after["attempts"], after["tool_calls"], after["tokens"]) == (3, 1, 2100)
    assert after["cost_usd"] == pytest.approx(2 * before["cost_usd"])
    assert provider.requests[-1].tool_results == ["(simulated Read)"]
    assert "Carry on" in provider.requests[-1].user_text
    assert project.results() == {"work:Review a": "Whole."}


def test_a_conversation_that_is_gone_starts_afresh_at_no_charge(project):
    with Provider(in_turn(READ, UsageLimit(later()), Answer())) as provider:
        project.agents(provider, ["Review a"], retry="attempts = 1")
        project.run("--on-limit", "exit", code=75)
        next(project.path.glob("home/simulated/*")).unlink()
        project.run()

    assert (provider.requests[-1].user_text, provider.requests[-1].tool_results) == ("Review a", [])


@pytest.mark.parametrize(
    ("window", "held"), [("seven_day_opus", {"opus"}), ("five_hour", {"opus", "sonnet"})]
)
def test_a_limit_holds_only_the_units_that_it_covers(project, window, held):
    def script(request):
        return UsageLimit(later(), window) if "opus" in request.model else Answer()

    agent = f'agent = "claude"\nprogram = {toml(AGENT)}\nprompt = "Hello"'
    kinds = {
        "opus": f'{agent}\nmodel = "opus"',
        "sonnet": f'{agent}\nmodel = "sonnet"',
        "other": 'shell = "true"',
    }
    with Provider(script) as provider:
        project.env["ANTHROPIC_BASE_URL"] = provider.url
        phases = (
            f'[[phase]]\nname = "{n}"\nneeds = []\nfor_each = [1, 2]\n{kind}\n' for n, kind in kinds.items()
        )
        project.plan("".join(phases), run="concurrency = 1")
        project.run("--on-limit", "exit", code=75)

    for unit in project.stored().units:
        assert unit.state == ("skipped" if unit.phase in held else "done")


def test_an_agent_that_waits_out_a_limit_trips_the_breaker_while_it_runs(project):
    quota = {"status": "rejected", "rateLimitType": "five_hour", "resetsAt": int(later())}
    event = json.dumps({"type": "rate_limit_event", "rate_limit_info": quota})
    project.write("bin/claude", f"#!/bin/sh\necho '{event}'\nexec sleep 600", executable=True)
    phase = '[[phase]]\nname = "work"\nagent = "claude"\nprompt = "Hi"\nfor_each = [1, 2]\nidle_timeout = 3'
    project.plan(phase, run="concurrency = 1")
    events = project.events("--on-limit", "exit", code=75)

    told = [event["type"] for event in events if event["type"] in ("tripped", "attempt_ended")]
    assert told == ["tripped", "attempt_ended"]
    assert set(project.states().values()) == {"skipped"}
    assert not project.processes()


@pytest.mark.parametrize(
    ("usage", "limits", "kind"),
    [
        ({"used": 0.86}, "reserve = 0.15", "reserve"),
        ({"used": 0.84}, "reserve = 0.15", None),
        ({"used": 1, "overage": True}, "", "overage"),
        ({"used": 1, "overage": True}, "allow_overage = true", None),
    ],
)
def test_the_reported_usage_stops_a_run_where_the_plan_says(project, usage, limits, kind):
    with Provider(in_turn(Answer(usage=Usage(resets_at=later(), **usage)))) as provider:
        project.agents(provider, "ab", run="concurrency = 1", limits=limits)
        events = project.events("--on-limit", "exit", code=75 if kind else 0)

    assert [event["limit"]["kind"] for event in of_type(events, "tripped")] == ([kind] if kind else [])
    assert project.states()["work:a"] == "done"


def test_new_wording_costs_ten_launches_and_a_rule_then_teaches_it(project):
    line = "echo x >> launches; [ -e mended ] || { echo 'The well is dry for 3 hours' >&2; exit 1; }"
    project.shell(line, NUMBERS[:40], run="concurrency = 1")
    output = project.run(code=75)
    assert len(project.lines("launches")) == 10
    assert set(project.states().values()) == {"skipped"}
    assert "The well is dry" in output

    rule = "[[rule]]\nmatch = 'well is dry for (?P<reset>.+)'\noutcome = 'quota'"
    project.shell(line, NUMBERS[:40], rule, run="concurrency = 1")
    (trip,) = of_type(project.events("--on-limit", "exit", code=75), "tripped")
    assert (trip["limit"]["kind"], bool(trip["limit"]["resets_at"])) == ("quota", True)

    project.touch("mended")
    project.run()


def test_a_rule_can_fail_an_exit_of_zero(project):
    project.shell(
        "echo 'LLM error: no'", more="[[rule]]\nmatch = '^LLM error'\noutcome = 'failed'\nexit_code = 0"
    )
    project.run(code=1)
    assert "LLM error" in project.units()["work:a"]["error"]


def test_a_stray_key_is_named_once_and_the_watchdog_is_kept_out(project):
    project.write("bin/claude", "#!/bin/sh\nenv > env-$FANSUP_ITEM", executable=True)
    project.plan('[[phase]]\nname = "work"\nagent = "claude"\nprompt = "Hi"\nfor_each = [1, 2]')
    env = {"ANTHROPIC_API_KEY": "made-up-secret", "CLAUDE_CODE_RETRY_WATCHDOG": "1"}
    output = project.run(env=env, code=None)

    assert output.count("ANTHROPIC_API_KEY is set") == 1
    assert "made-up-secret" not in output
    assert not any(line.startswith("CLAUDE_CODE_RETRY") for line in project.lines("env-1"))
    kept = b"".join(file.read_bytes() for file in project.folder.path.rglob("*") if file.is_file())
    assert b"made-up-secret" not in kept


def test_a_denial_that_is_accepted_leaves_a_visible_warning(project):
    denial = {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    result = {"type": "result", "subtype": "success", "is_error": False, "permission_denials": [denial]}
    project.write(
        "bin/claude", f"#!/bin/sh\necho '{json.dumps(result | {'result': 'Fine'})}'", executable=True
    )
    project.plan('[[phase]]\nname = "work"\nagent = "claude"\nprompt = "Hi"\naccept = ["denied"]')

    for output in project.run(), project.fansup("status", "plan.toml").stdout:
        assert "Done, with a warning" in output
    assert "Bash" in project.units()["work"]["warning"]


def test_an_agent_that_prints_plain_text_is_read_by_the_text_rules(project):
    limit = 'echo "Claude AI usage limit reached|$(($(date +%s) + 9000))"; exit 1'
    project.write(
        "bin/claude", f"#!/bin/sh\n[ $FANSUP_ITEM = 1 ] || {{ {limit}; }}; echo 42", executable=True
    )
    project.plan('[[phase]]\nname = "work"\nagent = "claude"\nprompt = "Hi"\nfor_each = [1, 2]')
    project.run("--on-limit", "exit", code=75)
    assert project.results() == {"work:1": "42"}
    assert project.states()["work:2"] == "skipped"


def test_a_reserve_holds_until_its_reset_or_its_removal_when_probes_report_no_usage(project):
    with Provider(in_turn(Answer(usage=Usage(0.9, later())), Answer())) as provider:
        project.agents(provider, "abcd", run="concurrency = 1", limits="reserve = 0.15")
        for _ in range(2):
            project.run("--on-limit", "exit", code=75)
        assert len(provider.requests) == 2
        project.agents(provider, "abcd")
        assert not any(event["probe"] for event in of_type(project.events(), "attempt_started"))
