"""Money: whether one more unit fits into the budget, and which running agents have to be stopped.

A unit is expected to cost what those of its phase have. Until there are many of them a prior counts as one
more sample, because cheap units end first. The estimate only keeps work from being left half done. What
bounds the spending is the ceiling, and for agents that report only at their end, the slow start.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from fansup.common.text import dollars
from fansup.core.choices import Target
from fansup.core.model import Progress, Unit
from fansup.core.phases import PhaseState
from fansup.core.records import Spending
from fansup.core.scheduler.decisions import CutOff
from fansup.core.scheduler.part import SchedulerPart
from fansup.core.scheduler.slots import Slot

CEILING = 1.1
"""Running agents are stopped at this multiple of the budget."""
_PRIOR_USD, _PRIOR_REQUESTS = 5.0, 20
"""A unit is first taken to cost this much, or that many of its dearest requests if that is less."""


@dataclass(eq=False)
class Budget(SchedulerPart):
    spent: Spending = field(default_factory=Spending)
    estimates: int = 0
    """How many units' costs have become estimates in this run, and have not been corrected since."""
    _dearest: dict[tuple[str, str], float] = field(default_factory=dict)
    """The largest cost of a request, for each phase and agent that reports them as it goes."""

    @property
    def is_spent(self) -> bool:
        return self._is_reached(self.spent.cost_usd or 0)

    def _is_reached(self, dollars: float) -> bool:
        return self.policy.budget_usd is not None and dollars >= self.policy.budget_usd - 1e-9

    def holds(self, phase: PhaseState) -> bool:
        return phase.has_cost and self.is_spent

    def note(self, slot: Slot, progress: Progress, more_usd: float | None) -> None:
        slot.has_finished = progress.finished or progress.may_be_finished
        key = slot.phase.name, slot.target.agent
        if more_usd and progress.spent.tool_calls and not progress.finished:
            self._dearest[key] = max(self._dearest.get(key, 0), more_usd)

    def has_room_for(self, phase: PhaseState, target: Target) -> bool:
        """Whether the running units and one more of this phase fit. With none running, one always does."""
        if self.policy.budget_usd is None or not phase.has_cost or not (running := self._spenders()):
            return True
        groups = defaultdict(list)
        for slot in running:
            groups[slot.phase, slot.target.agent].append(slot.unit)
        own = groups[phase, target.agent]
        # Nothing could stop an agent that reports only at its end, so their number doubles as units end.
        if (phase.name, target.agent) not in self._dearest and len(own) > len(phase.history.samples):
            return False
        expected = sum(
            self._usual(*key, units) * (len(units) + (units is own)) for key, units in groups.items()
        )
        return (self.spent.cost_usd or 0) + expected <= self.policy.budget_usd + 1e-9

    def _usual(self, phase: PhaseState, agent: str, running: list[Unit]) -> float:
        """What a unit is expected to spend from now on, however much it has spent so far."""
        dearest, samples = self._dearest.get((phase.name, agent)), phase.history.samples
        prior = _PRIOR_USD if dearest is None else min(_PRIOR_USD, _PRIOR_REQUESTS * dearest)
        ended = sum(sample.cost_usd or 0 for sample in samples)
        so_far = sum(unit.spent.cost_usd or 0 for unit in running) / max(1, len(running))
        usual = max((prior + ended) / (1 + len(samples)), ended / max(1, len(samples)), so_far)
        return usual if dearest is None else min(usual, phase.max_usd or math.inf)

    def _spenders(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.phase.has_cost and not slot.unit.work.stage]

    def overspent(self, unit: Unit) -> str | None:
        """Says so, if the unit's cost has passed its `max_usd`."""
        most, cost = (
            self.queue.phases[unit.phase].max_usd,
            (unit.spent.cost_usd or 0) - unit.retries.spent_before,
        )
        if most is None or cost <= most + 1e-9:
            return None
        return f"it has cost {dollars(cost, unit.spent.cost_estimated)}, and max_usd is {dollars(most)}"

    def cut_off(self) -> CutOff | None:
        """The agents that have to be stopped now, each named once."""
        at_the_ceiling = self._is_reached((self.spent.cost_usd or 0) / CEILING)
        slots = [
            slot
            for slot in self._spenders()
            if (at_the_ceiling or self.overspent(slot.unit))
            and not (slot.has_finished or slot.is_cut_off or slot.preparing)
        ]
        for slot in slots:
            slot.is_cut_off = True
        return CutOff([slot.unit.id for slot in slots]) if slots else None
