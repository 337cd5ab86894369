"""Fallback and agents of the user's own, through the real command."""

import json
import time

import pytest

from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, ToolCall, Tools, UsageLimit
from tests.editing.repository import Repository
from tests.project import UNTIL_GO, eventually, of_type, toml

LIMIT = 'echo "You\'ve hit your usage limit. Try again in 3 hours." >&2; exit 1'
OWN_FAULT = 'rule = [{ match = "", outcome = "failed" }]'


def define(project, name, script, command=(), more=""):
    project.write(f"bin/{name}", f"#!/bin/sh\n{script}\n", executable=True)
    return f"[agents.{name}]\ncommand = {toml([name, *command])}\n{more}\n"


def phase(agent, more="", items="a"):
    keys = f'agent = "{agent}"\nprompt = "Do {{{{ item }}}}."\nfor_each = {toml(list(items))}'
    return f'[[phase]]\nname = "work"\n{keys}\n{more}\n'


def prompt_of(project, attempt, unit="work:a"):
    return (project.folder.step(unit, attempt) / "prompt").read_text()


def half_done_then_limit(request):
    if request.tool_results:
        return UsageLimit(time.time() + 9000)
    return Tools([ToolCall("Edit", {"file_path": "cart.py"})], "I will start with the cart.")


def test_a_hand_over_is_told_everywhere_and_changes_no_definition(project):
    told = "command = 'echo $FANSUP_EVENT >>told'"
    more = 'permissions = "all"\nfallback = [{ agent = "spare", model = "big" }]\n'
    with Provider(half_done_then_limit) as provider:
        spare = define(project, "spare", "echo finished by $1", ["{{ model }}"])
        project.agents(provider, "ab", f"{more}{spare}[notify]\n{told}", run="concurrency = 1")
        log = project.run("--on-limit", "exit")

    assert log.count("Fallback: work goes on with spare (big), because claude is at a limit.") == 1
    assert "Done by a fallback:\n  2 × spare (big)" in log
    assert project.lines("told") == ["tripped", "fell_back", "run_ended"]
    brief = prompt_of(project, 2)
    assert brief.startswith("a\n\n## Hand-over")
    for part in "usage limit", "Said: I will start with the cart.", "written with tools\n\n- cart.py":
        assert part in brief
    assert prompt_of(project, 1, "work:b") == "b"
    assert "== work:a, by spare (big)\nfinished by big" in project.fansup("results", "plan.toml").stdout
    report = json.loads(project.fansup("report", "plan.toml", "--json").stdout)["agents"]
    assert [(row["agent"], row["done"], row["taken_over"]) for row in report] == [
        ("claude", 0, 0),
        ("spare", 2, 1),
    ]
    assert report[0]["tokens"] > 0
    assert "0 changed" in project.run("--rerun-changed")


def test_a_fallback_that_is_added_to_a_stopped_run_takes_over_its_begun_units(project):
    with Provider(half_done_then_limit) as provider:
        project.agents(provider, more='permissions = "all"')
        project.run("--on-limit", "exit", code=75)
        project.agents(
            provider,
            more='permissions = "all"\nfallback = [{ agent = "spare" }]\n' + define(project, "spare", "cat"),
        )
        project.run("--on-limit", "exit")

    assert "Said: I will start with the cart." in project.results()["work:a"]


def test_a_second_account_that_lacks_the_conversation_gets_a_brief(project):
    with (
        Provider(half_done_then_limit) as first,
        Provider(lambda request: Answer(request.user_text)) as second,
    ):
        env = f'ANTHROPIC_BASE_URL = "{second.url}", CLAUDE_CONFIG_DIR = "{project.path}/other"'
        project.agents(first, more=f"fallback = [{{ env = {{ {env} }} }}]")
        project.run()

    assert "Hand-over" in project.results()["work:a"]


def test_a_stronger_model_gets_what_fails_the_check_with_its_output_also_after_a_restart(project):
    more = 'model = "haiku"\ncheck = "grep opus || { echo 3 tests failed; false; }"\n'
    more += 'fallback = [{ model = "opus", on = ["failure"] }]\n'
    more += '[hooks]\nbefore_launch = "test $FANSUP_ATTEMPT = 1 -o -e go"'
    with Provider(lambda request: Answer(request.model)) as provider:
        project.agents(provider, more=more)
        events = project.events(code=75)
        project.touch("go")
        events += project.events()

    assert [(event["model"], event["continued"]) for event in of_type(events, "attempt_started")] == [
        ("haiku", False),
        ("opus", True),
    ]
    assert "3 tests failed" in provider.requests[-1].user_text
    assert [(event["from"]["model"], event["why"]) for event in of_type(events, "fell_back")] == [
        ("haiku", "failure")
    ]


def test_a_brief_has_the_files_and_the_check_and_is_at_most_16_kb(project):
    Repository(project, {"notes.txt": "one\n"})
    first = define(
        project,
        "first",
        "echo the plan; seq -f 'é step %g' 20000; echo two >>notes.txt; seq 900 | xargs touch",
    )
    more = "worktree = true\ncheck = \"grep Hand-over || { seq -f 'fault %g' 9000; false; }\"\n"
    project.plan(
        phase("first", more + 'fallback = [{ agent = "second", on = ["failure"] }]')
        + first
        + define(project, "second", "cat")
    )
    project.run()

    brief = prompt_of(project, 2).removeprefix("Do a.\n\n")
    assert 15_000 < len(brief.encode()) <= 16_000
    for part in (
        "did not pass the check",
        "Said: the plan",
        "step 20000",
        "notes.txt (+1 -0)",
        "fault 9000",
        "lines left out",
    ):
        assert part in brief


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ((), "cat"),
        (["{{ prompt }}"], 'cat; echo "$1"'),
        (["--file={{ prompt_file }}"], 'cat - "${1#--file=}"'),
    ],
)
def test_an_agent_of_ones_own_gets_its_prompt_once_and_as_text(project, command, script):
    project.plan(phase("mine", items=["$(touch x) {{ y }}"]) + define(project, "mine", script, command))
    project.run()

    assert list(project.results().values()) == ["Do $(touch x) {{ y }}."]


def test_an_agent_of_ones_own_is_continued_with_a_failed_check_and_read_by_its_rules(project):
    script = 'echo "session s-7"; echo "args: $*"; [ $FANSUP_ATTEMPT = 1 ] && echo Busy; cat'
    more = 'resume = ["--resume", "{{ conversation }}"]\nconversation = \'session (\\S+)\'\n'
    more += 'rule = [{ match = "^Busy", outcome = "transient", exit_code = 0 }]'
    check = 'check = "grep wanting || { echo found wanting; false; }"\ncheck_retries = 1'
    other = '[[phase]]\nname = "plain"\nshell = "echo Busy"\n'
    project.plan(phase("mine", check) + other + define(project, "mine", script, more=more))
    events = project.events()

    assert [event["outcome"] for event in of_type(events, "attempt_ended")] == [
        "transient",
        "failed",
        "done",
        "done",
    ]
    assert "args: --resume s-7\nDo a.\n\nThe work did not pass its check" in project.results()["work:a"]


def test_an_agent_of_ones_own_gets_a_control_and_loses_no_unit_to_an_outage(project):
    script = 'cd $TEST_PROJECT; [ $FANSUP_UNIT = "#control" ] && echo >>controls\n'
    script += "[ $FANSUP_UNIT = work:a ] || [ $(cat controls | wc -l) -gt 2 ] ||"
    script += " { echo flux inverted; exit 7; }; cat"
    project.write("controls", "")
    project.plan(phase("mine", items="abc") + define(project, "mine", script), run="concurrency = 1")

    assert "Outage on mine" in project.run()
    assert project.states() == dict.fromkeys(["work:a", "work:b", "work:c"], "done")


def test_an_attempt_is_read_by_the_definition_that_it_began_with(project):
    rule = 'rule = [{ match = "spent", outcome = "quota", exit_code = 0 }]'
    project.plan(phase("mine") + define(project, "mine", f"touch begun; {UNTIL_GO}; echo spent", more=rule))
    run = project.start()
    eventually((project.path / "begun").exists)
    run.kill()
    project.touch("go")

    project.plan(phase("other") + define(project, "other", "echo fine"))
    project.run()

    assert [(limit["pool"], limit["kind"]) for limit in project.status()["limits"]] == [("mine", "quota")]
    assert project.results() == {"work:a": "fine"}


def test_the_config_can_define_an_agent_and_agent_and_launcher_are_templates(project):
    Repository(project, {})
    project.write(
        "home/.config/fansup/config.toml", define(project, "a", "echo A $WHERE") + define(project, "b", LIMIT)
    )
    more = 'worktree = true\nlauncher = ["env", "WHERE={{ cwd }}", "ID={{.Id}}"]'
    project.plan(phase("{{ item }}", more, "ab"))

    assert "ID={{.Id}} is not a valid template, so it stays as written" in project.run(
        "--on-limit", "exit", code=75
    )

    units = project.units()
    assert project.results() == {"work:a": f"A {units['work:a']['cwd']}"}
    assert [limit["pool"] for limit in project.status()["limits"]] == ["b"]
    assert "0 changed" in project.run("--on-limit", "exit", code=75)


def test_a_command_that_is_run_again_gets_the_checks_output_in_a_file(project):
    more = 'check = "grep wanting || { echo found wanting; false; }"\ncheck_retries = 1'
    project.shell('cat "${FANSUP_FEEDBACK:-/dev/null}"', more=more)
    project.run(env={"FANSUP_FEEDBACK": "/not/ours"})

    assert project.results()["work:a"].startswith("found wanting")


def test_a_silent_agents_changes_and_every_earlier_failure_reach_the_one_that_takes_over(project):
    Repository(project, {})
    agents = define(project, "silent", "touch made") + define(project, "spent", LIMIT)
    agents += define(project, "crashes", "printf 'File a.py, line 3\\nKeyError' >&2; exit 1", more=OWN_FAULT)
    chain = 'fallback = [{ agent = "crashes", on = ["failure"] }, '
    chain += '{ agent = "spent", on = ["failure"] }, { agent = "last" }]'
    check = 'worktree = true\ncheck = "grep Hand-over || { echo 3 tests failed; false; }"\n'
    project.plan(phase("silent", check + chain) + agents + define(project, "last", "cat"))
    project.run()

    for part in "by silent and then crashes", "- made (new)", "3 tests failed", "File a.py, line 3":
        assert part in project.results()["work:a"]


def test_an_agent_of_ones_own_is_not_asked_to_resume_on_another_account(project):
    script = f'echo "began $*"; [ -n "$SECOND" ] || {{ {LIMIT}; }}; cat'
    more = 'fallback = [{ pool = "second", env = { SECOND = "1" } }]'
    project.plan(phase("mine", more) + define(project, "mine", script, more='resume = ["--continue"]'))

    assert "1 × mine on second" in project.run()
    assert project.results()["work:a"].startswith("began \nDo a.\n\n## Hand-over")
    report = json.loads(project.fansup("report", "plan.toml", "--json").stdout)["agents"]
    assert [(row["pool"], row["taken_over"]) for row in report] == [("mine", 0), ("second", 1)]


def test_a_unit_that_has_moved_on_keeps_its_choice_when_the_list_is_edited(project):
    agents = define(project, "weak", "echo no >&2; false", more=OWN_FAULT) + define(
        project, "other", "echo other"
    )
    agents += define(project, "strong", f"[ -e go ] || {{ {LIMIT}; }}; echo strong")
    strong = '{ agent = "strong", on = ["failure"] }'
    project.plan(phase("weak", f"fallback = [{strong}]") + agents)
    project.run("--on-limit", "exit", code=75)

    project.plan(phase("weak", f'fallback = [{{ agent = "other" }}, {strong}]') + agents)
    project.touch("go")
    project.run()

    assert project.results() == {"work:a": "strong"}
