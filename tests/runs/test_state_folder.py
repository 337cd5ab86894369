"""The run's own files change under it."""

import errno
import fcntl
import shutil
import signal
import subprocess

import pytest

from fansup.common.errors import UserError
from fansup.core.commands import Cancel
from fansup.engine.run.lock import exclusive
from fansup.ipc.client import Client
from fansup.process import locks
from tests.editing.repository import Repository
from tests.project import FANSUP, UNTIL_GO, eventually

LOGGED = "echo $FANSUP_ITEM >>ran.log; echo result"


def test_git_clean_in_the_checkout_stops_the_run_and_loses_no_result(project):
    Repository(project, {})
    clean = "[ $FANSUP_ITEM != c ] || [ -e go ] || git clean -qfdx -e /ran.log -e /plan.toml"
    project.shell(f"{LOGGED}; {clean}", "abcde", run="concurrency = 1")

    output = project.run(code=75)

    assert f"the state folder {project.folder.path} was deleted" in output
    assert "ulimit" not in output
    assert project.lines("ran.log") == ["a", "b", "c"]
    assert project.results() == {"work:a": "result", "work:b": "result"}
    project.fansup("stop", "plan.toml")
    project.touch("go")
    project.run()
    assert project.lines("ran.log") == ["a", "b", "c", "c", "d", "e"]


def started(project):
    """A run with `a` done and `b` at work."""
    project.shell(f"{LOGGED}; {UNTIL_GO}", "abc", run="concurrency = 1")
    project.touch("go-a")
    run = project.start()
    eventually(lambda: project.lines("ran.log") == ["a", "b"])
    return run


@pytest.mark.parametrize("name", ["journal.db", "journal.db-wal", "lock", "."])
def test_a_file_that_is_deleted_under_a_live_run_is_written_back(project, name):
    run = started(project)
    # A supervisor that wrote back while `rm` is at work would make that fail.
    run.signal(signal.SIGSTOP)
    subprocess.run(["rm", "-r", (project.folder.path / name).resolve()], check=True)
    run.signal(signal.SIGCONT)

    assert run.wait() == 75
    assert "was deleted" in run.output
    assert project.states() == {"work:a": "done", "work:b": "interrupted", "work:c": "queued"}
    assert project.results() == {"work:a": "result"}
    assert not project.processes()


def test_a_project_that_is_deleted_is_not_made_again(project):
    run = started(project)
    with open(project.path / ".run-0.log") as log:
        shutil.rmtree(project.path.rename(project.path.with_name("trash")), ignore_errors=True)
        assert run.wait() == 75
        assert "The run stops, because the state folder" in log.read()
    assert not project.path.exists()


def test_the_agents_of_a_folder_that_is_moved_are_left_for_the_next_run(project):
    run = started(project)
    project.folder.path.rename(project.path / "elsewhere")

    assert run.wait() == 75
    assert "was moved" in run.output
    project.touch("go")
    project.run("--state-dir", "elsewhere")
    assert project.lines("ran.log") == ["a", "b", "c"]


def test_a_journal_that_is_emptied_under_a_live_run_stops_it(project):
    run = started(project)
    project.folder.journal.write_bytes(b"")

    assert run.wait() == 75
    assert "journal.db was damaged" in run.output
    assert not project.processes()


def test_a_unit_that_deletes_its_own_output_is_not_launched_without_end(project):
    project.shell(f"{LOGGED}; rm -r .fansup/plan/units")

    assert "its output was deleted from the state folder (3 times)" in project.run(code=1)
    assert len(project.lines("ran.log")) == 3


def test_a_run_whose_large_result_was_deleted_does_not_exit_0(project):
    project.shell("head -c 2000000 /dev/zero")
    project.run()
    shutil.rmtree(project.folder.step("work:a", 1))

    assert "its result was deleted" in project.run(code=1)
    project.run("--retry-failed")
    assert len(project.results()["work:a"]) == 2_000_000


@pytest.mark.parametrize(("damage", "said"), [(": >", "it is empty"), ("rm", "it is missing")])
def test_a_journal_that_is_empty_or_missing_is_refused_and_nothing_runs_again(project, damage, said):
    project.shell(LOGGED)
    project.run()
    subprocess.run(f"{damage} journal.db", shell=True, cwd=project.folder.path, check=True)

    for verb in "run", "status", "results":
        assert f"is damaged: {said}" in project.fansup(verb, "plan.toml", code=2).stderr
    assert project.lines("ran.log") == ["a"]
    assert "The old run is now in" in project.run("--fresh")


@pytest.mark.parametrize(
    "damage", ["rm journal.db-*; echo junk >journal.db", ": >journal.db", "rm -r ../plan"]
)
def test_stop_finds_the_agents_without_a_supervisor_or_a_journal(project, damage):
    started(project).kill()
    subprocess.run(damage, shell=True, cwd=project.folder.path, check=True)

    assert "fansup stop plan.toml" in project.fansup("run", "plan.toml", "--fresh", code=2).stderr
    assert "Ended 1 process group" in project.fansup("stop", "plan.toml").stdout
    assert not project.processes()


def test_stop_ends_the_agents_of_a_suspended_supervisor_and_a_late_command_is_dropped(project):
    run = started(project)
    run.signal(signal.SIGSTOP)
    with Client.connect(project.folder.socket) as client, pytest.raises(UserError, match="did not answer"):
        client.ask(Cancel(("work:c",)), patience=0.01)

    assert "Ended 1 process group without it" in project.fansup("stop", "plan.toml", code=2).stderr
    assert [process.pid for process in project.processes()] == [run.process.pid]
    run.signal(signal.SIGCONT)

    assert run.wait() == 75
    assert project.states()["work:c"] != "cancelled"


def test_a_disk_that_fills_as_the_last_units_end_is_waited_for(project):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    project.shell(f"head -c 900000 /dev/zero | tr '\\0' x; echo >>ran.log; {UNTIL_GO}", "abc")
    (project.path / ".fansup").mkdir()
    wait = "until [ -e {} ]; do sleep 0.02; done".format
    # One page stays free for each unit's exit code.
    fill = "cat /dev/zero >.fansup/filler; truncate -s -16384 .fansup/filler; touch go"
    helper = f"({wait('fill')}; {fill}; {wait('free')}; rm .fansup/filler) 2>&- &"
    script = (
        f'mount -t tmpfs -o size=12m none .fansup || exit; {helper} "$@" && {FANSUP} results plan.toml --json'
    )
    run = project.start(prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    eventually(lambda: len(project.lines("ran.log")) == 3)
    project.touch("fill")

    run.says("the journal cannot be written")
    assert "Finished" not in run.output
    project.touch("free")

    assert run.wait() == 0
    assert [len(row["result"]) for row in run.events()] == [900_000] * 3


PROMPTED = '[[phase]]\nname = "work"\nshell = "cat; [ $FANSUP_ITEM != 1 ] || mv prompts away"\n'
ITEMS = f"for_each = {list(range(40))}\n"


def test_a_prompt_file_that_is_away_for_a_while_fails_no_unit(project):
    project.write("prompts/all.md", "Do {{ item }}.")
    project.plan(PROMPTED + ITEMS + 'prompt_file = "prompts/all.md"', run="concurrency = 1")

    project.run()

    assert list(project.results().values()) == [f"Do {number}." for number in range(40)]


@pytest.mark.parametrize("more", ["", 'setup = "true"'])
def test_prompt_files_that_have_all_gone_pause_the_run(project, more):
    for number in range(40):
        project.write(f"prompts/{number}.md", "Do it.")
    project.plan(PROMPTED + ITEMS + 'prompt_file = "prompts/{{ item }}.md"\n' + more, run="concurrency = 1")

    assert "has gone since the run began" in project.run(code=75)
    assert "failed" not in project.states().values()
    (project.path / "away").rename(project.path / "prompts")
    project.run()


def test_a_file_system_without_locks_is_named_with_the_remedy(project, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with (
        pytest.raises(UserError, match=r"cannot lock files .* --state-dir"),
        exclusive(project.folder, "plan"),
    ):
        pass
    assert not locks.is_held(project.folder.lock)


def test_the_journal_of_a_run_on_another_host_is_not_opened(project):
    project.shell("true")
    project.run()
    with exclusive(project.folder, "plan.toml"):
        project.folder.lock.write_text("login2")
        assert "is running on login2" in project.fansup("status", "plan.toml", code=2).stderr
    assert project.states() == {"work:a": "done"}
    project.fansup("status", "plan.toml")
