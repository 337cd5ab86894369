"""Units that fail quickly in the same words, one after another, share one fault that is not their own."""

from fansup.core.error_text import is_wordless, same_words
from fansup.core.model import LimitKind, Unit
from fansup.core.outcomes import ACCOUNT
from fansup.core.phases import PhaseStatus
from fansup.core.scheduler.pools.pool import Pool
from fansup.core.scheduler.queue import UnitQueue
from fansup.core.scheduler.slots import Slot
from fansup.core.states import State

QUICK_FAILURE = 30.0
NEEDS_A_PROBE = "If a service is down, give the phase a `probe`, and fansup will wait for it by itself."
NEVER_WORKED = "A control failed too, and nothing has worked yet. Check the plan, and any model and login."


def extend_streak(slot: Slot, pool: Pool, queue: UnitQueue, length: int) -> list[Unit]:
    """Count a failure. Returns the units of the streak that it completes or joins, or else none."""
    unit, message = slot.unit, slot.unit.error or ""
    if unit.in_streak:
        return []
    if is_wordless(message) or slot.adopted or slot.ended - slot.started > QUICK_FAILURE:
        pool.streak.clear()
        return []
    limits = (breaker.limit for breaker in pool.breakers.values())
    if any(limit.kind is LimitKind.STREAK and same_words(limit.message, message) for limit in limits):
        return [unit]
    # While a limit is open, other failures are of attempts that began before it, so only probes count.
    breaker = pool.breakers.get(ACCOUNT)
    if not length or (breaker and not slot.is_probe_of(breaker.probes)):
        return []
    # The user may have retried or finished one of them meanwhile.
    recent = pool.streak[1 - length :] if length > 1 else []
    same = [one for one in recent if one.state is State.FAILED and same_words(one.error or "", message)]
    pool.streak = [*(other for other in same if queue.units.get(other.id) is other), unit]
    lanes = (lane for lane in queue.lanes.values() if lane.pool == pool.name)
    waiting = any(lane.has_ready() and lane.phase.status is PhaseStatus.OPEN for lane in lanes)
    if len(pool.streak) < length or not waiting:
        return []
    streak, pool.streak = pool.streak, []
    return streak


def repeats_before_work(slot: Slot, pool: Pool, length: int) -> bool:
    """Count a failure that would go to a stronger choice. Returns whether it completes a streak.

    Such units are not marked failed, so `extend_streak` cannot see them. Without this count, a mistyped flag
    would send a whole run to the expensive model.
    """
    message, (earlier, count) = slot.unit.error or "", pool.escalated
    is_suspect = (
        not (slot.served or slot.unit.in_streak or is_wordless(message))
        and slot.ended - slot.started <= QUICK_FAILURE
    )
    count = (count + 1 if same_words(earlier, message) else 1) if is_suspect else 0
    pool.escalated = message, count
    return 0 < length <= count
