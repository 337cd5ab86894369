"""What the journal keeps beside units and limits."""

from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import Struct

from fansup.core.model import Target


class Intent(StrEnum):
    """Why fansup signalled a child. Its exit code cannot tell."""

    STOP = auto()
    CANCEL = auto()
    TIMEOUT = auto()
    IDLE = auto()
    REFUSED = auto()
    """It met a limit, and then waited instead of exiting."""
    REAP = auto()
    """It gave its result, and then did not exit."""


class Attempt(Struct, omit_defaults=True):
    unit: str
    number: int
    agent: str
    argv: list[str]
    cwd: str
    host: str
    started_at: float
    probe: bool = False
    continues: str | None = None
    """The conversation that it was asked to resume."""
    route: str | None = None
    """A digest of the gateway's address and its upstream, if it was sent there."""
    intent: Intent | None = None
    model: str | None = None
    pool: str | None = None
    """None in an attempt of the first release, until a later one adopts it."""
    family: str = ""

    ended_at: float | None = None
    exit_code: int | None = None
    outcome: str | None = None
    """An `Outcome`, `interrupted` or `cancelled`. None until it has been read, and its check has run."""
    evidence: str = ""
    conversation: str | None = None
    tokens: int = 0
    tool_calls: int = 0
    cost_usd: float | None = None

    @property
    def target(self) -> Target:
        assert self.pool is not None
        return Target(self.agent, self.model, self.pool, self.family)


class ControlTotals(Struct):
    """What a run's controls have cost. They belong to no unit."""

    launches: int = 0
    tokens: int = 0
    cost_usd: float | None = None


class TimelinePoint(NamedTuple):
    """A point on the run's timeline."""

    time: float
    kind: str
    """`start`, `done`, `failed`, or the outcome of a refusal, an agent's own retries included."""
    unit: str
