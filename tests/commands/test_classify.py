import json
import time
from datetime import datetime

import pytest

BANNER = "You've hit your session limit · resets 3pm\n"
NOON = ("--now", "2026-09-14T12:00:00Z")


def classify(project, *args, agent="command", exit_code=1, **options):
    return project.fansup("classify", "--agent", agent, "--exit-code", str(exit_code), *args, **options)


def reading(project, *args, **options):
    return json.loads(classify(project, "--json", *args, **options).stdout)


def test_it_shows_the_outcome_the_reset_and_the_evidence(project):
    project.write("out", f"Reading a.py\n{BANNER}")
    assert classify(project, "--stdout", "out", *NOON).stdout.splitlines() == [
        "outcome:   quota",
        "resets_at: 2026-09-14T15:00:00Z",
        f"evidence:  {BANNER.strip()}",
        "scope:     account",
    ]
    assert reading(project, "--stdout", "out", *NOON) == {
        "schema": 1,
        "outcome": "quota",
        "resets_at": "2026-09-14T15:00:00Z",
        "evidence": BANNER.strip(),
        "scope": "account",
        "basis": "text",
        "in_doubt": False,
    }


@pytest.mark.parametrize(
    ("exit_code", "said", "outcome"),
    [
        (0, BANNER, "done"),
        (1, "API Error: 529 Overloaded", "overloaded"),
        (1, "Not logged in · Please run /login", "auth"),
        (2, "error on line 429", "failed"),
        (-9, "", "failed"),
    ],
)
def test_it_exits_0_whatever_the_outcome(project, exit_code, said, outcome):
    project.write("err", said)
    read = reading(project, "--stderr", "err", exit_code=exit_code)
    assert (read["outcome"], read["resets_at"]) == (outcome, None)


def test_a_time_with_no_zone_is_the_machines(project):
    read = reading(
        project, "--stdout", "-", "--now", "2026-09-14T13:00", input=BANNER, env={"TZ": "Asia/Tokyo"}
    )
    assert read["resets_at"] == "2026-09-14T06:00:00Z"


def test_without_now_a_wait_counts_from_the_present(project):
    before = time.time()
    read = reading(project, "--stderr", "-", input="You've hit your usage limit. Try again in 2 hours.")
    assert before - 1 <= datetime.fromisoformat(read["resets_at"]).timestamp() - 7200 <= time.time() + 1


def test_an_agents_error_counts_even_with_exit_0(project):
    said = "You've hit your Opus limit · resets 3pm"
    project.write(
        "out", json.dumps({"type": "result", "subtype": "success", "is_error": True, "result": said})
    )
    read = reading(project, "--stdout", "out", *NOON, agent="claude", exit_code=0)
    assert (read["outcome"], read["scope"]) == ("quota", "opus")


def test_a_plans_rules_apply(project):
    project.write("plan.toml", "[[rule]]\nmatch = 'tank empty, (?P<reset>.+)'\noutcome = 'quota'\n")
    project.write("err", "tank empty, 18:30\n")
    assert reading(project, "--stderr", "err", *NOON)["outcome"] == "failed"
    read = reading(project, "--stderr", "err", *NOON, "--plan", "plan.toml")
    assert (read["outcome"], read["resets_at"]) == ("quota", "2026-09-14T18:30:00Z")


def test_a_limit_is_found_after_much_output_that_is_no_text(project):
    (project.path / "out").write_bytes(b"\xff\x00" * 100_000 + b"\n" + BANNER.strip().encode())
    assert reading(project, "--stdout", "out")["outcome"] == "quota"


@pytest.mark.parametrize(
    ("option", "value"),
    [("--stdout", "absent.log"), ("--stderr", "absent.log"), ("--plan", "absent.toml"), ("--now", "teatime")],
)
def test_a_bad_call_exits_2_and_names_the_value(project, option, value):
    done = classify(project, option, value, code=2)
    assert value in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(("said", "in_doubt"), [("The teapot is cold.", True), ("Prompt is too long", False)])
def test_it_says_when_a_failure_is_in_doubt(project, said, in_doubt):
    project.write("out", json.dumps({"type": "turn.failed", "error": {"message": said}}))
    assert ("in doubt:" in classify(project, "--stdout", "out", agent="codex").stdout) is in_doubt
    assert reading(project, "--stdout", "out", agent="codex")["in_doubt"] is in_doubt
