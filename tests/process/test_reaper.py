import subprocess

import psutil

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
