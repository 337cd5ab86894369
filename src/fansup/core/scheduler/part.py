"""What the parts of the scheduler have in common."""

from dataclasses import dataclass
from random import Random

from fansup.core.events import EventQueue
from fansup.core.policy import Policy
from fansup.core.scheduler.pools.pool import Pools
from fansup.core.scheduler.slots import Slots
from fansup.core.scheduler.unit_queue import UnitQueue


@dataclass(eq=False)
class SchedulerPart:
    """A subclass adds the other parts that it calls, which are always below it."""

    policy: Policy
    queue: UnitQueue
    slots: Slots
    pools: Pools
    events: EventQueue
    rng: Random
