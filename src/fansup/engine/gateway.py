"""The gateway inside a run. Each request belongs to an attempt, and its fate is reported as that attempt's.

The gateway has a thread of its own, so that no stream stalls while the loop writes the journal or scans for
processes. That thread never touches the scheduler: it reads `_Route`, and posts to the monitor's inbox.
"""

import hashlib
import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fansup.agents.base import Answered, Metered, Refused, Retried
from fansup.common.errors import UserError
from fansup.common.time import Now
from fansup.core.outcomes import Outcome, Usage, Verdict
from fansup.core.scheduler import Scheduler
from fansup.engine.attempt.monitor import AttemptMonitor
from fansup.engine.config import RunConfig
from fansup.gateway.server import Gateway, check_upstream, default_upstream
from fansup.journal.database import Journal
from fansup.journal.folder import slug
from fansup.process import machine

_OPEN_FILES = 8192


@dataclass
class _Route:
    monitor: AttemptMonitor
    upstream: str
    pace: tuple[float, float, float]
    """A copy of `Scheduler.request_pace`, which the loop renews on each turn."""


class RunGateway:
    def __init__(self, config: RunConfig, scheduler: Scheduler, journal: Journal) -> None:
        self._scheduler = scheduler
        self._routes: dict[str, _Route] = {}
        self._throttles: dict[str | None, float] = {}
        """When each pool's throttle ends. The gateway obeys a new one before the scheduler hears of it."""
        machine.allow_open_files(_OPEN_FILES)
        environ = {**os.environ, **(config.plan.settings.run.env or {})}
        self._server = self._listen(environ, journal.get("gateway", tuple[int, str]))
        journal.put("gateway", (self._server.port, self._server.token))
        self.serving = self._server.in_thread

    def _listen(self, environ: Mapping[str, str], stored: tuple[int, str] | None) -> Gateway:
        """Use the last supervisor's port and token if possible, since its agents know no other address."""
        backoff = self._scheduler.policy.backoff
        if "{" not in (upstream := default_upstream(environ)):
            check_upstream(upstream, environ)
        if stored:
            try:
                return Gateway(self, backoff, port=stored[0], token=stored[1], environ=environ)
            except OSError:
                pass
        try:
            return Gateway(self, backoff, environ=environ)
        except OSError as error:
            raise UserError(f"the gateway cannot listen on loopback: {error.strerror}.") from None

    # The loop calls these.

    def divert(self, monitor: AttemptMonitor, env: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables that send a new attempt's requests to the gateway."""
        if not monitor.adapter.uses_gateway:
            return {}
        monitor.attempt.route = self._digest(monitor, env)
        self.adopt(monitor, env)
        return self._server.variables(slug(monitor.unit.id), env)

    def adopt(self, monitor: AttemptMonitor, env: Mapping[str, str]) -> bool:
        """Returns False if the address or the upstream has changed. A key must not go to a new provider."""
        id = monitor.unit.id
        if same := monitor.attempt.route == self._digest(monitor, env):
            self._routes[slug(id)] = _Route(monitor, default_upstream(env), self._scheduler.request_pace(id))
        return same

    def refresh(self, monitors: Mapping[str, AttemptMonitor]) -> None:
        for tag, route in list(self._routes.items()):
            if monitors.get(id := route.monitor.unit.id) is route.monitor:
                route.pace = self._scheduler.request_pace(id)
            else:
                del self._routes[tag]

    def _digest(self, monitor: AttemptMonitor, env: Mapping[str, str]) -> str:
        both = f"{self._server.url(slug(monitor.unit.id))} {default_upstream(env)}"
        return hashlib.sha256(both.encode(errors="replace")).hexdigest()[:16]

    # The gateway's thread calls these, as its `GatewayListener`. A request may outlive its attempt's route.

    def upstream(self, tag: str) -> str | None:
        return route.upstream if (route := self._routes.get(tag)) else None

    def gap(self, tag: str) -> tuple[float, float]:
        policy = self._scheduler.policy
        return route.pace[:2] if (route := self._routes.get(tag)) else (policy.stagger, policy.jitter)

    def take_turn(self, tag: str) -> float:
        """The attempt took its turn on the account when it started."""
        return 0

    def throttled_until(self, tag: str) -> float:
        """Only a throttle delays a request. Under a usage limit, the agent has to hear the refusal."""
        if route := self._routes.get(tag):
            return max(route.pace[2], self._throttles.get(route.monitor.attempt.pool, -math.inf))
        return -math.inf

    def waiting(self, tag: str, waits: bool) -> None:
        self._post(tag, lambda monitor, now: monitor.request_waits(waits, now))

    def answered(self, tag: str) -> None:
        def report(monitor: AttemptMonitor, now: Now) -> None:
            # The answer may be a helper model's, which proves nothing about a limit on the unit's own.
            if not self._scheduler.has_model_limit(monitor.unit.id):
                monitor.report(Answered(), now)

        self._post(tag, report)

    def retried(self, tag: str, verdict: Verdict) -> None:
        self._post(tag, lambda monitor, now: monitor.report(Retried(verdict.outcome), now))
        if verdict.outcome is Outcome.RATE_LIMITED and verdict.resets_at and (route := self._routes.get(tag)):
            until = max(time.monotonic() + verdict.resets_at - time.time(), self.throttled_until(tag))
            self._throttles[route.monitor.attempt.pool] = until
            self._post(tag, lambda monitor, _: self._scheduler.throttled(monitor.unit.id, until))

    def refused(self, tag: str, verdict: Verdict) -> None:
        def report(monitor: AttemptMonitor, now: Now) -> None:
            if verdict.outcome is Outcome.QUOTA:
                monitor.report(Refused(verdict), now)
            # A client may renew its login and go on, so any other refusal counts only if the attempt fails.
            monitor.gateway_refusal = verdict

        self._post(tag, report)

    def metered(self, tag: str, usage: Usage) -> None:
        self._post(tag, lambda monitor, now: monitor.report(Metered(usage), now))

    def _post(self, tag: str, report: Callable[[AttemptMonitor, Now], None]) -> None:
        if route := self._routes.get(tag):
            route.monitor.inbox.append(lambda now: report(route.monitor, now))
