"""Pacing starts against a limit that does not hold refusals against its caller.

A fixed gap between starts has to be safe, so it is always somewhat too wide, and it cannot tell when a limit
rises or a spell of 529s ends. Pressing offers the provider about twice what it has lately served, and pauses
briefly at each refusal. The provider is then never idle for long, however its limit changes.

Some providers count refused requests too, and pressing would keep those shut. So it begins as a test, with
shorter pauses. The test is passed if starts are accepted amid the refusals.
"""

from collections.abc import Sequence

from msgspec import Struct

from fansup.core.pacing import tuning


class Pressure(Struct):
    served_every: float
    """The mean time between accepted starts. It falls at once, and rises slowly, so a spell barely counts."""
    served_at: float
    gap: float
    resume_at: float = 0
    drought: int = 0
    """How many refusals there were since a start was last accepted."""
    recoveries: int = 0
    """How often a start was accepted after a refusal."""

    @property
    def is_harmless(self) -> bool:
        return self.recoveries >= tuning.RECOVERIES

    def refused(self, now: float, noise: float) -> None:
        """The pauses between two accepted starts must add up to less than their usual distance.

        Otherwise random refusals would lower the served rate, which would lengthen the pauses in turn.
        """
        share = (
            max(tuning.PAUSE / (1 + self.drought / 3), tuning.SHORT_PAUSE)
            if self.is_harmless
            else tuning.SHORT_PAUSE
        )
        pause = self.served_every * share * (1 - noise)
        self.gap = min(max(self.gap * tuning.WIDEN, pause * tuning.NARROWEST), pause)
        self.resume_at, self.drought = now + pause, self.drought + 1

    def accepted(self, now: float, starts: Sequence[float]) -> None:
        """`starts` are the times of the latest accepted starts."""
        self.recoveries += self.drought > 0
        self.drought, self.served_at, self.gap = 0, now, self.gap * tuning.NARROW
        if len(starts) > tuning.FEWEST_REFUSALS and starts[-1] > starts[0]:
            mean = (starts[-1] - starts[0]) / (len(starts) - 1)
            self.served_every = min(self.served_every * tuning.DRIFT, mean)

    def is_shut_out(self, now: float, burst: int) -> bool:
        """Whether nothing was accepted for longer than the limit's own window would explain."""
        refusals, gaps = tuning.SHUT_OUT_AFTER_TEST if self.is_harmless else tuning.SHUT_OUT
        seconds = gaps * self.served_every
        if self.is_harmless:
            seconds = max(seconds, 2 * tuning.LONGEST_GAP)
        else:
            seconds += min(tuning.WINDOW * burst * self.served_every, tuning.LONGEST_GAP)
        return self.drought >= refusals and now - self.served_at > seconds
