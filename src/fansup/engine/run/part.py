"""What the parts of the engine have in common."""

from dataclasses import dataclass

from fansup.core.events import EventQueue
from fansup.core.scheduler import Scheduler
from fansup.engine.run.background import Background
from fansup.engine.run.children import Children
from fansup.engine.run.config import RunConfig
from fansup.engine.run.store import Store


@dataclass(eq=False)
class EnginePart:
    """A subclass adds the other parts that it calls, which are always below it."""

    config: RunConfig
    scheduler: Scheduler
    events: EventQueue
    store: Store
    children: Children
    background: Background
