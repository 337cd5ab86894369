"""Signals, timeouts and `stop`: what ends, what goes on, and that nothing is left behind."""

import json
import signal
import subprocess
import sys

import pytest

from tests.project import FANSUP, UNTIL_GO, eventually, of_type

STUBBORN = """
import os, signal, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        open("ready-" + os.environ["FANSUP_ITEM"], "w").close()
        time.sleep(600)
    os._exit(0)
os.wait()
"""
READY = 'until [ -e "ready-$FANSUP_ITEM" ]; do sleep 0.02; done'


def with_grandchild(project, then, items=("a",), more=""):
    """Each unit leaves an orphan that ignores TERM, in a session of its own."""
    project.write("stubborn.py", STUBBORN)
    project.shell(f"{sys.executable} -IS stubborn.py; {READY}; {then}", items, more)


def test_nothing_is_left_after_an_exit_a_timeout_or_a_cancel(project):
    with_grandchild(
        project, '[ "$FANSUP_ITEM" = exits ] || sleep 600', ["exits", "slow", "dropped"], "timeout = 5"
    )
    run = project.start()
    eventually((project.path / "ready-dropped").exists)
    project.ctl("cancel", "work:dropped")
    assert run.wait() == 1

    assert project.states() == {"work:exits": "done", "work:slow": "failed", "work:dropped": "cancelled"}
    assert project.units()["work:slow"]["error"] == "timed out after 5s"
    assert not project.processes()


@pytest.mark.parametrize("how", ["SIGTERM", "stop", "stop with no supervisor"])
def test_nothing_is_left_after_a_stop(project, how):
    with_grandchild(project, "sleep 600")
    run = project.start()
    eventually((project.path / "ready-a").exists)
    if how == "SIGTERM":
        run.signal(signal.SIGTERM)
        assert run.wait() == 143
    else:
        if how != "stop":
            run.kill()
        project.fansup("stop", "plan.toml")
        assert run.wait() == (75 if how == "stop" else -9)

    assert not project.processes()
    assert project.states() == {"work:a": "interrupted"}


def test_the_first_ctrl_c_lets_agents_finish_and_the_second_ends_them(project):
    project.shell(UNTIL_GO, "abcd", run="concurrency = 2")
    run = project.start()
    project.until(running=2)
    run.signal(signal.SIGINT)
    run.says("Ctrl-C again")
    project.touch("go-a")
    project.until(done=1, running=1, queued=2)
    run.signal(signal.SIGINT)
    assert run.wait() == 130

    assert list(project.states().values()) == ["done", "interrupted", "queued", "queued"]
    assert "To carry on: fansup run plan.toml" in run.output
    project.touch("go")
    started = [event["unit"] for event in of_type(project.events(), "attempt_started")]
    assert started == ["work:b", "work:c", "work:d"]


def test_a_hang_up_and_a_closed_pipe_leave_the_run_going(project):
    project.shell(UNTIL_GO, "abc", run="concurrency = 1")
    argv = [FANSUP, "run", "plan.toml", "--json"]
    with subprocess.Popen(argv, cwd=project.path, env=project.env, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.stdout.close()
        run.send_signal(signal.SIGHUP)
        project.touch("go")
        assert run.wait() == 0
    assert set(project.states().values()) == {"done"}


def test_max_time_stops_cleanly(project):
    project.shell("sleep 600", "ab", run="concurrency = 1")
    assert "--max-time 1s is up" in project.run("--max-time", "1s", code=75)
    assert project.states()["work:b"] == "queued"
    assert not project.processes()


def test_silence_is_retried_and_fails_the_third_time(project):
    project.shell("sleep 600", more="idle_timeout = 0.2")
    events = project.events(code=1)
    assert [event["outcome"] for event in of_type(events, "attempt_ended")] == ["transient"] * 3


def agent_that_prints(project, events, then, more=""):
    lines = "\n".join(map(json.dumps, events))
    project.write("bin/claude", f"#!/bin/sh\ncat <<'END'\n{lines}\nEND\n{then}", executable=True)
    project.plan(f'[[phase]]\nname = "work"\nagent = "claude"\nprompt = "Hi"\n{more}')


def test_an_agent_that_hangs_after_its_result_is_reaped_and_done(project):
    result = {"type": "result", "subtype": "success", "is_error": False, "result": "Fine."}
    agent_that_prints(project, [result], "sleep 600", "idle_timeout = 1")
    project.run()
    assert project.results() == {"work": "Fine."}
    assert not project.processes()


def test_a_limit_that_an_agent_only_read_about_is_no_limit(project):
    banner = {"type": "tool_result", "content": "You've hit your 5-hour limit · resets 3pm (UTC)"}
    read = {"type": "user", "message": {"content": [banner]}}
    said = {"type": "assistant", "message": {"content": "I have read it."}}
    gave_up = {"type": "result", "subtype": "error_max_turns", "is_error": True}
    agent_that_prints(project, [read, said], then=f"{UNTIL_GO}; echo '{json.dumps(gave_up)}'; exit 1")
    run = project.start()
    eventually(lambda: project.stored().units[0].work.activity == "I have read it.")
    assert not project.status()["limits"]

    project.touch("go")
    assert run.wait() == 1
    assert project.units()["work"]["error"] == "error_max_turns"
    assert not project.status()["limits"]


def test_an_agent_that_something_else_ends_is_tried_again(project):
    result = json.dumps({"type": "result", "subtype": "success", "result": "Fine."})
    project.write(
        "bin/claude", f"#!/bin/sh\n[ $FANSUP_ATTEMPT = 2 ] || kill $$\necho '{result}'", executable=True
    )
    project.plan('[[phase]]\nname = "work"\nagent = "claude"\nprompt = "Hi"')
    assert [event["outcome"] for event in of_type(project.events(), "attempt_ended")] == ["transient", "done"]


def test_a_run_needs_no_standard_output(project):
    project.shell("true")
    assert project.start(prefix=["sh", "-c", 'exec "$@" >&-', "sh"], wait=False).wait() == 0
