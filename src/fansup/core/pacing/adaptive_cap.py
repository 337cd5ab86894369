"""A concurrency cap for agents that make many requests, and retry them.

Under a limit, the agents that are too many spend their time waiting to retry. The cap takes away only
that time, and it keeps three rules.

- The cap is always above the number of agents that the served rate keeps busy. By Little's law, that is
  the rate times an agent's time from one answer to the next when it is not refused.
- A cut is kept only while as much is served as with more agents. Random refusals and very tight limits
  serve less to fewer agents, so there the cap goes back up.
- When refusals stop, the provider has room, and the cap grows with every few answers.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Self

from msgspec import Struct, field
from msgspec.structs import astuple

from fansup.core.pacing import tuning


class Round(Struct):
    """What happened while some dozens of requests were served. Rounds can be added up."""

    seconds: float = 0
    agent_seconds: float = 0
    awake_seconds: float = 0
    """The part of `agent_seconds` that was not spent in a long backoff."""
    working_seconds: float = 0
    """The part of `agent_seconds` in which the agent's latest request had not been refused."""
    served: int = 0
    turns: int = 0
    """How many answers followed the same agent's last answer with no refusal between them."""
    turn_seconds: float = 0
    retried: int = 0
    """How many answers followed the same agent's last answer only after a refusal."""
    limited: int = 0
    """How many refusals a limit on starts cannot explain."""
    cut_off: int = 0
    """How many agents exited on a 429. They were too many, although they no longer count as running."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def running(self) -> float:
        return self.agent_seconds / self.seconds

    @property
    def rate(self) -> float:
        return self.served / self.seconds


class Capped(Struct, tag=True):
    cap: int


class Cutting(Capped, tag=True):
    """This means the same as `Capped`. Only an account store of the first release holds its tag."""


class LoadLimiter(Struct):
    mode: Capped | Cutting | None = None
    round: Round = field(default_factory=Round)
    rounds: list[Round] = []
    """The latest rounds that were under a cap or called for one, oldest first."""
    crowded: bool = False
    """The last round had far more agents running than it kept busy."""
    turn: float = 0
    """An agent's mean time from one answer to the next when it is not refused, or zero if unknown."""
    calm: int = 0
    """How many requests were served since the last refusal."""

    def elapse(self, seconds: float, running: int, awake: int, working: int) -> None:
        if running:
            self.round.seconds += seconds
            self.round.agent_seconds += seconds * running
            self.round.awake_seconds += seconds * awake
            self.round.working_seconds += seconds * working

    def refused(self, limited: bool) -> None:
        self.round.limited += limited
        self.calm = 0

    def served(self, first: bool, retried: bool, seconds: float) -> None:
        """Record an answer. It came `seconds` after the agent's start, last answer or last refusal."""
        this = self.round
        this.served, self.calm = this.served + 1, self.calm + 1
        if not first and retried:
            this.retried += 1
        elif not first:
            this.turns, this.turn_seconds = this.turns + 1, this.turn_seconds + seconds
        if self.mode and self.calm > max(tuning.ROUND, self.mode.cap):
            self.mode.cap += self.calm % tuning.GROW_EVERY == 0
        if this.seconds and this.served >= max(tuning.ROUND, this.running):
            self.round = Round()
            self._review(this)

    def _review(self, this: Round) -> None:
        rounds = [*self.rounds, this][-tuning.ROUNDS :]
        whole, lately = sum(rounds, Round()), sum(rounds[-tuning.LATELY :], Round())
        self.turn = whole.turn_seconds / whole.turns if whole.turns else 0
        # Little's law misses an agent that makes one long request, so the agents at work are counted too.
        busy = max(max(whole.rate, lately.rate) * self.turn, lately.working_seconds / lately.seconds)
        floor = max(tuning.LEAST_CAP, busy + tuning.SPARE)
        # A first cut takes two crowded rounds, because the first may have been served from a full bucket.
        worth_a_cut = tuning.CROWDED * (this.running + this.cut_off)
        was_crowded, self.crowded = self.crowded, this.limited > 0 and floor < worth_a_cut
        if not (self.mode or (was_crowded and self.crowded)):
            return
        self.rounds, wanted = rounds, max(floor, _needed(rounds))
        if len(rounds) == tuning.ROUNDS and wanted > tuning.FEWER * max(one.running for one in rounds):
            # The rounds from before the cut have expired. Try more agents, in case they are now served more.
            wanted /= tuning.CROWDED
        if self.mode:
            self.mode.cap = max(math.ceil(wanted), 0 if this.limited else self.mode.cap)
        elif wanted < worth_a_cut:
            self.mode = Capped(math.ceil(wanted))


def _needed(rounds: Sequence[Round]) -> float:
    """The cap that makes up for a loss of throughput, or zero if fewer agents were served as much as more.

    The rounds are sorted by their number of agents, and each split into fewer and more is compared. Nothing
    else is remembered, so a false alarm ends as soon as further rounds contradict it.
    """
    ordered, needed = sorted(rounds, key=lambda one: one.running), 0.0
    lower, upper = accumulate(ordered[:-1]), reversed(list(accumulate(reversed(ordered[1:]))))
    for fewer, more in zip(lower, upper, strict=True):
        chance = tuning.SPREAD * math.sqrt(1 / fewer.served + 1 / more.served)
        loss = 1 - fewer.rate / more.rate - chance - tuning.TOLERANCE
        # A limit on tokens refuses mostly the large first requests. Its rate of requests depends on how many
        # of those there are, so it says nothing of a loss.
        comparable = fewer.retried > tuning.RETRIED * fewer.turns
        if loss > 0 and comparable and fewer.running < tuning.FEWER * more.running:
            needed = max(needed, fewer.awake_seconds / fewer.seconds * (1 + tuning.GAIN * loss))
    return needed
