"""What a coding agent asks of its provider: many requests, each larger than the last, with tools between.

The ranges are assumptions. They have not been fitted to recordings of real work.
"""

import math
from dataclasses import dataclass
from random import Random

REQUESTS = 5, 40
_FIRST_CONTEXT = 12_000, 24_000
_GROWTH = 300, 8_000
_GENERATING = 2.5, 20.0
_TOOL = 0.1, 20.0


@dataclass(frozen=True)
class Turn:
    """One request, and the tool call that its answer asks for. Times are in seconds."""

    input_tokens: int
    generating: float
    tool: float
    """How long the tool call takes. It is zero for the last turn, which calls no tool."""


def conversation(seed: str) -> list[Turn]:
    """The turns of one unit. They are the same for the same seed, so a resumed agent can pick them up."""
    rng = Random(seed)

    def draw(bounds: tuple[float, float]) -> float:
        """Draw a value between two bounds, with small values more common than large ones."""
        return math.exp(rng.uniform(*map(math.log, bounds)))

    count, context = round(draw(REQUESTS)), round(draw(_FIRST_CONTEXT))
    turns = []
    for left in reversed(range(count)):
        turns.append(Turn(context, draw(_GENERATING), draw(_TOOL) if left else 0))
        context += round(draw(_GROWTH))
    return turns
