"""The pages that are only read: the help, the notices and the pass rates."""

import math
import time
from itertools import zip_longest

from fansup.core.comparison import compare, tables
from fansup.core.states import State
from fansup.tui.keymap import ACTIONS, GROUPS
from fansup.tui.render.format import FELL_BACK, GLYPHS, WARNED, local_time
from fansup.tui.render.spans import Line, Span, cells, fill, padded, wrap
from fansup.tui.widgets.panel import ScrollPanel

_MEANINGS = {
    State.RUNNING: "Its process is alive",
    State.RETRYING: "In backoff after a refusal",
    State.QUEUED: "Waiting its turn",
    State.DONE: "It succeeded",
    State.FAILED: "Its own work failed, or its attempts ran out",
    State.BLOCKED: "Stopped, and waiting for you",
    State.INTERRUPTED: "Cut off after it began; it will be continued",
    State.SKIPPED: "Held before it did any work",
    State.CANCELLED: "You dropped it",
}
_COLUMN = 66
_STYLES = {"information": "", "warning": "warning", "error": "failed"}
_REST = 10
"""To bound its CPU use, the table is rebuilt only after this multiple of the last rebuild's duration."""


class HelpPage(ScrollPanel):
    def heading(self) -> tuple[Line, Line]:
        return [Span("Help", "bold")], []

    def caption(self) -> tuple[Line, Line]:
        return [Span("[keymap] in the config changes keys, by the ids on the right", "muted")], []

    def content(self, width: int) -> list[Line]:
        two = width >= 2 * _COLUMN + 4
        column = min((width - 4) // 2, 84) if two else width
        steer, review, look, move, cockpit = (self._group(title, column) for title in GROUPS)
        if two:
            pairs = zip_longest(
                steer + look, review + move + cockpit + self._legend(), fillvalue=list[Span]()
            )
            return [[*fill(left, column + 4), *right] for left, right in pairs]
        return steer + review + look + move + cockpit + self._legend()

    def _group(self, title: str, width: int) -> list[Line]:
        lines = [[Span(title, "bold")]]
        keys = {id: " ".join(self.ui.keys.every(id)) for id in ACTIONS}
        room = max(map(cells, keys.values())) + 2
        for action in GROUPS[title]:
            lead = Span(padded(keys[action.id], room), "accent bold")
            first, *rest = wrap(action.help, width - 13, lead=lead)
            lines += [[*fill(first, max(1, width - 12)), Span(action.id, "muted")], *rest]
        return [*lines, []]

    def _legend(self) -> list[Line]:
        rows = [(f"{GLYPHS[state]} {state}", state.value, meaning) for state, meaning in _MEANINGS.items()]
        rows.insert(4, (f"{WARNED} done", "warning", "Done, with a warning such as denied tools"))
        if self.ui.overview.chains:
            rows.append(
                (f"{FELL_BACK} fallback", "running", "Running or done on another choice than its first")
            )
        return [
            [Span("States", "bold")],
            *([Span(f"{word:15}", style), Span(text)] for word, style, text in rows),
        ]


class NoticesPage(ScrollPanel):
    def heading(self) -> tuple[Line, Line]:
        return [Span("Notices ", "bold"), Span("newest first", "muted")], []

    def content(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for text, severity, at in reversed(self.ui.notices):
            when = local_time(at, self.ui.now, seconds=True) if at else "earlier"
            lead = Span(f"{when:8} {' ' if severity == 'information' else WARNED} ", "muted")
            lines += wrap(text, width, _STYLES[severity], lead)
        return lines or [[Span("The run has had nothing to say.", "muted")]]


class Comparison(ScrollPanel):
    """The pass rates of each matrix, as `fansup report` prints them."""

    _made: tuple[object, list[Line]] = None, []
    _rested_at = -math.inf

    def heading(self) -> tuple[Line, Line]:
        return [Span("Comparison", "bold")], []

    def content(self, width: int) -> list[Line]:
        key, began = (self.ui.unit_list.version, width), time.monotonic()
        if key != self._made[0] and began >= self._rested_at:
            self._made = key, self._tables(width)
            self._rested_at = time.monotonic() + _REST * (time.monotonic() - began)
        return self._made[1]

    def _tables(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for table in tables(compare(self.ui.unit_list.in_order())):
            header, *rows = table.aligned(width)
            lines += [[Span(table.title, "bold")], [Span(header, "muted")], *([Span(row)] for row in rows)]
            for note in table.notes:
                lines += wrap(note, width, "warning" if note.startswith("*") else "muted")
            lines.append([])
        return lines[:-1] or [[Span("No phase has a `matrix` or a `repeat`.", "muted")]]
