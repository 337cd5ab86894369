"""The settings that the scheduler obeys. `plan.schema` documents them and holds their defaults."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Literal

from fansup.core.hours import Hours

OnLimit = Literal["wait", "manual", "exit"]


@dataclass(frozen=True)
class Backoff:
    base: float
    longest: float

    def delay(self, tries: int, rng: Random) -> float:
        """The wait after `tries` earlier ones: between half and all of `base × 2ⁿ`, within `longest`."""
        return min(self.longest, self.base * 2.0 ** min(tries, 200)) * rng.uniform(0.5, 1)


@dataclass(kw_only=True)
class Policy:
    concurrency: int
    stagger: float
    jitter: float
    adaptive: bool
    attempts: int
    backoff: Backoff
    on_limit: OnLimit
    max_wait: float
    reset_margin: float
    probe_every: float
    reserve: float | Mapping[str, float]
    """One share for every quota window, or a share for each by its name."""
    allow_overage: bool
    failure_streak: int
    fallback_after: float
    shared: bool
    budget_usd: float | None = None
    hours: Hours | None = None
    guarded: bool = False
    """A guard is asked before every attempt."""
    interactive: bool = False
    """The run began with the cockpit, so it waits for a person as long as it takes."""
    renews: bool = False
    """Changed units run again."""
    first: int | None = None
    only: Callable[[str], bool] | None = None
    """Tells by its id whether a unit may start."""
    deadline: float = math.inf
    """When the run has to end, on the monotonic clock."""

    def reserve_of(self, window: str) -> float:
        """A model's own window, such as `seven_day_opus`, has the share of the window that it is part of."""
        if not isinstance(self.reserve, Mapping):
            return self.reserve
        return next((share for name, share in self.reserve.items() if window.startswith(name)), 0)
