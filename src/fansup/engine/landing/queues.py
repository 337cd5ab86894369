"""Finding the queue for a unit, and telling the supervisor when the queues cannot go on."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from fansup.common.errors import UserError
from fansup.common.records import replace
from fansup.core.overview import MergeQueue
from fansup.engine.landing.audit import missing_work, no_longer_carried
from fansup.engine.landing.entry import Entry
from fansup.engine.landing.merge_queue import Queue
from fansup.engine.run.part import EnginePart
from fansup.engine.stages.context import StageContext, commit_message
from fansup.engine.stages.step import Aborted, Rejected, StepRunner
from fansup.engine.worktrees.git import Git
from fansup.engine.worktrees.paths import QUEUE_WORKTREES, folder_in
from fansup.journal.folder import slug


@dataclass(eq=False)
class Queues(EnginePart):
    _queues: dict[tuple[Path, str], Queue] = field(default_factory=dict)
    _repositories: dict[Path, Path | None] = field(default_factory=dict)
    _finding: anyio.Lock = field(default_factory=anyio.Lock)

    def start(self) -> None:
        if any(phase.spec.land for phase in self.config.plan.phases.values()):
            self._warn(missing_work(self.config.plan, self.scheduler.units.values()))
            for source in no_longer_carried(self.config.plan, self.scheduler.units.values()):
                self.scheduler.records.put(source, replace(source.checkout, landed_head=None))

    async def _audit(self) -> None:
        found = missing_work(self.config.plan, list(self.scheduler.units.values()))
        self._warn(await anyio.to_thread.run_sync(lambda: list(found)))

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.events.warn(warning)

    async def land(self, context: StageContext) -> None:
        """Returns once the unit's work is on the branch. Raises Rejected, Aborted or UserError otherwise."""
        unit, queue = context.unit, await self._queue_for(context)
        if context.steps.intent:
            raise Aborted
        queue.enter(
            entry := Entry(context, commit_message(self.scheduler, unit, context.job, context.result))
        )
        await entry.left.wait()
        # Running the command again would drop what the user did.
        if isinstance(entry.failure, Rejected) and unit.work.by_hand and not context.phase.spec.agent:
            raise UserError(str(entry.failure))
        if entry.failure:
            raise entry.failure

    async def _queue_for(self, context: StageContext) -> Queue:
        origin, branch = context.job.cwd, context.phase.spec.land or ""
        async with self._finding:
            if origin not in self._repositories and origin.is_dir():
                self._repositories[origin] = await anyio.to_thread.run_sync(Git(origin).common_dir)
        if not (found := self._repositories.get(origin) or context.unit.checkout.repository):
            raise UserError(f"it cannot land, because {origin} is not in a git repository")
        if (key := (Path(found), branch)) not in self._queues:
            self._queues[key] = queue = self._new(*key)
            self.background.start(queue.serve(self.background.wake))
        return self._queues[key]

    def _new(self, repository: Path, branch: str) -> Queue:
        config, children, journal = self.config, self.children, self.store.journal
        owner = f"#land {branch} {os.path.relpath(repository, config.folder.path)}"
        parent = (
            folder_in(config.worktree_dir, children.run_id)
            if config.worktree_dir
            else config.folder.worktrees
        )
        path = parent / slug(owner)
        journal.put(
            QUEUE_WORKTREES,
            (journal.get(QUEUE_WORKTREES, dict[str, str]) or {}) | {str(path): str(repository)},
        )
        steps = StepRunner(owner, children, self.scheduler, self.events)
        return Queue(
            branch, repository, path, steps, self.scheduler, self.events, self.store, children, self._audit
        )

    def withdraw(self, id: str) -> None:
        for queue in self._queues.values():
            queue.withdraw(id)

    def try_again(self) -> bool:
        """Returns whether any queue was held."""
        for queue in (held := [queue for queue in self._queues.values() if queue.held]):
            queue.wake()
        return bool(held)

    @property
    def stuck(self) -> int:
        return sum(queue.stuck for queue in self._queues.values())

    @property
    def states(self) -> list[MergeQueue]:
        return [queue.state for queue in self._queues.values()]
