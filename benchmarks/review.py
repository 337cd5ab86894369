"""The review page in a real pseudo-terminal, on a real run that has ended: `python -m benchmarks.review`.

Each unit has a worktree and waits for approval. A key's latency runs from its write until the terminal
receives the text that it leads to.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tui import drain
from tests.editing.repository import Repository
from tests.project import Project
from tests.tui.pseudo_terminal import PseudoTerminal

PRESSES = 60
WORK = (
    'n=40; [ $FANSUP_ITEM = %d ] && n=50000; seq -f "code-$FANSUP_ITEM-%%g-of-a-line-of-the-usual-length" $n'
    " >$FANSUP_ITEM.txt; echo answer-$FANSUP_ITEM."
)


def latencies(terminal, key, *texts):
    """Press a key, and return the milliseconds until each text has arrived."""
    terminal.type(key)
    began, seen, times = time.monotonic(), b"", []
    for text in texts:
        while text.encode() not in seen:
            assert time.monotonic() < began + 60, f"{text} never arrived"
            seen += terminal.read(1)
        times.append(1000 * (time.monotonic() - began))
    return times


def show(name, times):
    print(f"{name:42} median {statistics.median(times):4.0f} ms, longest {max(times):4.0f} ms")


def step_through(terminal, key, name, numbers):
    times = []
    for number in numbers:
        drain(terminal, 0.25)
        times.append(latencies(terminal, key, f"answer-{number}.", f"code-{number}-1-"))
    show(f"{name}: the answer", [answer for answer, _ in times])
    show(f"{name}: the diff", [diff for _, diff in times])


def long_diff(terminal, number):
    """The last unit has the long diff. A jump to it finds that unread."""
    answer, diff = latencies(terminal, "G", f"answer-{number}.", f"code-{number}-1-")
    print(f"{'50,000 lines, not read ahead':42} the answer {answer:.0f} ms, the diff {diff:.0f} ms")
    terminal.type("\t")
    times = []
    for key, line in [("G", 50_000), ("g", 1)] * 10:
        drain(terminal, 0.25)
        times += latencies(terminal, key, f"code-{number}-{line}-")
    show("50,000 lines, from end to end", times)


def while_it_is_read(terminal, number):
    """Opening the page again makes it read the long diff anew. Meanwhile the help is opened and closed."""
    times = []
    for _ in range(10):
        terminal.type("VV")
        for key, text in [("?", "Steer the run"), ("?", f"answer-{number}.")] * 3:
            drain(terminal, 0.02)
            times += latencies(terminal, key, text)
    show("another page, while those are read", times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=1000)
    parser.add_argument("--size", default="200x60")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch), fork=False)
        project.shell(
            WORK % (options.units - 1), range(options.units), more="worktree = true\napprove = true"
        )
        Repository(project, {})
        project.start().wait(timeout=3000)
        measure(project, options)


def measure(project, options):
    argv, size = [sys.executable, "-m", "fansup", "review"], tuple(map(int, options.size.split("x")))
    with PseudoTerminal(argv, size, project.env, project.path) as terminal:
        print(f"{options.units:,} units, {options.size}")
        show("the first diff", latencies(terminal, "", "code-0-1-"))
        step_through(terminal, "j", "next unit", range(1, PRESSES))
        step_through(terminal, "y", "approve", range(PRESSES, 2 * PRESSES))
        long_diff(terminal, options.units - 1)
        while_it_is_read(terminal, options.units - 1)
        print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
