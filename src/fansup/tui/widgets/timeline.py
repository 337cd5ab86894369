"""Starts, completions and refusals over time, small in the header and large on their own page."""

import math

from fansup.common.text import amount
from fansup.common.time import format_duration
from fansup.tui.render.format import local_time
from fansup.tui.render.spans import Line, Span, join, spread
from fansup.tui.state import UiState
from fansup.tui.timeline_series import SERIES, Chart
from fansup.tui.widgets.panel import HeaderBox, Panel

_BLOCKS = " ▁▂▃▄▅▆▇█"
_LABEL, _TOTAL = 7, 7


def _chart(ui: UiState, columns: int) -> Chart:
    return ui.timeline.chart(ui.overview.started_at, ui.now if ui.in_progress else None, columns)


def _bars(counts: list[int], rows: int, wide: int = 1) -> list[str]:
    """Draw a series as rows of bars, scaled to its own peak. A single event is always visible."""
    peak = max([*counts, 3])
    eighths = [math.ceil(count * (8 * rows - 1) / peak) for count in counts]
    return [
        "".join([_BLOCKS[max(0, min(8, level - 8 * row))].ljust(wide) for level in eighths])
        for row in reversed(range(rows))
    ]


def _axis(ui: UiState, chart: Chart, columns: int, wide: int = 1) -> Line:
    every = 20 // wide
    times = (chart.start + chart.step * column for column in range(0, columns - 12 // wide, every))
    labels = (f"╵{local_time(time, ui.now, seconds=chart.step < 30)}".ljust(every * wide) for time in times)
    return [Span(" " * _LABEL + "".join(labels).rstrip(), "muted")] if chart.counts["starts"] else []


class MiniTimeline(HeaderBox):
    _step = 1.0

    def heading(self) -> tuple[Line, Line]:
        return [Span("Timeline", "bold")], [Span(f"{format_duration(self._step)} a bar", "muted")]

    def clicked(self, x: int, y: int, twice: bool) -> str:
        return "timeline"

    def content(self, width: int) -> list[Line]:
        ui = self.ui
        if not ui.tall:
            return [] if ui.overview.active_limits else [self._strip(width)]
        columns = width - _LABEL - _TOTAL
        chart = _chart(ui, columns)
        self._step = chart.step
        lines = [
            spread(
                [Span(name.ljust(_LABEL), "muted"), Span(_bars(counts, 1)[0], SERIES[name])],
                [Span(amount(sum(counts)), SERIES[name] if any(counts) else "muted")],
                width,
            )
            for name, counts in chart.counts.items()
        ]
        return [*lines, _axis(ui, chart, columns)] if ui.large else lines

    def _strip(self, width: int) -> Line:
        names = list(SERIES)[:3]
        columns = max(1, (width - sum(len(name) + 3 for name in names) + 2) // len(names))
        counts = _chart(self.ui, columns).counts
        parts = (
            [Span(f"{name} ", "muted"), Span(_bars(counts[name], 1)[0].ljust(columns), SERIES[name])]
            for name in names
        )
        return join(parts, Span("  "))


class Timeline(Panel):
    _step = 1.0

    def heading(self) -> tuple[Line, Line]:
        return [Span("Timeline", "bold")], [Span(f"{format_duration(self._step)} a bar", "muted")]

    def caption(self) -> tuple[Line, Line]:
        return [Span("errors: failures, and refusals other than 529s", "muted")], []

    def draw(self, width: int, height: int) -> list[Line]:
        wide = 2 if width > 130 else 1
        columns = (width - _LABEL) // wide
        chart = _chart(self.ui, columns)
        self._step = chart.step
        gap = int(height > 30)
        rows = max(1, (height - 1) // len(SERIES) - 1 - gap)
        lines: list[Line] = []
        for name, counts in chart.counts.items():
            figures = f"{sum(counts):,} in all, at most {max(counts):,} a bar" if any(counts) else "none"
            lines += [[]] * gap
            lines.append([Span(name.ljust(_LABEL), f"{SERIES[name]} bold"), Span(figures, "muted")])
            rule = Span("│".rjust(_LABEL), "border")
            lines += [[rule, Span(bars, SERIES[name])] for bars in _bars(counts, rows, wide)]
        return [*lines, _axis(self.ui, chart, columns, wide)]
