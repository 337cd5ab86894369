"""The exit code of a run. Work that is left outranks failures."""

from collections.abc import Iterable

from fansup.core.model import Unit
from fansup.core.states import SETTLED, Reason, State

WORK_LEFT, FAILURES, ALL_DONE = 75, 1, 0


def exit_code(units: Iterable[Unit]) -> int:
    code = ALL_DONE
    for unit in units:
        if unit.state is State.FAILED or unit.reason is Reason.DEPENDENCY:
            code = FAILURES
        elif unit.state not in SETTLED or unit.state is State.BLOCKED:
            return WORK_LEFT
    return code
