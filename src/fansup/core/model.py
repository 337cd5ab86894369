"""The records of a run. The scheduler changes them, the journal stores them and the socket carries them.

Times are epoch seconds.
"""

from enum import StrEnum, auto
from typing import Any

from msgspec import Struct, field

from fansup.core.outcomes import ACCOUNT
from fansup.core.states import Reason, State


class Doubt(StrEnum):
    """Why a unit's failure may not be its own."""

    MODEL_CALL = auto()
    NO_RESULT = auto()
    TRIP = auto()
    """It reported a limit in free text for the second time, although others succeed."""


class Unit(Struct, omit_defaults=True, gc=False):
    id: str
    phase: str
    item: Any = None
    position: int = 0
    """Its place among the items of its phase, or of its source."""
    source: str | None = None
    pool: str = "command"
    family: str = ""
    """The scope that a limit on its model would have. Empty when the model is the agent's choice."""

    state: State = State.QUEUED
    reason: Reason | None = None
    limit: str | None = None
    error: str | None = None
    warning: str | None = None

    attempts: int = 0
    """Starts of its process, whatever came of them."""
    attempts_counted: int = field(default=0, name="charged")
    """The attempts that count toward `retry.attempts`."""
    stalls: int = 0
    check_retries_used: int = field(default=0, name="mends")
    """How often a failing check has been sent back to the agent."""
    resumable: bool = field(default=False, name="began")
    """It has done work that is worth continuing."""
    in_streak: bool = field(default=False, name="streaked")
    doubt: Doubt | None = None
    """Set while its last failure awaits a verdict. It does not start meanwhile."""
    unknown_errors: int = 0
    """How often a model call that failed for an unknown reason has been tried again."""
    tripped: str | None = None
    """The free text with which it last tripped a breaker."""
    prepared: bool = False
    """Its worktree and its `setup` are in place."""
    gone: bool = False
    """The plan no longer names it."""

    queued_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    retry_at: float | None = None

    tokens: int = 0
    tool_calls: int = 0
    cost_usd: float | None = None
    conversation: str | None = None
    cwd: str | None = None
    branch: str | None = None
    definition: str | None = None
    """A digest of the prompt, command line and directory that it last ran with."""
    feedback: str | None = None
    """The output of a failed check, until the agent has answered it."""
    activity: str = ""


class LimitKind(StrEnum):
    QUOTA = auto()
    AUTH = auto()
    STREAK = auto()
    RESERVE = auto()
    OVERAGE = auto()


class Limit(Struct):
    """One trip of a breaker."""

    id: str
    pool: str
    kind: LimitKind
    message: str
    tripped_at: float
    scope: str = ACCOUNT
    resets_at: float | None = None
    closed_at: float | None = None
    families: list[str] = []
    """Families beside its scope that it turned out to cover, such as an agent's default model."""
    advice: str = ""

    @property
    def active(self) -> bool:
        return self.closed_at is None

    def covers(self, family: str) -> bool:
        return self.scope in (ACCOUNT, family) or family in self.families
