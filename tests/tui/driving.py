"""The cockpit under Textual's Pilot: on a real run, or on updates that the test makes up."""

import asyncio
import re
import socket
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress

import msgspec

from fansup.agents.registry import load_registry
from fansup.cli.host import host_for
from fansup.core.events import Setting
from fansup.core.overview import Overview
from fansup.core.states import State
from fansup.engine.reporting.snapshot import snapshot
from fansup.engine.run.options import RunOptions
from fansup.ipc.client import Client
from fansup.ipc.messages import Request, Update
from fansup.journal.database import Journal
from fansup.journal.folder import RunFolder
from fansup.tui.app import Cockpit
from fansup.tui.config import load_ui_config
from tests.units import edited, unit_with

SMALL, LARGE = (80, 24), (200, 60)


class Seat:
    """What a user sees and does."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.strips)

    @property
    def selected(self):
        return self.app.main_screen.grid.selected

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def until(self, condition, what=""):
        deadline = time.monotonic() + 40
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting for {what or 'a condition'}:\n{self.text}"
            await asyncio.sleep(0.04)
        return value

    async def sees(self, pattern):
        return await self.until(lambda: re.search(pattern, self.text), pattern)

    async def loses(self, pattern):
        await self.until(lambda: not re.search(pattern, self.text), f"the end of {pattern}")

    async def click(self, pattern, times=1):
        found = await self.sees(pattern)
        before = found.string[: found.start()].split("\n")
        await self.pilot.click(offset=(len(before[-1]), len(before) - 1), times=times)

    async def exit_reason(self):
        deadline = time.monotonic() + 40
        while self.app.return_value is None:
            assert time.monotonic() < deadline, f"it did not close:\n{self.text}"
            await asyncio.sleep(0.02)
        return self.app.return_value


@asynccontextmanager
async def seated(folder, client, stored, size=SMALL, owner=False, environ=None, page="units", **host_parts):
    config = load_ui_config({"XDG_CONFIG_HOME": str(folder.path / "config"), **(environ or {})})
    host = host_for(RunOptions(plan=str(folder.path.parents[1] / "plan.toml"), state_dir=str(folder.path)))
    app = Cockpit(
        folder, client, owner, host._replace(stored=stored, **host_parts), config, load_registry(), page
    )
    async with app.run_test(size=size, notifications=True) as pilot:
        seat = Seat(pilot)
        await seat.until(lambda: app.ui.loaded)
        yield seat


def watching(project, **options):
    folder = RunFolder.of(project.path / "plan.toml")
    return seated(folder, Client.connect(folder.socket), lambda: snapshot(folder)[0], **options)


def units(count, phase="work", **fields):
    return [unit_with(f"{phase}:u{n}", phase, f"u{n}", n, **fields) for n in range(count)]


class Stage:
    """Stands in for a supervisor, at the other end of a real client."""

    def __init__(self, path):
        self.folder = RunFolder(path / "run")
        self.folder.create()
        self.journal = Journal.write(self.folder)
        self._ours, self._theirs = socket.socketpair()
        self._ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self._heard, self._units, self._sent = b"", {}, 0
        settings = {"concurrency": Setting(4, "plan"), "stagger": Setting(0.2, "default")}
        self.overview = Overview(plan="plan.toml", pid=1, settings=settings, started_at=time.time())

    def close(self):
        self._ours.close()
        self._theirs.close()
        self.journal.__exit__()

    def send(self, message):
        self._ours.sendall(msgspec.json.encode(message) + b"\n")

    def publish(self, changed=(), events=(), **overview):
        self._units.update((unit.id, unit) for unit in changed)
        counts = Counter((unit.phase, unit.state) for unit in self._units.values() if not unit.gone)
        phases = {phase: {state: counts[phase, state] for state in State} for phase, _ in counts}
        self.overview = msgspec.structs.replace(self.overview, phases=phases, **overview)
        self.journal.commit()
        self._sent += 1
        self.send(Update(self._sent, self.overview, list(changed), list(events)))

    def set(self, unit, state, **fields):
        self.publish([edited(unit, state=state, **fields)])

    def output(self, unit, step, name, data):
        path = self.folder.step(unit.id, step) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data if isinstance(data, bytes) else data.encode())

    @property
    def commands(self):
        with suppress(BlockingIOError):
            self._heard += self._ours.recv(1 << 20, socket.MSG_DONTWAIT)
        return [msgspec.json.decode(line, type=Request).command for line in self._heard.splitlines()[1:]]

    def hang_up(self):
        self._ours.shutdown(socket.SHUT_RDWR)

    def seated(self, live=True, **options):
        client = Client(self._theirs) if live else None
        return seated(self.folder, client, lambda: snapshot(self.folder)[0], **options)
