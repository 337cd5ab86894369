"""The time of a runner which starts each unit the moment the provider would take it.

It is a yardstick and no lower bound: the runner takes the units in order, and each with a mean start-up.
"""

import heapq

from fansup.simulator.account import Account


def ideal_time(durations, cap, limits):
    """`limits` are the arguments of an `Account`. Random refusals cost this runner nothing."""
    account = Account(**{**limits, "refusals_count": False, "overload_rate": 0})
    step = min(durations) / 500
    now, ends = 0.0, []
    for duration in durations:
        while True:
            while ends and ends[0] <= now:
                heapq.heappop(ends)
                account.release()
            if len(ends) >= min(cap, limits.get("ceiling", cap)):
                now = ends[0]
            elif refusal := account.admit(now):
                now = max(refusal.resets_at or now + step, now + 1e-6)
            else:
                break
        heapq.heappush(ends, now + duration)
    return max(ends)
