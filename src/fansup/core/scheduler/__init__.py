"""The scheduler. The engine uses only what is named here, and import-linter keeps it from the parts."""

from fansup.core.scheduler.scheduler import Idle, Open, Prepare, Scheduler, Start

__all__ = ["Idle", "Open", "Prepare", "Scheduler", "Start"]
