"""The cockpit under load, in a real pseudo-terminal: `python -m benchmarks.tui`.

This process plays the supervisor, with the real server and journal. It moves units through their states
at a steady rate, and measures the cockpit, which is a child. A key's latency runs from its write until the
terminal receives the page that it turns to.
"""

import argparse
import os
import random
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from pathlib import Path

import anyio
import psutil
from msgspec.structs import force_setattr

from fansup.agents.registry import load_registry
from fansup.core.events import Setting
from fansup.core.model import Unit
from fansup.core.overview import Overview
from fansup.core.states import State
from fansup.ipc.client import Client
from fansup.ipc.server import Server
from fansup.journal.database import Journal
from fansup.journal.folder import RunFolder
from fansup.journal.rows import Attempt, TimelinePoint
from fansup.tui.app import run_cockpit
from fansup.tui.config import load_ui_config
from fansup.tui.host import Host
from tests.tui.pseudo_terminal import PseudoTerminal

CAP = 50
PUBLICATIONS = 20
"""A second, like the real supervisor's."""


def change(unit, **fields):
    """The load stands in for the scheduler, so it changes units in place."""
    for name, value in fields.items():
        force_setattr(unit, name, value)
    return unit


class Load:
    """A run that is half done. A quarter of its updates start a unit, and a quarter end one."""

    def __init__(self, folder, count, rate):
        self.folder, self.rate, self.listening = folder, rate, threading.Event()
        self.units = [Unit(f"review:src/module_{n:06}.py", "review", position=n) for n in range(count)]
        self.counts = Counter({State.QUEUED: count})
        self.waiting, self.running = deque(self.units), deque()
        self.began = time.time() - 3600

    def move(self, unit, state):
        self.counts.update({unit.state: -1})
        self.counts[state] += 1
        return change(unit, state=state)

    def start(self, journal, now):
        unit = self.move(self.waiting.popleft(), State.RUNNING)
        change(unit, attempts=1, started_at=now)
        self.running.append(unit)
        journal.put_attempt(Attempt(unit.id, 1, "claude", ["claude"], ".", "", now))
        journal.put_point(TimelinePoint(now, "start", unit.id))
        return unit

    def end(self, journal, now):
        unit = self.move(self.running.popleft(), State.FAILED if random.random() < 0.02 else State.DONE)
        change(unit, ended_at=now, error=f"{unit.id}: exit 1" if unit.state is State.FAILED else None)
        journal.put_attempt(Attempt(unit.id, 1, "claude", ["claude"], ".", "", now, outcome=unit.state.value))
        journal.put_result(unit.id, "No problems found.")
        journal.put_point(TimelinePoint(now, unit.state.value, unit.id))
        return unit

    def work(self, journal, now):
        unit = random.choice(self.running)
        activity = f"Read src/other_{random.randrange(1000)}.py"
        return change(
            unit, tokens=unit.spent.tokens + 1234, tool_calls=unit.spent.tool_calls + 1, activity=activity
        )

    async def supervise(self):
        server = Server(self.folder.socket, lambda: self.units, None, lambda: None)
        settings = {"concurrency": Setting(CAP, "plan"), "stagger": Setting(0.02, "plan")}
        with Journal.write(self.folder) as journal:
            for number in range(half := len(self.units) // 2):
                self.start(journal, now := self.began + 3600 * number / half)
                if len(self.running) > CAP:
                    self.end(journal, now)
            steps, due = deque([self.start, self.work, self.end, self.work]), time.monotonic()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(server.serve)
                while True:
                    changed = {}
                    for _ in range(self.rate // PUBLICATIONS if self.waiting else 0):
                        unit = steps[0](journal, time.time())
                        changed[unit.id] = unit
                        steps.rotate()
                    journal.commit()
                    overview = Overview(plan="plan.toml", pid=os.getpid(), why="the cap is reached")
                    overview.settings, overview.phases = settings, {"review": dict(self.counts)}
                    overview.started_at, overview.tokens = self.began, 5000 * self.counts[State.DONE]
                    server.publish(overview, changed, [])
                    self.listening.set()
                    due = max(due + (1 / PUBLICATIONS if self.rate else 1), time.monotonic() - 0.2)
                    await anyio.sleep(max(0, due - time.monotonic()))


def drain(terminal, seconds):
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        terminal.read(left)


def share_of_a_core(terminal, seconds):
    process = psutil.Process(terminal.process.pid)
    drain(terminal, 2)
    before, began = sum(process.cpu_times()[:2]), time.monotonic()
    drain(terminal, seconds)
    return f"{(sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began):.1%} of a core"


def key_latencies(terminal, presses):
    """Page down through done units, where each press draws a page of names that were not on the screen."""
    terminal.type("g")
    latencies, furthest = [], 0
    for _ in range(presses):
        drain(terminal, random.uniform(0.1, 0.3))
        terminal.type("\x1b[6~\x1b[6~" if not furthest else "\x1b[6~")
        began, seen = time.monotonic(), b""
        while (
            last := max((int(n) for n in re.findall(rb"module_(00\d{4})\.py", seen)), default=0)
        ) <= furthest:
            seen += terminal.read(1)
        latencies.append(1000 * (time.monotonic() - began))
        while more := terminal.read(0.03):
            seen += more
        furthest = max(last, *(int(n) for n in re.findall(rb"module_(00\d{4})\.py", seen)))
    return latencies[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=100_000)
    parser.add_argument("--rate", type=int, default=200, help="updates of units a second")
    parser.add_argument("--size", default="200x60")
    parser.add_argument("--seconds", type=float, default=10, help="for each measurement of CPU")
    parser.add_argument("--cockpit", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cockpit:
        folder = RunFolder(options.cockpit)
        run_cockpit(
            folder,
            Client.connect(folder.socket),
            owner=False,
            host=Host(None, lambda unit: "", lambda unit: [], None, None, None),
            config=load_ui_config(os.environ),
            agents=load_registry(),
        )
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "run"))
        folder.create()
        load = Load(folder, options.units, options.rate)
        threading.Thread(target=anyio.run, args=(load.supervise,), daemon=True).start()
        load.listening.wait()
        argv = [sys.executable, "-m", "benchmarks.tui", "--cockpit", folder.path]
        size, began = tuple(map(int, options.size.split("x"))), time.monotonic()
        with PseudoTerminal(argv, size, {**os.environ, "XDG_CONFIG_HOME": scratch}) as terminal:
            print(f"{options.units:,} units, {options.rate} updates a second, {options.size}")
            terminal.wait_for("module_")
            print(f"first frame        {time.monotonic() - began:.1f} s")
            print(f"rows, following    {share_of_a_core(terminal, options.seconds)}")
            terminal.type("v")
            print(f"tiles, following   {share_of_a_core(terminal, options.seconds)}")
            terminal.type("v")
            keys = key_latencies(terminal, 60)
            print(f"key (page down)    median {statistics.median(keys):.0f} ms, longest {max(keys):.0f} ms")
            terminal.type("a")
            load.rate = 0
            print(f"idle               {share_of_a_core(terminal, options.seconds)}")
            print(f"memory             {psutil.Process(terminal.process.pid).memory_info().rss / 1e6:.0f} MB")
            print(f"load average       {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
