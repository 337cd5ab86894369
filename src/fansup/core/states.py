"""A unit's states, and every move between them."""

from enum import StrEnum, auto


class State(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    RETRYING = auto()
    DONE = auto()
    FAILED = auto()
    SKIPPED = auto()
    INTERRUPTED = auto()
    CANCELLED = auto()
    BLOCKED = auto()


class Reason(StrEnum):
    """What holds a skipped, interrupted or blocked unit."""

    LIMIT = auto()
    DEPENDENCY = auto()
    BUDGET = auto()
    GUARD = auto()
    LOOP = auto()
    SPEND = auto()
    QUESTION = auto()
    DENIED = auto()
    OUTSIDE = auto()
    PROTECTED = auto()
    FILES = auto()
    APPROVAL = auto()


class Move(StrEnum):
    START = auto()
    SUCCEED = auto()
    FAIL = auto()
    BACK_OFF = auto()
    SKIP = auto()
    INTERRUPT = auto()
    REQUEUE = auto()
    CANCEL = auto()
    FINISH_BY_HAND = auto()
    BLOCK = auto()


SETTLED = frozenset({State.DONE, State.FAILED, State.CANCELLED, State.BLOCKED})
"""States that only the user, or a streak, takes a unit out of."""
STOPPED = (Reason.LOOP, Reason.SPEND)
"""A unit that is blocked for one of these has not finished its work."""
BLOCKING = (
    Reason.QUESTION, Reason.DENIED, Reason.OUTSIDE, Reason.PROTECTED, Reason.FILES, *STOPPED, Reason.APPROVAL
)  # fmt: skip
"""Why a unit can need a person."""

_HOLD = {Move.SKIP: State.SKIPPED, Move.INTERRUPT: State.INTERRUPTED}
_WAITING = {
    **_HOLD,
    Move.REQUEUE: State.QUEUED,
    Move.CANCEL: State.CANCELLED,
    Move.FINISH_BY_HAND: State.DONE,
    Move.BLOCK: State.BLOCKED,
}
# A unit that waits can start (as a probe, if a limit holds it), or fail while it is being set up.
_STARTABLE = {**_WAITING, Move.START: State.RUNNING, Move.FAIL: State.FAILED}

TRANSITIONS: dict[State, dict[Move, State]] = {
    State.QUEUED: _STARTABLE,
    State.SKIPPED: _STARTABLE,
    State.INTERRUPTED: _STARTABLE,
    State.RETRYING: _WAITING,
    State.RUNNING: {
        **_HOLD,
        Move.SUCCEED: State.DONE,
        Move.FAIL: State.FAILED,
        Move.BACK_OFF: State.RETRYING,
        Move.REQUEUE: State.QUEUED,
        Move.CANCEL: State.CANCELLED,
        Move.BLOCK: State.BLOCKED,
    },
    State.FAILED: _WAITING,
    State.CANCELLED: {Move.REQUEUE: State.QUEUED, Move.FINISH_BY_HAND: State.DONE},
    State.BLOCKED: {
        Move.REQUEUE: State.QUEUED,
        Move.CANCEL: State.CANCELLED,
        Move.FINISH_BY_HAND: State.DONE,
    },
    State.DONE: {Move.REQUEUE: State.QUEUED, Move.CANCEL: State.CANCELLED},
}


class IllegalMove(Exception):
    pass


def after(state: State, move: Move) -> State:
    try:
        return TRANSITIONS[state][move]
    except KeyError:
        raise IllegalMove(f"a {state} unit cannot {move}") from None
