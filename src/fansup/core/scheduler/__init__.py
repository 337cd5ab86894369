"""The scheduler. The engine uses only what is named here, and import-linter keeps it from the parts."""

from fansup.core.scheduler.decisions import (
    HEALTH_CHECK,
    CutOff,
    HealthCheck,
    Idle,
    Open,
    Prepare,
    Start,
    Unpark,
    WaitCause,
)
from fansup.core.scheduler.scheduler import SHORTAGE_PAUSE, Scheduler
from fansup.core.scheduler.sharing import FindAccount

__all__ = [
    "HEALTH_CHECK",
    "SHORTAGE_PAUSE",
    "CutOff",
    "FindAccount",
    "HealthCheck",
    "Idle",
    "Open",
    "Prepare",
    "Scheduler",
    "Start",
    "Unpark",
    "WaitCause",
]
