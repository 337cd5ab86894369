"""Units that fail quickly in the same words, one after another, share one fault that is not their own."""

from fansup.core.board import Board
from fansup.core.causes import same_words
from fansup.core.flights import Flight
from fansup.core.outcomes import ACCOUNT
from fansup.core.phases import Status
from fansup.core.pools import Pool
from fansup.core.records import LimitKind, Unit
from fansup.core.states import State

QUICK_FAILURE = 30.0
NEEDS_A_PROBE = "If a service is down, give the phase a `probe`, and fansup will wait for it by itself."
NEVER_WORKED = "A control failed too, and nothing has worked yet. Check the program, the model and the login."


def extend_streak(flight: Flight, pool: Pool, board: Board, length: int) -> list[Unit]:
    """Take in a failure. Returns the units of the streak that it completes or joins, if it does."""
    unit, message = flight.unit, flight.unit.error
    if unit.streaked:
        return []
    if not message or flight.adopted or flight.ended - flight.started > QUICK_FAILURE:
        pool.streak.clear()
        return []
    limits = (breaker.limit for breaker in pool.breakers.values())
    if any(limit.kind is LimitKind.STREAK and same_words(limit.message, message) for limit in limits):
        return [unit]
    # Under a limit, only its probes tell of the present.
    breaker = pool.breakers.get(ACCOUNT)
    if not length or (breaker and not flight.is_probe_of(breaker.probes)):
        return []
    # The user may have retried or finished one of them meanwhile.
    recent = pool.streak[1 - length :] if length > 1 else []
    same = [one for one in recent if one.state is State.FAILED and same_words(one.error or "", message)]
    pool.streak = [*(other for other in same if board.units.get(other.id) is other), unit]
    lanes = (lane for lane in board.lanes.values() if lane.pool == pool.name)
    waiting = any(lane.has_ready() and lane.phase.status is Status.OPEN for lane in lanes)
    if len(pool.streak) < length or not waiting:
        return []
    streak, pool.streak = pool.streak, []
    return streak
