"""The record of a breaker's trip. Users see it as a limit, such as "limit L1"."""

from enum import StrEnum, auto

from msgspec import Struct

from fansup.core.choices import Target
from fansup.core.outcomes import ACCOUNT


class TripKind(StrEnum):
    QUOTA = auto()
    AUTH = auto()
    STREAK = auto()
    RESERVE = auto()
    OVERAGE = auto()


NEEDS_A_PERSON = frozenset({TripKind.AUTH, TripKind.STREAK})
METERED = frozenset({TripKind.RESERVE, TripKind.OVERAGE})
"""The provider still answers during these trips, so a probe costs money and its answer proves nothing."""


OF_A_PHASE = "phase "
"""With a phase's name, this is the scope of a trip for a check that cannot pass."""


def scope_of_model(model: str | None) -> str:
    """The scope of a streak that only one of a pool's models has."""
    return f"model {model}" if model else "its default model"


class Trip(Struct):
    """Times are epoch seconds."""

    id: str
    pool: str
    kind: TripKind
    message: str
    tripped_at: float
    scope: str = ACCOUNT
    resets_at: float | None = None
    closed_at: float | None = None
    families: list[str] = []
    """Other model families that the trip turned out to cover, such as that of an agent's default model."""
    advice: str = ""

    @property
    def active(self) -> bool:
        return self.closed_at is None

    def covers(self, family: str) -> bool:
        return self.scope in (ACCOUNT, family) or family in self.families

    def holds(self, target: Target) -> bool:
        return self.covers(target.family) or self.scope == scope_of_model(target.model)

    def merge(self, met: "Trip", was_probe: bool, rewords: bool = True) -> None:
        """Add a further refusal. A probe has the last word, and among other refusals the latest reset wins.

        `rewords` takes the new message even if the reset is the same.
        """
        later = (met.resets_at or 0) - (self.resets_at or 0)
        if was_probe or (self.kind not in NEEDS_A_PERSON and (later > 0 or (rewords and not later))):
            self.resets_at, self.message = met.resets_at, met.message
        self.families = self.families + [family for family in met.families if not self.covers(family)]
