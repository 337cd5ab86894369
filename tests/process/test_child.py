"""A real child under its wrapper, apart from the engine."""

import secrets
import time

import psutil
import pytest

from fansup.process import output
from fansup.process.child import Child
from fansup.process.reaper import ProcessReaper
from tests.project import eventually


@pytest.fixture
def child(tmp_path, project):
    """Gives one child, or a new view of it such as a later supervisor would have."""
    mark, reaper = secrets.token_hex(8), ProcessReaper()

    def view(line=None, prompt=None):
        child = Child(tmp_path / "child", mark, reaper)
        if line:
            child.spawn(["sh", "-c", line], str(project.path), project.env, prompt)
        child.wait = lambda: eventually(
            lambda: reaper.sweep(time.monotonic()) or child.poll(time.monotonic())
        )
        return child

    return view


def test_a_child_leaves_its_output_and_its_exit_code(child):
    started = child("cat; echo oops >/dev/stderr; echo again >/dev/stderr; exit 3", b"prompt")
    exit = started.wait()
    assert (exit.code, exit.signalled) == (3, False)
    assert (output.tail(started.stdout), output.tail(started.stderr)) == ("prompt", "oops\nagain\n")


def test_a_child_that_never_began_is_lost(child):
    assert (child().began, child().wait().code) == (False, None)


def test_a_living_child_cannot_be_started_twice(child, project):
    first = child("until [ -e go ]; do sleep 0.02; done")
    with pytest.raises(BlockingIOError):
        child("true")
    project.touch("go")
    assert first.wait().code == 0


def test_a_later_supervisor_ends_a_child_with_its_descendants(child):
    started = child("sleep 600 & echo $!; wait")
    helper = psutil.Process(int(eventually(lambda: output.tail(started.stdout))))
    adopted = child()
    assert adopted.is_alive()
    adopted.end(time.monotonic())
    assert adopted.wait().signalled
    eventually(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE)
    assert not started.is_alive()
