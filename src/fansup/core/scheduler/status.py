"""The scheduler's part of the overview: counts, limits, outages, gauges and an estimate of the end."""

import math

from fansup.common.time import Now
from fansup.core.overview import ActiveLimit, Gauge, Overview, Trouble
from fansup.core.policy import Policy
from fansup.core.scheduler.gate import Gate
from fansup.core.scheduler.pools.pool import Pool
from fansup.core.scheduler.queue import UnitQueue
from fansup.core.states import State


def describe(
    policy: Policy, queue: UnitQueue, gate: Gate, pools: list[Pool], now: Now, over: bool
) -> Overview:
    overview = Overview(
        paused=gate.paused,
        stopping=gate.closed is not None,
        why=gate.why(now, over),
        pacing=gate.pacing(),
        phases={name: dict(phase.counts) for name, phase in queue.phases.items()},
        troubles=[_trouble(pool) for pool in pools if pool.outage or pool.doubts.known],
        gauges=[
            Gauge(pool.name, window.name, window.used or 0, window.resets_at)
            for pool in pools
            for window in pool.windows.values()
            if (window.resets_at or math.inf) > now.wall
        ],
    )
    for breaker in (breaker for pool in pools for breaker in pool.breakers.values()):
        limit, probing = breaker.limit, bool(breaker.probes.out)
        next_probe = None if probing else breaker.probes.due_at
        overview.active_limits.append(ActiveLimit(limit, *queue.held_by(limit), next_probe, probing))
    if not (over or gate.paused or overview.outages):
        overview.ends_at = _estimate_end(policy, queue, overview, now)
    return overview


def _trouble(pool: Pool) -> Trouble:
    trouble = Trouble(pool.name, len(pool.doubts.cases), pool.doubts.finding)
    if outage := pool.outage:
        trouble.outage_since, trouble.evidence, trouble.rule = outage.since.wall, outage.evidence, outage.rule
        trouble.next_probe = None if outage.probes.out else outage.probes.due_at
    return trouble


def _estimate_end(policy: Policy, queue: UnitQueue, overview: Overview, now: Now) -> float | None:
    """Add up the phases, each at its mean duration so far, from the last reset that holds any unit."""
    phases = queue.phases.values()
    resets = [one.limit.resets_at or 0 for one in overview.active_limits if one.skipped or one.interrupted]
    timed = sum(phase.timed for phase in phases)
    if not timed or not all(resets):
        return None
    cap = min([policy.concurrency, *(pace.concurrency for pace in overview.pacing)])
    gap = max([policy.stagger * (1 + policy.jitter / 2), *(pace.stagger for pace in overview.pacing)])
    usual = sum(phase.seconds for phase in phases) / timed
    seconds = 0.0
    expected: dict[str, float] = {}
    for phase in phases:
        left = phase.unfinished - phase.counts[State.RUNNING] / 2
        if phase.source and (fed := phase.source.counts[State.DONE]):
            left += expected[phase.source.name] * phase.size / fed
        expected[phase.name] = left
        width = min(cap, phase.concurrency or cap, max(1, math.ceil(left), phase.unfinished))
        seconds += left * max((phase.seconds / phase.timed if phase.timed else usual) / width, gap)
    return max([now.wall, *(reset + policy.reset_margin for reset in resets)]) + seconds
