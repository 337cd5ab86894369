"""What a coding agent asks of its provider: many requests, each larger than the last, with tools between.

The ranges are assumptions. They have not been fitted to recordings of real work.
"""

import math
from dataclasses import dataclass
from random import Random

_FIRST_CONTEXT = 12_000, 24_000
_GROWTH = 300, 8_000


@dataclass(frozen=True)
class Workload:
    """The ranges that a conversation is drawn from. Times are in seconds."""

    requests: tuple[int, int] = 5, 40
    generating: tuple[float, float] = 2.5, 20.0
    tool: tuple[float, float] = 0.1, 20.0


USUAL = Workload()


@dataclass(frozen=True)
class Turn:
    """One request, and the tool call that its answer asks for. Times are in seconds."""

    input_tokens: int
    generating: float
    tool: float
    """How long the tool call takes. It is zero for the last turn, which calls no tool."""


def conversation(seed: str, workload: Workload = USUAL) -> list[Turn]:
    """The turns of one unit. They are the same for the same seed, so a resumed agent can pick them up."""
    rng = Random(seed)

    def draw(bounds: tuple[float, float]) -> float:
        """Draw a value between two bounds, with small values more common than large ones."""
        return math.exp(rng.uniform(*map(math.log, bounds)))

    count, context = round(draw(workload.requests)), round(draw(_FIRST_CONTEXT))
    turns = []
    for left in reversed(range(count)):
        turns.append(Turn(context, draw(workload.generating), draw(workload.tool) if left else 0))
        context += round(draw(_GROWTH))
    return turns
