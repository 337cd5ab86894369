"""Failed units, grouped by cause."""

from itertools import islice

from fansup.common.text import one_line, plural
from fansup.core.states import State
from fansup.tui.render.format import GLYPHS
from fansup.tui.render.spans import Line, Span, at_most, fill, restyled, wrap
from fansup.tui.state import UiState
from fansup.tui.widgets.panel import Panel, ScrollPanel

_LINES = 4
"""The height of one group: three lines for its cause and its units, and a blank line."""
_SAMPLE = 40
_DIGEST = 5


def _tally(count: int, most: int) -> Span:
    return Span(f"{GLYPHS[State.FAILED]} {count:>{len(f'{most:,}')},}  ", "failed bold")


def _cause(ui: UiState, cause: str, ids: dict[str, None]) -> str:
    """Name a group by its units' error if they all have the same one, and else by their common cause."""
    first, *others = {ui.unit_list.units[id].error for id in islice(ids, _SAMPLE)}
    return cause if others else one_line(first or cause, 600)


class Failures(ScrollPanel):
    _cause: str | None = None
    _reveal = False

    @property
    def group(self) -> tuple[str, list[str]] | None:
        """The selected cause, and its units."""
        failures = self.ui.unit_list.failures
        return (self._cause, list(failures[self._cause])) if self._cause in failures else None

    def heading(self) -> tuple[Line, Line]:
        failures = self.ui.unit_list.failures
        counts = f"{plural(sum(map(len, failures.values())), 'unit')}, {plural(len(failures), 'cause')}"
        return [Span("Failures ", "bold"), Span(counts, "muted")], []

    def draw(self, width: int, height: int) -> list[Line]:
        groups = self.ui.unit_list.groups()
        self.window(len(groups) * _LINES - 1, height)
        if not groups:
            return [[Span("No unit has failed.", "muted")]]
        causes = [cause for cause, _ in groups]
        index = causes.index(self._cause) if self._cause in causes else 0
        self._cause = causes[index]
        if self._reveal:
            self.top = max(min(self.top, index * _LINES), (index + 1) * _LINES - 1 - height)
        self._reveal = False
        first, skip = divmod(self.window(self.total, height).start, _LINES)
        lines: list[Line] = []
        for cause, ids in groups[first : first + height // _LINES + 2]:
            tally = _tally(len(ids), len(groups[0][1]))
            said = wrap(_cause(self.ui, cause, ids), width - 1, lead=tally)
            indent = Span(" " * len(tally.text))
            members = wrap(one_line(", ".join(islice(ids, _SAMPLE)), 4 * width), width - 1, "muted", indent)
            block = at_most(_LINES - 1, at_most(2, said) + members)
            if cause == self._cause:
                block = [restyled(fill(line, width), "selected") for line in block]
            lines += [*block, *[[]] * (_LINES - len(block))]
        return lines[skip:]

    def move(self, lines: int) -> None:
        causes = [cause for cause, _ in self.ui.unit_list.groups()]
        if self._cause in causes:
            index = causes.index(self._cause) + (lines if abs(lines) == 1 else round(lines / _LINES))
            self._cause, self._reveal = causes[max(0, min(index, len(causes) - 1))], True

    def clicked(self, x: int, y: int, twice: bool) -> str:
        groups, index = self.ui.unit_list.groups(), (self.top + y) // _LINES
        if index >= len(groups):
            return ""
        self._cause = groups[index][0]
        return "open" if twice else ""


class FailureDigest(Panel):
    """The commonest causes, beside the grid."""

    def heading(self) -> tuple[Line, Line]:
        causes = plural(len(self.ui.unit_list.failures), "cause")
        return [Span("Failures ", "failed bold"), Span(causes, "muted")], self.ui.hint("failures", "opens")

    def draw(self, width: int, height: int) -> list[Line]:
        groups = self.ui.unit_list.groups()[:_DIGEST]
        return [
            [_tally(len(ids), len(groups[0][1])), Span(_cause(self.ui, cause, ids))] for cause, ids in groups
        ]

    def clicked(self, x: int, y: int, twice: bool) -> str:
        return "failures"
