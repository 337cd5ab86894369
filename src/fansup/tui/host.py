"""What the cockpit needs of the engine, which it may not import."""

from collections.abc import Callable
from typing import NamedTuple

from fansup.core.commands import Command
from fansup.core.model import Unit
from fansup.ipc.messages import Update
from fansup.tui.review.changes import FileChange


class Host(NamedTuple):
    """Each of these functions may raise UserError."""

    stored: Callable[[], Update]
    """Reads the run from its journal."""
    read_diff: Callable[[Unit], str]
    read_changes: Callable[[Unit], list[FileChange]]
    execute_offline: Callable[[Command], str]
    conversation: Callable[[str], Callable[[], object]]
    """For a unit's id, gives a function that hands the terminal to its agent until that exits."""
    carry_on: Callable[[], None]
    """Starts a supervisor in the background, and returns once that has begun."""
