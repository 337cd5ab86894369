"""What the benchmarks share: a scratch project, a stopwatch, and Markdown tables."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.project import Project

# A process of its own, because a child's peak memory starts at its parent's.
_MEASURE = """
import os, sys, time
started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.monotonic() - started, usage.ru_maxrss, usage.ru_utime + usage.ru_stime, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process."""
    cpu_seconds: float


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="fansup-bench-") as folder:
        project = Project(Path(folder), fork=False)
        (project.path / "home").mkdir()
        try:
            yield project
        finally:
            project.close()


def timed(project, *argv, code=0):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    usage = project.path / "usage"
    measure = [sys.executable, "-IS", "-c", _MEASURE, usage]
    ended = subprocess.run([*measure, *argv], cwd=project.path, env=project.env, **quiet)
    assert code is None or ended.returncode == code, f"{argv} exited {ended.returncode}"
    seconds, peak, cpu = map(float, usage.read_text().split())
    return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, cpu)


def parallel():
    return shutil.which("parallel") or sys.exit("GNU parallel is needed: apt-get install parallel")


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
