"""Failures that may be the provider's fault, and the controls that settle whose they are.

A control is a launch that belongs to no unit: a one-line prompt for an agent, or a command's `probe`.
"""

from dataclasses import dataclass, field

from fansup.core.model import Unit
from fansup.core.outcomes import Finding
from fansup.core.scheduler.decisions import Control
from fansup.core.scheduler.slots import Slot

MOST_IN_DOUBT = 16
"""With that many failures awaiting a control, no more units start until it has ended."""


@dataclass
class Case:
    """A failure in doubt."""

    slot: Slot
    failed_at: float
    awaits_control: bool
    """This is false once a control could not tell. Another unit's success then settles the failure."""


@dataclass
class Doubts:
    """The open cases of one pool, and its one control at a time."""

    cases: dict[str, Case] = field(default_factory=dict)
    control: Control | None = None
    covered: list[Case] = field(default_factory=list)
    """The cases that the running control will settle: those of its lane that were open at its start."""
    cleared: bool = False
    """The guard has allowed the next control."""
    recheck: Unit | None = None
    """A unit succeeded while controls failed, so one more control is due, to test the controls themselves."""
    unreliable: bool = False
    """The last control failed although units succeed."""
    finding: Finding | None = None
    """What the last control showed."""

    @property
    def sample(self) -> Unit | None:
        """The first unit whose failure awaits a control."""
        return next((case.slot.unit for case in self.cases.values() if case.awaits_control), None)

    @property
    def known(self) -> bool:
        """Whether `status` has any doubt or finding to show."""
        return bool(self.cases or self.finding)

    @property
    def crowded(self) -> bool:
        return len(self.cases) >= MOST_IN_DOUBT and self.sample is not None
