"""The gateway inside a run: each request belongs to a unit, and what becomes of it is news of that unit."""

import hashlib
import math
import os
from collections.abc import Mapping

from fansup.agents.base import AgentEvent, Answered, Metered, Refused, Retried
from fansup.common.errors import UserError
from fansup.core.outcomes import ACCOUNT, Outcome, Usage, Verdict
from fansup.core.pools.pool import Pool
from fansup.engine.attempt.invocation import BEHIND_THE_GATEWAY
from fansup.engine.attempt.monitor import Following
from fansup.engine.run import Run, now
from fansup.gateway.server import Gateway, check_upstream, default_upstream
from fansup.journal.folder import slug
from fansup.process import machine

_OPEN_FILES = 8192


class RunGateway:
    def __init__(self, run: Run, following: Mapping[str, Following]) -> None:
        self._run, self._following = run, following
        self._routes: dict[str, tuple[str, str]] = {}
        """By tag: the unit, and its upstream."""
        machine.allow_open_files(_OPEN_FILES)
        self._server = self._listen({**os.environ, **(run.plan.settings.run.env or {})})
        run.journal.put("gateway", (self._server.port, self._server.token))
        self.serve = self._server.serve

    def _listen(self, environ: Mapping[str, str]) -> Gateway:
        """Where it listened before, if it can: agents that outlived that supervisor know no other address."""
        run = self._run
        if "{" not in (upstream := default_upstream(environ)):
            check_upstream(upstream, environ)
        if stored := run.journal.get("gateway", tuple[int, str]):
            try:
                return Gateway(self, run.policy.backoff, port=stored[0], token=stored[1], environ=environ)
            except OSError:
                pass
        try:
            return Gateway(self, run.policy.backoff, environ=environ)
        except OSError as error:
            raise UserError(f"the gateway cannot listen on loopback: {error.strerror}.") from None

    def divert(self, following: Following, env: Mapping[str, str]) -> dict[str, str]:
        """The variables that send a new attempt here."""
        if following.attempt.agent not in BEHIND_THE_GATEWAY:
            return {}
        tag, upstream = slug(following.unit.id), default_upstream(env)
        self._routes[tag] = following.unit.id, upstream
        following.attempt.route = self._digest(tag, upstream)
        return self._server.variables(tag, env)

    def adopt(self, following: Following, env: Mapping[str, str]) -> bool:
        """False if the address or the upstream has changed. A credential must not go to a new provider."""
        tag, upstream = slug(following.unit.id), default_upstream(env)
        if same := following.attempt.route == self._digest(tag, upstream):
            self._routes[tag] = following.unit.id, upstream
        return same

    def _digest(self, tag: str, upstream: str) -> str:
        both = f"{self._server.url(tag)} {upstream}"
        return hashlib.sha256(both.encode(errors="replace")).hexdigest()[:16]

    def _find(self, tag: str) -> Following | None:
        """None once the attempt has ended, which a request may outlive."""
        return self._following.get(self._routes[tag][0]) if tag in self._routes else None

    def _pool(self, following: Following) -> Pool:
        return self._run.scheduler.pools[following.unit.pool]

    def _tell(self, tag: str, event: AgentEvent) -> None:
        if following := self._find(tag):
            following.react(event, now())
            self._run.wake()

    # What `gateway.listener.Overseer` asks for.

    def upstream(self, tag: str) -> str | None:
        return self._routes[tag][1] if self._find(tag) else None

    def gap(self, tag: str) -> tuple[float, float]:
        policy, following = self._run.policy, self._find(tag)
        learnt = self._pool(following).pace.gap if following and policy.adaptive else 0
        return (learnt, 0) if learnt > policy.stagger else (policy.stagger, policy.jitter)

    def throttled_until(self, tag: str) -> float:
        """Only a throttle holds a request. Under a limit, the agent has to hear the refusal."""
        following = self._find(tag)
        return self._pool(following).throttled_until if following else -math.inf

    def waiting(self, tag: str, held: bool) -> None:
        if following := self._find(tag):
            following.hold(held, now())

    def answered(self, tag: str) -> None:
        # The answer may be a helper model's, which proves nothing about a limit on the unit's own.
        if following := self._find(tag):
            breakers = self._pool(following).covering(following.unit.family)
            if all(breaker.limit.scope == ACCOUNT for breaker in breakers):
                self._tell(tag, Answered())

    def retried(self, tag: str, verdict: Verdict) -> None:
        self._tell(tag, Retried(verdict.outcome))
        if verdict.outcome is Outcome.RATE_LIMITED and verdict.resets_at and (following := self._find(tag)):
            at = now()
            self._pool(following).throttle(at.mono + verdict.resets_at - at.wall)

    def refused(self, tag: str, verdict: Verdict, model: str | None) -> None:
        if verdict.outcome is Outcome.QUOTA:
            self._tell(tag, Refused(verdict))
        # A client may renew its login and go on, so any other refusal counts only if the attempt fails.
        if following := self._find(tag):
            following.turned_away = verdict

    def metered(self, tag: str, usage: Usage) -> None:
        self._tell(tag, Metered(usage))
