"""The line of the header that says how many units are blocked, and why."""

from fansup.core.states import BLOCKING, State
from fansup.tui.render.format import GLYPHS
from fansup.tui.render.spans import DOT, Line, Span, clip, join, length
from fansup.tui.widgets.panel import Panel


class NeedsYou(Panel):
    FRAMED = False

    def draw(self, width: int, height: int) -> list[Line]:
        count, causes = len(self.ui.unit_list.blocked), self.ui.unit_list.blocked_for
        if not count:
            return []
        title = f"{GLYPHS[State.BLOCKED]} {count:,} {'needs' if count == 1 else 'need'} you: "
        tallies = ([Span(f"{causes[why]:,} {why}", "blocked", "review")] for why in BLOCKING if causes[why])
        line = [Span(title, "blocked bold", "review"), *join(tallies, Span(", ", "muted"))]
        hint = [] if self.screen.has_class("reviewing") else [DOT, *self.ui.hint("review", "reviews")]
        return [[*clip(line, width - length(hint)), *hint]]
