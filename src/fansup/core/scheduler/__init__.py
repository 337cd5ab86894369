"""The scheduler. The engine uses only what is named here, and import-linter keeps it from the parts."""

from fansup.core.scheduler.decisions import CONTROL, Control, Idle, Land, Open, Prepare, Start, WaitCause
from fansup.core.scheduler.scheduler import SHORTAGE_PAUSE, Scheduler
from fansup.core.scheduler.sharing import FindAccount

__all__ = [
    "CONTROL",
    "SHORTAGE_PAUSE",
    "Control",
    "FindAccount",
    "Idle",
    "Land",
    "Open",
    "Prepare",
    "Scheduler",
    "Start",
    "WaitCause",
]
