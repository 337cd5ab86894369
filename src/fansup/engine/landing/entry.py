"""A unit's place in a merge queue."""

from dataclasses import dataclass, field
from pathlib import Path

import anyio

from fansup.engine.stages.context import StageContext
from fansup.engine.worktrees.paths import path_of
from fansup.plan.units.ids import digest


@dataclass(eq=False)
class Entry:
    context: StageContext
    message: str
    commit: str = ""
    head: str = ""
    """The commit that stands for the unit in the present batch, and the one that it was made from."""
    is_deferred: bool = False
    """It changes a file in which another unit is resolving a conflict."""
    failure: Exception | None = None
    left: anyio.Event = field(default_factory=anyio.Event)

    @property
    def id(self) -> str:
        return self.context.unit.id

    @property
    def prefix(self) -> str:
        """The unit's directory, from the top of its worktree."""
        unit = self.context.unit
        cwd, top = Path(unit.checkout.cwd or ""), path_of(self.context.config.folder, unit)
        return str(cwd.relative_to(top)) if cwd.is_relative_to(top) else "."

    @property
    def check_key(self) -> str:
        """Units with the same key have the same check, which one of them runs for all."""
        return digest([self.context.job.check, self.prefix])

    @property
    def setup_key(self) -> str:
        return digest([self.context.job.setup, self.prefix])
