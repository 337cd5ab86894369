"""The engine on a real plan and journal, with no subprocess: a child is a function that writes its files."""

from contextlib import ExitStack

import anyio
import pytest

from fansup.agents.registry import load_registry
from fansup.common.time import now
from fansup.core.scheduler import Idle, Prepare, Start, Unpark
from fansup.engine.assembly import Engine
from fansup.engine.run.config import read_config
from fansup.engine.run.options import RunOptions
from fansup.journal.database import Journal
from fansup.process.child import Child


class Rig:
    def __init__(self, project, closing):
        self.project, self._closing = project, closing
        self.agents = dict(load_registry())
        self.spawned = []
        """The name of each child's folder, such as `1` or `1.check`."""
        self.behave = lambda child, argv: (0, "answer")

    def spawn(self, child, argv):
        self.spawned.append(child.folder.name)
        code, printed = self.behave(child, argv)
        child.folder.mkdir(parents=True, exist_ok=True)
        child.stdout.write_text(printed)
        (child.folder / "exit").write_text(f"{code}\n")

    def open(self, only=None, **options):
        """Start as a new supervisor would, knowing only what the last one had committed."""
        self._closing.close()
        self.project.folder.create()
        config = read_config(
            RunOptions(plan=str(self.project.path / "plan.toml"), throwaway=True, **options), self.agents
        )
        config.is_supervisor, config.only = True, only
        self.journal = self._closing.enter_context(Journal.write(config.folder))
        self.engine = engine = Engine(config, self.journal)
        self.scheduler, self.units = engine.scheduler, engine.scheduler.units
        engine.reconciler.start(now())
        return self

    async def run(self):
        """Until the scheduler has nothing more to start, or until a test calls `crash`."""
        lives = self.engine.lives
        async with anyio.create_task_group() as self.engine.background.tasks:
            self.engine.queues.start()
            while True:
                await lives.poll()
                match self.scheduler.decide(now()):
                    case Prepare() | Start() | Unpark() as entry:
                        await lives.enter(entry)
                    case Idle() if lives.under_way:
                        await anyio.sleep(0.001)
                    case Idle():
                        self.engine.store.commit()
                        await self.crash()
        return " ".join(unit.state for unit in self.units.values())

    async def crash(self):
        """Stop every coroutine where it is, as the death of the supervisor would."""
        self.engine.background.tasks.cancel_scope.cancel()
        await anyio.sleep_forever()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def rig(project, monkeypatch):
    with ExitStack() as closing:
        rig = Rig(project, closing)
        monkeypatch.setattr(Child, "spawn", lambda child, argv, *_: rig.spawn(child, argv))
        yield rig
