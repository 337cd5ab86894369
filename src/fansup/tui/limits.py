"""The limit panel: one entry for each active limit or outage, however many units it holds."""

import time

from fansup.core.clock import countdown
from fansup.core.outcomes import ACCOUNT, Finding
from fansup.core.overview import Holding, Trouble
from fansup.core.records import LimitKind
from fansup.core.states import State
from fansup.core.text import one_line
from fansup.tui.canvas import Canvas
from fansup.tui.lines import DOT, Line, Span, flow, join, length, spread
from fansup.tui.words import GLYPHS, local_time

_NAMES = {
    LimitKind.QUOTA: "Usage limit",
    LimitKind.AUTH: "Account needs you",
    LimitKind.STREAK: "Failure streak",
    LimitKind.RESERVE: "Reserve reached",
    LimitKind.OVERAGE: "Paid extra usage",
}


class Limits(Canvas):
    def frame_ink(self) -> str:
        return "warning"

    def heading(self) -> tuple[Line, Line]:
        count = len(self.scene.overview.holdings)
        title = "Outage" if not count else "Limit" if count == 1 else f"{count} limits"
        hint = self.scene.hint("probe", "resumes now" if count else "probes now")
        return [Span(title, "warning bold")], hint if self.scene.live else []

    def draw(self, width: int, height: int) -> list[Line]:
        holdings, outages = self.scene.overview.holdings, self.scene.overview.outages
        alone = len(holdings) + len(outages) == 1
        lines = [line for holding in holdings for line in self._entry(holding, width, alone)]
        lines += [line for outage in outages for line in self._outage(outage, width)]
        if len(lines) <= max(4, self.app.size.height // 5):
            return lines
        return [*(self._brief(one, width) for one in holdings), *(self._outage(o, width)[0] for o in outages)]

    def _outage(self, outage: Trouble, width: int) -> list[Line]:
        name = [Span(f"{one_line(outage.pool, 60)} is not answering", "warning bold")]
        facts = [
            [Span(outage.finding.sentence if outage.finding is Finding.OUTAGE else "No unit is charged.")]
        ]
        if self.scene.going:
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
            facts.append(self.scene.hint("notices", "shows a rule for it"))
        since = [Span(f"since {self._when(outage.outage_since or 0)}")]
        message = [Span(one_line(outage.evidence, 600), "muted")]
        return [spread(name, since, width), message, *flow(facts, width, DOT)]

    def _entry(self, holding: Holding, width: int, alone: bool) -> list[Line]:
        name, reset = self._which(holding), self._reset(holding)
        message = [Span(one_line(holding.limit.message, 600), "muted")]
        facts = [*self._held(holding), self._probe(holding)]
        facts += [[Span(holding.limit.advice)]] if holding.limit.advice else []
        if length(both := join([join(facts, DOT), message])) <= width:
            return [join([name, reset]), both]
        if not reset:
            return [join([name, message]), *flow(facts, width, DOT)]
        return [spread(name, reset, width), *([message] if alone else []), *flow(facts, width, DOT)]

    def _brief(self, holding: Holding, width: int) -> Line:
        held = [Span(f"{holding.skipped + holding.interrupted:,} held")]
        return spread(join([self._which(holding), held], DOT), self._reset(holding), width)

    def _which(self, holding: Holding) -> Line:
        limit = holding.limit
        where = limit.pool if limit.scope == ACCOUNT else f"{limit.pool}, {limit.scope} only"
        return [Span(f"{limit.id} {_NAMES[limit.kind]}", "warning bold"), DOT, Span(one_line(where, 60))]

    def _reset(self, holding: Holding) -> Line:
        at, now = holding.limit.resets_at, self.scene.now
        if at is None:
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

    def _held(self, holding: Holding) -> list[Line]:
        counts = {State.SKIPPED: holding.skipped, State.INTERRUPTED: holding.interrupted}
        return [
            [Span(f"{GLYPHS[state]} {n:,} {state}", state, f"only {state}")] for state, n in counts.items()
        ]

    def _probe(self, holding: Holding) -> Line:
        if not self.scene.going:
            return []
        if holding.probing:
            return [Span("a probe is out", "running")]
        if holding.next_probe is None:
            return [Span("waits for you")]
        # A time of day, since the line below the panel has the supervisor's own countdown.
        return [Span(f"next probe at {self._when(holding.next_probe)}")]

    def _when(self, moment: float) -> str:
        return local_time(moment, self.scene.now, seconds=abs(moment - self.scene.now) < 600)
