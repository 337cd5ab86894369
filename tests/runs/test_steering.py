"""`ctl`, `logs` and `status` beside a live run, and without one."""

import stat
import subprocess

import pytest

from tests.project import FANSUP, UNTIL_GO, Project, eventually


def test_every_verb_steers_a_live_run(project):
    project.shell(
        f'[ "$FANSUP_ITEM" != a ] || [ -e mended ] || exit 1; {UNTIL_GO}', "abcdef", run="concurrency = 1"
    )
    run = project.start()
    project.until(failed=1, running=1)

    project.ctl("pause")
    project.ctl("set", "concurrency=3", "stagger=10ms")
    status = project.status()
    assert (status["live"], status["pid"], status["paused"]) == (True, run.process.pid, True)
    assert status["settings"]["concurrency"] == {"value": 3, "source": "live"}
    assert status["counts"]["running"] == 1

    project.write("answer.txt", "By hand.")
    project.ctl("done", "work:f", "--result", "answer.txt")
    project.ctl("cancel", "work:b", "work:e")
    project.touch("mended")
    project.ctl("requeue", "work:a")
    project.ctl("resume")
    project.until(running=3, cancelled=2, done=1)
    project.touch("go")
    assert run.wait() == 0
    assert project.results() == {"work:a": "", "work:c": "", "work:d": "", "work:f": "By hand."}


def test_units_can_be_steered_with_no_supervisor(project):
    project.shell("echo $FANSUP_ITEM >> ran; [ -e mended ]", "abc")
    project.run(code=1)
    project.ctl("done", "work:a")
    project.ctl("cancel", "work:b")
    project.ctl("requeue", "work:c")
    assert "fansup run" in project.ctl("pause", code=2)
    assert len(project.lines("ran")) == 3

    project.touch("mended")
    project.run()
    assert project.states() == {"work:a": "done", "work:b": "cancelled", "work:c": "done"}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["cancel", "work:first", "second"], 'Did you mean "work:second"?'),
        (["set", "concurrency=0"], "whole number"),
        (["set", "concurency=2"], "concurrency"),
        (["puase"], "pause"),
    ],
)
def test_a_mistaken_command_changes_nothing(project, words, said):
    project.shell("false", ["first", "second"])
    project.run(code=1)
    assert said in project.ctl(*words, code=2)
    assert set(project.states().values()) == {"failed"}


def test_the_socket_is_private_and_works_in_a_deep_folder(tmp_path):
    project = Project(tmp_path.joinpath(*["a folder with a long name"] * 12))
    project.shell(UNTIL_GO)
    try:
        project.start()
        assert "Paused" in project.ctl("pause")
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (project.folder.path, project.folder.socket)]
        assert modes == [0o700, 0o600]
    finally:
        project.close()


def test_the_state_folder_ignores_itself_in_git(project):
    project.shell("true")
    project.run()
    git = ["git", "-C", project.path]
    subprocess.run([*git, "init", "-q"], check=True)
    assert subprocess.check_output([*git, "status", "--porcelain"], text=True) == "?? plan.toml\n"


def test_logs_follow_an_attempt_and_keep_the_earlier_ones(project):
    line = f"""echo "attempt $FANSUP_ATTEMPT"
        [ $FANSUP_ATTEMPT = 2 ] || {{ echo 'API Error: 529 Overloaded' >&2; exit 1; }}
        {UNTIL_GO}; echo finished"""
    project.shell(line)
    run = project.start()
    eventually(lambda: project.stored().units[0].attempts == 2)
    argv = [FANSUP, "logs", "plan.toml", "work:a", "--follow"]
    with subprocess.Popen(argv, cwd=project.path, env=project.env, stdout=subprocess.PIPE, text=True) as logs:
        assert logs.stdout.readline() == "attempt 2\n"
        project.touch("go")
        assert logs.stdout.read() == "finished\n"
    assert run.wait() == 0

    first = project.fansup("logs", "plan.toml", "work:a", "--attempt", "1")
    assert (first.stdout, first.stderr) == ("attempt 1\n", "API Error: 529 Overloaded\n")
    assert "2 attempts" in project.fansup("logs", "plan.toml", "work:a", "--attempt", "3", code=2).stderr


def test_status_has_the_promised_shape_and_the_exit_code_tells_of_failures(project):
    project.shell('[ "$FANSUP_ITEM" -lt 7 ] || { echo "no $FANSUP_ITEM" >&2; exit 1; }', map(str, range(22)))
    events = project.events(code=1)
    status = project.status()

    states = [
        "queued",
        "running",
        "retrying",
        "done",
        "failed",
        "skipped",
        "interrupted",
        "cancelled",
        "blocked",
    ]
    assert status["counts"] == events[-1]["counts"] == dict.fromkeys(states, 0) | {"done": 7, "failed": 15}
    assert sorted(event["unit"] for event in events if event["type"] == "unit_ended") == sorted(
        project.states()
    )
    assert status.keys() >= {"schema", "live", "pid", "paused", "settings", "counts", "limits", "units"}
    fields = (
        "id phase item state reason limit attempts queued_at started_at ended_at tokens tool_calls cost_usd"
    )
    assert status["units"][0].keys() >= {*fields.split(), "error", "conversation", "cwd", "branch"}


def test_failures_that_differ_only_in_a_number_or_their_item_are_one_cause(project):
    project.shell('echo "$FANSUP_ITEM is too long: 2084$$ tokens" >&2; exit 1', ["a.py", "b.py"])
    assert "2 × exited 1: … is too long: … tokens" in project.run(code=1)


def test_a_blocked_phase_that_is_finished_by_hand_unblocks_the_next(project):
    project.plan("".join(f'[[phase]]\nname = "{name}"\nshell = "[ {name} != a ]"\n' for name in "abc"))
    project.run(code=1)
    project.ctl("done", "b")
    project.run(code=1)
    assert project.states() == {"a": "failed", "b": "done", "c": "done"}
