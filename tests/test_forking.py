"""The tests' own stand-in for `subprocess.Popen`."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import forkserver

from tests.forking import Forked


def test_every_thread_that_waits_gets_the_exit_code(project, monkeypatch):
    def read_slowly(descriptor, read=forkserver.read_signed):
        """The delay lets a second thread find the pipe readable before the first has emptied it."""
        time.sleep(0.1)
        return read(descriptor)

    os.mkfifo(never_written := project.path / "stdin")
    process = Forked(["--help"], project.path, project.env, (never_written, os.devnull, os.devnull))
    monkeypatch.setattr(forkserver, "read_signed", read_slowly)
    with ThreadPoolExecutor(2) as threads:
        waits = [threads.submit(process.wait, 60) for _ in range(2)]
        process.kill()

    assert [*(wait.result() for wait in waits), process.poll()] == [-signal.SIGKILL] * 3
