"""The overview of a live run: its counts, its limits, an estimate of its end, and where its time goes."""

import math
import os
from collections import defaultdict

from fansup.common.time import Now
from fansup.core.overview import ActiveLimit, Gauge, Overview, Trouble
from fansup.core.pools.breaker import Breaker
from fansup.core.pools.pool import Pool
from fansup.core.scheduler.gate import WaitCause
from fansup.core.states import State
from fansup.engine.run import Run

_SPENT_ON = {
    WaitCause.HALTED: "paused",
    WaitCause.STAGGER: "paced",
    WaitCause.SLOWED: "paced",
    WaitCause.LIMIT: "waiting_for_reset",
    WaitCause.OUTAGE: "backoff",
    WaitCause.DOUBT: "backoff",
    WaitCause.THROTTLE: "backoff",
    WaitCause.BACKOFF: "backoff",
}


class Outlook:
    def __init__(self, run: Run, now: Now) -> None:
        self._run, self._scheduler = run, run.scheduler
        self.started = now
        self.ended: tuple[Now, int] | None = None
        """When the run was over, and its exit code."""
        self._durations: dict[str, tuple[float, int]] = {}
        self._spent = defaultdict(float, run.journal.get("spent", dict[str, float]) or {})
        self._doing, self._since = "working", now
        for unit in run.units.values():
            if unit.state is State.DONE:
                self.learn(unit.id)

    def learn(self, id: str) -> None:
        """A unit is done, and its duration tells of the others in its phase."""
        unit = self._run.units.get(id)
        if unit and unit.started_at and unit.ended_at:
            total, count = self._durations.get(unit.phase, (0.0, 0))
            self._durations[unit.phase] = total + max(0, unit.ended_at - unit.started_at), count + 1

    def spend(self, cause: WaitCause, now: Now) -> None:
        """Book the time since the last call, and note what holds the gate from now on."""
        if self.ended is None:
            awake = now.mono - self._since.mono
            self._spent[self._doing] += awake
            if (asleep := now.wall - self._since.wall - awake) > 5:
                self._spent["asleep"] += asleep
        doing = _SPENT_ON.get(cause, "working")
        self._doing = "working" if doing == "paused" and self._scheduler.gate.closed else doing
        self._since = now

    def store(self, overview: Overview) -> None:
        self._run.journal.put("overview", overview)
        self._run.journal.put("spent", self._spent)
        self._run.journal.put("learnt", self._scheduler.gate.pacing(settled=True))

    def overview(self, now: Now) -> Overview:
        run, scheduler = self._run, self._scheduler
        pools = scheduler.pools.values()
        breakers = [breaker for pool in pools for breaker in pool.breakers.values()]
        return Overview(
            plan=run.options.plan,
            pid=os.getpid(),
            paused=scheduler.gate.paused,
            stopping=scheduler.gate.closed is not None,
            exit_code=self.ended[1] if self.ended else None,
            leaves_when_over=run.options.max_time is not None or run.policy.on_limit == "exit",
            why=self.why(now),
            settings=run.plan.layers.tunable(),
            pacing=scheduler.gate.pacing(),
            phases={name: dict(scheduler.queue.phases[name].counts) for name in run.plan.phases},
            active_limits=[self._holding(breaker) for breaker in breakers],
            troubles=[_trouble(pool) for pool in pools if pool.outage or pool.doubts.known],
            gauges=[
                Gauge(pool.name, window.name, window.used or 0, window.resets_at)
                for pool in pools
                for window in pool.windows.values()
                if (window.resets_at or math.inf) > now.wall
            ],
            started_at=self.started.wall,
            ended_at=self.ended[0].wall if self.ended else None,
            ends_at=None if self.ended else self._estimate(breakers, now),
            tokens=run.tokens,
            cost_usd=round(scheduler.gate.spent_usd, 6) if run.reports_cost else None,
        )

    def why(self, now: Now) -> str:
        return self._scheduler.gate.why(now, over=self.ended is not None)

    def _holding(self, breaker: Breaker) -> ActiveLimit:
        held = self._scheduler.limits.held_by(breaker.limit)
        probing = bool(breaker.probes.out)
        return ActiveLimit(breaker.limit, *held, None if probing else breaker.probes.due_at, probing)

    def _estimate(self, breakers: list[Breaker], now: Now) -> float | None:
        scheduler, policy = self._scheduler, self._run.policy
        active = [breaker for breaker in breakers if any(scheduler.limits.held_by(breaker.limit))]
        halted = scheduler.gate.paused or any(pool.outage for pool in scheduler.pools.values())
        if not self._durations or halted or not all(b.limit.resets_at for b in active):
            return None
        resets = [(breaker.limit.resets_at or 0) + policy.reset_margin for breaker in active]
        pacing = scheduler.gate.pacing()
        cap = min([policy.concurrency, *(pace.concurrency for pace in pacing)])
        gap = max([policy.stagger * (1 + policy.jitter / 2), *(pace.stagger for pace in pacing)])
        usual = sum(total for total, _ in self._durations.values()) / sum(
            n for _, n in self._durations.values()
        )
        seconds = 0.0
        expected: dict[str, float] = {}
        for name, phase in scheduler.queue.phases.items():
            left = phase.unfinished - phase.counts[State.RUNNING] / 2
            if phase.source and (fed := phase.source.counts[State.DONE]):
                left += expected[phase.source.name] * phase.size / fed
            expected[name] = left
            total, count = self._durations.get(name, (usual, 1))
            width = min(cap, phase.concurrency or cap, max(1, math.ceil(left), phase.unfinished))
            seconds += left * max(total / count / width, gap)
        return max([now.wall, *resets]) + seconds


def _trouble(pool: Pool) -> Trouble:
    trouble = Trouble(pool.name, len(pool.doubts.cases), pool.doubts.finding)
    if outage := pool.outage:
        trouble.outage_since, trouble.evidence, trouble.rule = outage.since.wall, outage.evidence, outage.rule
        trouble.next_probe = None if outage.probes.out else outage.probes.due_at
    return trouble
