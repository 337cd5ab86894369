"""The limit panel: one entry for each active limit or outage, however many units it holds."""

import time

from fansup.common.text import one_line
from fansup.common.time import countdown
from fansup.core.outcomes import ACCOUNT, Finding
from fansup.core.overview import ActiveLimit, Chain, Trouble
from fansup.core.states import State
from fansup.core.trips import TripKind
from fansup.tui.render.format import FELL_BACK, GLYPHS, local_time
from fansup.tui.render.spans import DOT, Line, Span, flow, join, length, spread
from fansup.tui.widgets.panel import Panel

_NAMES = {
    TripKind.QUOTA: "Usage limit",
    TripKind.AUTH: "Account needs you",
    TripKind.STREAK: "Failure streak",
    TripKind.RESERVE: "Reserve reached",
    TripKind.OVERAGE: "Paid extra usage",
}


class LimitsPanel(Panel):
    def frame_style(self) -> str:
        return "warning"

    def heading(self) -> tuple[Line, Line]:
        count = len(self.ui.overview.active_limits)
        title = "Outage" if not count else "Limit" if count == 1 else f"{count} limits"
        hint = self.ui.hint("probe", "resumes now" if count else "probes now")
        return [Span(title, "warning bold")], hint if self.ui.live else []

    def draw(self, width: int, height: int) -> list[Line]:
        active_limits, outages = self.ui.overview.limits_to_show, self.ui.overview.outages
        alone = len(active_limits) + len(outages) == 1
        lines = [line for active in active_limits for line in self._entry(active, width, alone)]
        lines += [line for outage in outages for line in self._outage(outage, width)]
        chains = [
            line for chain in self.ui.overview.troubled_chains[:2] for line in self._chain(chain, width)
        ]
        if len(lines) <= max(4, self.app.size.height // 5):
            return lines + chains
        return [
            *(self._brief(one, width) for one in active_limits),
            *(self._outage(o, width)[0] for o in outages),
            *chains[:1],
        ]

    def _chain(self, chain: Chain, width: int) -> list[Line]:
        """Show each of a phase's fallback choices with its state, such as which one is in use."""
        styles = {"in use": "running bold", "open": "muted"}
        states = (
            [
                Span(one_line(f"{one.name} ", 50)),
                Span(f"{one.state} {one.limit or ''}".rstrip(), styles.get(one.state, "warning")),
            ]
            for one in chain.choices
        )
        return flow([[Span(f"{FELL_BACK} {chain.phase}", "accent bold")], *states], width, DOT)

    def _outage(self, outage: Trouble, width: int) -> list[Line]:
        name = [Span(f"{one_line(outage.pool, 60)} is not answering", "warning bold")]
        facts = [
            [Span(outage.finding.sentence if outage.finding is Finding.OUTAGE else "No unit is charged.")]
        ]
        if self.ui.in_progress:
            facts.append(
                [
                    Span(
                        f"next probe at {self._when(outage.next_probe)}"
                        if outage.next_probe
                        else "a probe is out"
                    )
                ]
            )
        if outage.rule:
            facts.append(self.ui.hint("notices", "shows a rule for it"))
        since = [Span(f"since {self._when(outage.outage_since or 0)}")]
        message = [Span(one_line(outage.evidence, 600), "muted")]
        return [spread(name, since, width), message, *flow(facts, width, DOT)]

    def _entry(self, active: ActiveLimit, width: int, alone: bool) -> list[Line]:
        name, reset = self._which(active), self._reset(active)
        message = [Span(one_line(active.limit.message, 600), "muted")]
        if self.ui.overview.is_outranked(active):
            return [join([name, message])]
        facts = [*self._held(active), self._probe(active)]
        facts += [[Span(active.limit.advice)]] if active.limit.advice else []
        if length(both := join([join(facts, DOT), message])) <= width:
            return [join([name, reset]), both]
        if not reset:
            return [join([name, message]), *flow(facts, width, DOT)]
        return [spread(name, reset, width), *([message] if alone else []), *flow(facts, width, DOT)]

    def _brief(self, active: ActiveLimit, width: int) -> Line:
        held = [Span(f"{active.skipped + active.interrupted:,} held")]
        return spread(join([self._which(active), held], DOT), self._reset(active), width)

    def _which(self, active: ActiveLimit) -> Line:
        limit = active.limit
        where = limit.pool if limit.scope == ACCOUNT else f"{limit.pool}, {limit.scope} only"
        return [Span(f"{limit.id} {_NAMES[limit.kind]}", "warning bold"), DOT, Span(one_line(where, 60))]

    def _reset(self, active: ActiveLimit) -> Line:
        at, now = active.limit.resets_at, self.ui.now
        if at is None or self.ui.overview.is_outranked(active):
            return []
        local = f"{self._when(at)} {time.localtime(at).tm_zone}"
        if at <= now:
            return [Span(f"the reset was due at {local}")]
        return [
            Span("resets "),
            Span(local, "bold"),
            Span(", in "),
            Span(countdown(at - now), "warning bold"),
        ]

    def _held(self, active: ActiveLimit) -> list[Line]:
        if self.ui.overview.chains and not (active.skipped or active.interrupted):
            return []
        counts = {State.SKIPPED: active.skipped, State.INTERRUPTED: active.interrupted}
        return [
            [Span(f"{GLYPHS[state]} {n:,} {state}", state, f"only {state}")] for state, n in counts.items()
        ]

    def _probe(self, active: ActiveLimit) -> Line:
        if not self.ui.in_progress:
            return []
        if active.probing:
            return [Span("a probe is out", "running")]
        if active.next_probe is None:
            return [Span("waits for you")]
        # Show a time of day here, since the line below the panel already has a countdown.
        return [Span(f"next probe at {self._when(active.next_probe)}")]

    def _when(self, moment: float) -> str:
        return local_time(moment, self.ui.now, seconds=abs(moment - self.ui.now) < 600)
