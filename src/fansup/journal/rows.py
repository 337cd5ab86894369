"""What the journal keeps beside units and limits."""

from enum import StrEnum, auto
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from fansup.core.model import AgentDefinition, Target


class Intent(StrEnum):
    """Why fansup signalled a child, which the child's exit code would not show."""

    STOP = auto()
    CANCEL = auto()
    TIMEOUT = auto()
    IDLE = auto()
    REFUSED = auto()
    """The agent met a limit, and then waited instead of exiting."""
    REAP = auto()
    """The agent gave its result, and then did not exit."""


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
    """The conversation that the agent was asked to resume."""
    route: str | None = None
    """If the attempt used the gateway, this is a digest of the gateway's address and its upstream."""
    intent: Intent | None = None
    model: str | None = None
    pool: str | None = None
    """The first release stored no pool. A later one fills it in when it adopts the attempt."""
    family: str = ""
    agent_definition: AgentDefinition | None = None
    choice: int = 0
    handed_over: bool = False
    """The prompt had a brief of earlier attempts' work."""
    config_folder: str | None = None
    """Where the agent keeps its own log, if that is worth reading."""

    ended_at: float | None = None
    exit_code: int | None = None
    outcome: str | None = None
    """An `Outcome`, `interrupted` or `cancelled`. None until it has been read, and its check has run."""
    evidence: str = ""
    conversation: str | None = None
    tokens: int = 0
    tool_calls: int = 0
    cost_usd: float | None = None
    cost_estimated: bool = False

    @property
    def model_used(self) -> str | None:
        """The first release stored a model only in the command line."""
        if self.model or self.agent == "command" or self.agent_definition:
            return self.model
        return dict(pairwise(self.argv)).get("--model")

    @property
    def target(self) -> Target:
        assert self.pool is not None
        return Target(self.agent, self.model, self.pool, self.family)


class ControlTotals(Struct):
    """What a run's controls have cost. They belong to no unit."""

    launches: int = 0
    tokens: int = 0
    cost_usd: float | None = None
    cost_estimated: bool = False


class TimelinePoint(NamedTuple):
    """A point on the run's timeline."""

    time: float
    kind: str
    """`start`, `done`, `failed`, or the outcome of a refusal, an agent's own retries included."""
    unit: str
