"""The review page's list: a line for each unit, with what it needs and how much it has changed."""

from fansup.common.text import amount, one_line
from fansup.core.model import Unit
from fansup.core.states import State
from fansup.tui.render.format import GLYPHS, WARNED, brief_id, mark
from fansup.tui.render.spans import DOT, Line, Span, cut, fill, join, padded, restyled, squeeze
from fansup.tui.review.decisions import Decisions, Verb
from fansup.tui.review.listing import Listing
from fansup.tui.review.readings import Readings
from fansup.tui.state import UiState
from fansup.tui.widgets.panel import ScrollPanel

_PENDING = {
    Verb.APPROVE: "approving",
    Verb.REJECT: "rejecting",
    Verb.COMMENT: "sending",
    Verb.UNDO: "undoing",
}
_STATUS, _FIGURES = 12, 31
_MARGIN = 2
"""This many lines stay in view beyond the selection, so that the user sees what comes next."""


def status_of(unit: Unit, decisions: Decisions) -> Span:
    """Say where a unit stands. A decision counts only once the run has recorded it."""
    if pending := decisions.pending(unit.id):
        return Span(f"… {_PENDING[pending.verb]}", "muted")
    (glyph, style), latest = mark(unit), decisions.latest(unit.id)
    verb = latest.verb if latest and not latest.refusal else None
    if unit.state is State.BLOCKED:
        return Span(f"{glyph} {unit.reason}", "blocked")
    if unit.state is State.CANCELLED:
        return Span(f"{glyph} {'rejected' if verb is Verb.REJECT else unit.state}", style)
    if unit.state is State.DONE:
        return Span(f"{glyph} approved", style) if unit.review.is_approved else Span(f"{glyph} done")
    if verb is Verb.APPROVE and unit.state is not State.FAILED:
        return Span(f"{glyph} approved", "done")
    if verb is Verb.COMMENT and unit.state is State.QUEUED:
        return Span(f"{glyph} commented", "accent")
    return Span(f"{glyph} {unit.state}", style)


class UnitRows(ScrollPanel):
    def __init__(self, ui: UiState, listing: Listing, readings: Readings, decisions: Decisions) -> None:
        super().__init__(ui, "review-list")
        self._listing, self._readings, self._decisions = listing, readings, decisions
        self._revealed: object = None

    def draw(self, width: int, height: int) -> list[Line]:
        listing, index = self._listing, self._listing.index
        if index is not None and self._revealed != (where := (listing.selected, index, height)):
            self._revealed, margin = where, min(_MARGIN, (height - 1) // 2)
            self.top = max(min(self.top, index - margin), index + margin + 1 - height)
        indexes = self.window(len(listing.ids), height)
        if not listing.ids:
            return [self._nothing()]
        units = [listing.at(number) for number in indexes]
        self._readings.changes.want_now(
            unit for unit in (listing.unit, *units) if unit and unit.checkout.branch
        )
        rows = [self._row(unit, width) for unit in units]
        return [
            restyled(fill(row, width), "selected") if number == index else row
            for number, row in zip(indexes, rows, strict=True)
        ]

    def _nothing(self) -> Line:
        if self._listing.text:
            return [Span("No unit matches. "), *self.ui.hint("back", "shows them all.")]
        return [Span("No unit is blocked, done or cancelled yet." if self.ui.loaded else "", "muted")]

    def _row(self, unit: Unit, width: int) -> Line:
        status, latest = status_of(unit, self._decisions), self._decisions.latest(unit.id)
        room = max(8, width - _STATUS - 3 - _FIGURES)
        name = one_line(unit.id if len(unit.id) <= room else brief_id(unit).removeprefix(f"{unit.phase}:"))
        word = "not undone" if latest and latest.verb is Verb.UNDO else "refused"
        refused = Span(f"{GLYPHS[State.FAILED]} {word} " if latest and latest.refusal else "", "failed bold")
        room = max(4, room - len(refused.text))
        return [
            Span("▌" if unit.id in self._listing.marked else " ", "accent bold"),
            status._replace(text=f"{status.text:{_STATUS + 1}}"),
            refused,
            Span(padded(squeeze(name, room), room + 1), "accent bold" * (unit.id in self._listing.marked)),
            *self._figures(unit),
        ]

    def _figures(self, unit: Unit) -> Line:
        if not unit.checkout.branch:
            text = unit.error if unit.state is State.BLOCKED else self.ui.journal.result_preview(unit)
            return [Span(cut(one_line(text or "", _FIGURES), _FIGURES), "muted")]
        changes = self._readings.changes.get(unit.id)
        if not (changes and changes.files):
            text = "…" if changes is None else "no diff" if changes.error else "no change"
            return [Span(f"{text:>17}", "muted")]
        count = len(changes.files)
        return [
            Span(f"{WARNED} tests", "failed loud bold") if changes.cuts_tests else Span(" " * 7),
            Span(f"{amount(count):>4} {'file' if count == 1 else 'files':5}", "muted"),
            Span(f"{'+' + amount(changes.added):>7}", "done" if changes.added else "muted"),
            Span(f"{'-' + amount(changes.removed):>7}", "failed" if changes.removed else "muted"),
        ]

    def heading(self) -> tuple[Line, Line]:
        listing, index, blocked = self._listing, self._listing.index, len(self.ui.unit_list.blocked)
        place = f"{0 if index is None else index + 1:,}/{len(listing.ids):,}"
        marked = len(listing.marked.intersection(listing.ids)) if listing.marked else 0
        terms = (
            marked and f"{marked:,} marked",
            listing.by_size and "by size",
            listing.text and f"/{listing.text}",
        )
        parts = [
            [Span("Review ", "bold"), Span(place + f" of {listing.total:,}" * bool(listing.text), "muted")],
            *([Span(cut(one_line(term), 30), "accent bold")] for term in terms if term),
        ]
        return join(parts, DOT), [Span(f"{blocked:,} blocked", "blocked bold")] if blocked else []

    def caption(self) -> tuple[Line, Line]:
        """A search or a sort is incomplete while units are being read, so the user is told of that."""
        unread = max(self._readings.changes.backlog, self._readings.matches.backlog)
        return [], [Span(f"reading {unread:,} more", "muted")] if unread else []

    def move(self, lines: int) -> None:
        self._listing.select((self._listing.index or 0) + lines)

    def clicked(self, x: int, y: int, twice: bool) -> str:
        if self.top + y >= len(self._listing.ids):
            return ""
        self._listing.select(self.top + y)
        self._revealed = self._listing.selected, self._listing.index, self.page
        return "open" if twice else ""
