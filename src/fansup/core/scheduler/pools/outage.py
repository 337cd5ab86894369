"""A spell in which a provider serves nobody, and whose turn it is to find out whether it is over."""

from dataclasses import dataclass, field

from fansup.common.time import Now
from fansup.core.error_text import suggest_rule
from fansup.core.model import Unit
from fansup.core.scheduler.pools.breaker import Probes

OUTAGE_UNITS = 3
"""That many different units must fail, with no success in between, before the provider is blamed."""
SECOND_OPINION = 4
"""Of that many probes, one is of the other kind: a unit among controls, or a control among units."""


@dataclass
class Outage:
    since: Now
    evidence: str
    explained: bool
    """The provider's words are known, such as those of a 529."""
    sample: Unit | None = None
    """The unit that controls are modelled on. With None, only units probe."""
    led_by_controls: bool = False
    accepted_before: int | None = None
    """For an outage of quick refusals: how many starts the pacer had seen accepted when it began."""
    probes: Probes = field(default_factory=Probes)

    @property
    def rule(self) -> str | None:
        return None if self.explained else suggest_rule(self.evidence)

    @property
    def wants_control(self) -> bool:
        """Whether the next probe is a control. Either kind can mislead, so the other gets a turn too."""
        second_opinion = self.probes.misses % SECOND_OPINION == 0
        return self.sample is not None and self.led_by_controls != second_opinion
