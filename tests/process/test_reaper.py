import signal
import subprocess

import psutil
import pytest

from fansup.process.reaper import MARK, ProcessReaper
from tests.project import eventually

NEST = 'if [ $1 = 0 ]; then touch ready; sleep 600; else sh nest $(($1 - 1)); fi\ntouch "went on"\n'


def test_a_shell_is_ended_before_its_child_and_runs_no_further_command(project, monkeypatch):
    def terminate_slowly(process):
        """As on a busy machine: whatever this signal sets off happens before the next is sent."""
        terminate(process)
        eventually(lambda: process not in project.processes())

    terminate, mark = psutil.Process.terminate, str(project.path)
    monkeypatch.setattr(psutil.Process, "terminate", terminate_slowly)
    project.write("nest", NEST)
    env = project.env | {MARK: mark}
    with subprocess.Popen(["sh", "nest", "8"], cwd=project.path, env=env, start_new_session=True):
        eventually((project.path / "ready").exists)
        reaper = ProcessReaper()
        reaper.terminate(mark, 0)
        eventually(lambda: reaper.sweep(reaper.due) or not reaper.is_pending())

    assert not (project.path / "went on").exists()
    assert not project.processes()


@pytest.mark.parametrize("error", [SystemError, OSError])
def test_one_process_that_cannot_be_read_does_not_stop_the_sweep(monkeypatch, error):
    def ppid(process, real=psutil.Process.ppid):
        if process.pid != child.pid:
            raise error
        return real(process)

    with subprocess.Popen(["/bin/sleep", "600"], env={MARK: "unreadable/1"}, start_new_session=True) as child:
        monkeypatch.setattr(psutil.Process, "ppid", ppid)
        reaper = ProcessReaper()
        reaper.terminate("unreadable/1", 0)
        reaper.sweep(0)
        assert child.wait(10) == -signal.SIGTERM
