"""A supervisor that dies, and the one that comes after it."""

import subprocess
from contextlib import suppress

import psutil
import pytest

from fansup.engine.run.lock import exclusive
from fansup.journal.database import Journal
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, ToolCall, Tools
from tests.chaos import approval_chaos, chaos, landing_chaos
from tests.project import UNTIL_GO, eventually, of_type

LOGGED = f'echo "$FANSUP_ITEM" >> ran; {UNTIL_GO}; echo "result $FANSUP_ITEM"'


@pytest.mark.slow
@pytest.mark.parametrize("worktrees", [False, True])
def test_random_kills_neither_repeat_nor_lose_a_unit(project, worktrees):
    adopted, _ = chaos(project, kills=6, seed=1, worktrees=worktrees)
    assert adopted > 0


@pytest.mark.slow
def test_random_kills_land_each_unit_once_and_never_a_tree_that_fails(project):
    landing_chaos(project, kills=3, seed=1)


@pytest.mark.slow
def test_random_kills_land_nothing_that_is_unapproved_or_rejected(project):
    assert all(approval_chaos(project, kills=4, seed=1))


def test_the_next_run_adopts_the_living_and_collects_the_ended(project):
    project.shell(LOGGED, "abc", run="concurrency = 2")
    first = project.start()
    eventually(lambda: len(project.lines("ran")) == 2)
    first.kill()
    project.touch("go-a")
    project.until(interrupted=1, running=1)
    status = project.status()
    assert (status["live"], status["pid"]) == (False, None)

    second = project.start()
    project.until(done=1, running=2)
    project.touch("go")
    assert second.wait() == 0
    assert "2 adopted" in second.output
    assert sorted(project.lines("ran")) == ["a", "b", "c"]
    assert project.results() == {f"work:{item}": f"result {item}" for item in "abc"}


def test_an_agent_lost_in_a_reboot_is_continued(project):
    def script(request):
        if not request.tool_results:
            return Tools([ToolCall("Read", {"file_path": "a"})])
        return Answer(delay=0 if "Carry on" in request.user_text else 600)

    with Provider(script) as provider:
        project.agents(provider)
        project.start()
        eventually(lambda: len(provider.requests) == 2)
        project.close()
        events = project.events()

    assert [event["outcome"] for event in of_type(events, "attempt_ended")] == ["interrupted", "done"]
    assert [event["continued"] for event in of_type(events, "attempt_started")] == [True]


def test_a_unit_whose_output_a_reboot_cut_short_is_not_done_with_a_part_of_it(project):
    project.shell(f"echo begun; {UNTIL_GO}; echo ended")
    run = project.start()
    eventually(
        lambda: (
            (project.folder.step("work:a", 1) / "stdout").exists() and project.stored().units[0].work.activity
        )
    )
    run.kill()
    for process in project.processes():
        with suppress(psutil.NoSuchProcess):
            if process.name() == "cat":
                process.suspend()
    project.touch("go")
    eventually((project.folder.step("work:a", 1) / "exit").read_text)
    project.kill_everything()

    project.run()

    assert project.results() == {"work:a": "begun\nended"}


def test_a_stored_pid_is_never_signalled(project):
    project.shell(UNTIL_GO)
    project.start()
    project.until(running=1)
    project.close()
    with subprocess.Popen(["sleep", "600"]) as stranger:
        with Journal.write(project.folder) as journal:
            journal.put("overview", journal.get("overview", dict) | {"pid": stranger.pid})
            journal.commit()
        assert not project.status()["live"]
        project.fansup("stop", "plan.toml")
        assert stranger.poll() is None
        stranger.kill()


def test_a_copy_of_the_folder_cannot_stop_the_originals_agents(project):
    project.shell(UNTIL_GO)
    run = project.start()
    project.until(running=1)
    run.kill()
    subprocess.run(["cp", "-R", project.folder.path, project.path / "copy"], check=True)
    project.fansup("stop", "plan.toml", "--state-dir", "copy")
    assert project.states() == {"work:a": "running"}


def test_a_second_supervisor_is_pointed_to_the_first(project):
    project.shell(UNTIL_GO)
    project.start()
    refusal = project.fansup("run", "plan.toml", code=2).stderr
    assert "fansup watch plan.toml" in refusal
    assert "fansup ctl plan.toml" in refusal


def test_a_timeout_stays_one_although_the_supervisor_dies_in_the_middle(project):
    project.shell("trap 'touch termed' TERM; echo x >> ran; while :; do sleep 0.02; done", more="timeout = 1")
    run = project.start()
    eventually((project.path / "termed").exists)
    run.kill()
    project.close()
    project.run(code=1)
    assert project.units()["work:a"]["error"] == "timed out after 1s"
    assert project.lines("ran") == ["x"]


def crash_and_let_it_end(project, line):
    project.shell(f"echo >> ran; {UNTIL_GO}; {line}")
    run = project.start()
    eventually(lambda: project.lines("ran"))
    run.kill()
    project.touch("go")
    eventually(lambda: not project.processes())


def test_stop_leaves_a_failure_that_nobody_saw_a_failure(project):
    crash_and_let_it_end(project, "exit 3")
    project.fansup("stop", "plan.toml")
    assert project.states() == {"work:a": "failed"}


@pytest.mark.parametrize(("ending", "flag"), [("exit 3", "--retry-failed"), ("echo old", "--rerun-changed")])
def test_the_flags_cover_a_unit_that_ended_after_the_crash(project, ending, flag):
    crash_and_let_it_end(project, ending)
    project.shell("echo new")
    project.run(flag)
    assert project.results() == {"work:a": "new"}


def test_a_dead_run_is_not_live_while_another_command_holds_its_lock(project):
    project.shell(UNTIL_GO)
    project.start().kill()
    with exclusive(project.folder, "plan.toml"):
        assert not project.status()["live"]
