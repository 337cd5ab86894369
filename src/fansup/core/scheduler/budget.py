"""The run's budget: what has been spent, and whether one more unit may start."""

from dataclasses import dataclass, field

from fansup.core.records import Spending
from fansup.core.scheduler.part import SchedulerPart

_UNKNOWN_COST = 5.0
"""What the budget sets aside for an agent's unit, in dollars, until one of its phase has ended."""


@dataclass(eq=False)
class Budget(SchedulerPart):
    spent: Spending = field(default_factory=Spending)
    estimates: int = 0
    """How many units' costs have become estimates in this run, and have not been corrected since."""

    @property
    def is_spent(self) -> bool:
        return self._is_reached(self.spent.cost_usd or 0)

    @property
    def is_taken(self) -> bool:
        """Whether the running units are expected to spend all that is left."""
        if self.policy.budget_usd is None:
            return False
        expected = self.spent.cost_usd or 0
        for slot in self.slots.values():
            phase, unit = slot.phase, slot.unit
            if not (phase.unstructured or unit.work.stage):
                usual = phase.history.mean_cost if phase.history.samples else _UNKNOWN_COST
                expected += max(0, usual - (unit.spent.cost_usd or 0))
        return self._is_reached(expected)

    def _is_reached(self, dollars: float) -> bool:
        return self.policy.budget_usd is not None and dollars >= self.policy.budget_usd - 1e-9
