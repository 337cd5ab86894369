"""The share of requests that a provider refuses at any pace, and whether some refusals are more than that."""

import math

from msgspec import Struct

from fansup.core.pacing import tuning


class Noise(Struct):
    seen: float = tuning.USUAL_WEIGHT
    refused: float = tuning.USUAL_WEIGHT * tuning.USUAL_NOISE
    midway: bool = False
    """Some samples came from the later requests of running agents, which no limit on starts can refuse."""

    def add(self, refused: bool) -> None:
        self.seen = self.seen * tuning.NOISE_MEMORY + 1
        self.refused = self.refused * tuning.NOISE_MEMORY + refused

    @property
    def share(self) -> float:
        share = max(self.refused / self.seen, tuning.USUAL_NOISE)
        # These agents retry random refusals themselves, so their starts are allowed two chances of one.
        return 1 - (1 - share) ** 2 if self.midway else min(share, tuning.MOST_NOISE)

    def explains_in_a_row(self, refused: int) -> bool:
        """Whether chance could refuse that many requests with no answer between them.

        The share is capped, because an outage raises it with each refusal, and would always pass for noise.
        """
        return -refused * math.log(min(self.share, tuning.MOST_NOISE)) < tuning.BEYOND_CHANCE

    def surprise(self, refused: int, accepted: int = 0) -> float:
        """The log-likelihood ratio of these refusals against chance. A high value means a real limit."""
        noise, share = self.share, refused / (refused + accepted)
        if share <= noise or refused < tuning.FEWEST_REFUSALS:
            return 0
        rest = accepted * math.log((1 - share) / (1 - noise)) if accepted else 0
        return refused * math.log(share / noise) + rest
