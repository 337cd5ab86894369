"""A cap for agents that make many requests, and retry them.

Under a limit, the agents that are too many spend their time waiting to retry. The cap takes away only
that time: if 64 run and half of their time goes to retries, 32 would be served as much. Heavy random
refusals waste time too, so each cut is an experiment. If less is served and no smaller share is refused,
the cut is undone, and that share is the background from then on.
"""

import math

from msgspec import Struct, field

from fansup.core.pacing import tuning


class Round(Struct):
    """What happened while some dozens of requests were served."""

    seconds: float = 0
    agent_seconds: float = 0
    wasted_seconds: float = 0
    served: int = 0
    refused: int = 0
    refused_midway: bool = False
    """A throttle came, or an agent at work was refused. If not, the limit is on starts, and no cap helps."""

    @property
    def running(self) -> float:
        return self.agent_seconds / self.seconds

    @property
    def odds(self) -> float:
        return self.refused / self.served


class Capped(Struct, tag=True):
    cap: int


class Cutting(Struct, tag=True):
    """The cap has been lowered, and it is not yet known whether that helps."""

    cap: int
    before: Round
    undo: Capped | None


class LoadLimiter(Struct):
    mode: Capped | Cutting | None = None
    round: Round = field(default_factory=Round)
    background: float = 0
    """Refusals for each served request that slowing down did not prevent."""
    last_waste: float = 0
    calm_rounds: int = 0

    def review(self) -> None:
        """Set the cap, if the round is complete."""
        this = self.round
        if not this.agent_seconds or this.served < max(tuning.ROUND, 2 * this.running):
            return
        self.round, self.background = Round(), self.background * tuning.FADE
        if isinstance(mode := self.mode, Cutting):
            left = this.running / mode.before.running
            served = this.served / this.seconds / (mode.before.served / mode.before.seconds)
            if this.odds < tuning.CLEARLY_FEWER * mode.before.odds:
                self.mode = Capped(mode.cap)
            elif left < tuning.AUDIT_AT and served <= math.sqrt(left):
                self.mode, self.background = mode.undo, this.odds
                return
        ordinary = this.odds * tuning.CLEARLY_FEWER < self.background
        waste = 0 if ordinary or not this.refused_midway else min(1, this.wasted_seconds / this.agent_seconds)
        # A first cut takes two bad rounds, since the first may have been served from a full bucket.
        lasting, self.last_waste = min(waste, self.last_waste), waste
        if self.mode or lasting >= tuning.FIRST_CUT:
            self._set_cap(this, waste)

    def _set_cap(self, this: Round, waste: float) -> None:
        self.calm_rounds = self.calm_rounds + 1 if waste < tuning.HEADROOM / 2 else 0
        headroom = tuning.HEADROOM + tuning.GROWTH * max(0, self.calm_rounds - 1)
        wanted = this.running * (1 - waste) * (1 + headroom) + tuning.SPARE
        cap = math.ceil(wanted)
        if wanted < this.running and not isinstance(self.mode, Cutting):
            self.mode = Cutting(cap, this, self.mode)
        elif self.mode:
            self.mode.cap = cap if wanted < this.running else max(cap, self.mode.cap)
