"""The review page's window on the selected unit's work. Only the lines in view are laid out."""

from bisect import bisect_left, bisect_right

from fansup.common.text import one_line, plural
from fansup.core.model import Unit
from fansup.tui.render.spans import DOT, Line, Span, cut, join, length, squeeze, wrap
from fansup.tui.review.changes import Changes
from fansup.tui.review.decisions import Decisions
from fansup.tui.review.listing import Listing
from fansup.tui.review.patch import Patch
from fansup.tui.review.readings import Readings
from fansup.tui.state import UiState
from fansup.tui.widgets.panel import ScrollPanel
from fansup.tui.widgets.review.document import Document, answer, file_list, preamble
from fansup.tui.widgets.review.unit_rows import status_of

_NO_PATCH, _NO_CHANGES = Patch(), Changes()
_NEIGHBOURS = (0, 1, 2, -1)
"""The diffs at these distances from the selection are read, so that the next one is ready."""


class WorkPane(ScrollPanel):
    def __init__(self, ui: UiState, listing: Listing, readings: Readings, decisions: Decisions) -> None:
        super().__init__(ui, "review-work")
        self._listing, self._readings, self._decisions = listing, readings, decisions
        self.shows_whole_answer = False
        self.places: dict[str, int] = {}
        """The line at the top of the window, for each unit that was scrolled."""
        self._document = Document([], _NO_PATCH, _NO_CHANGES, 1)
        self._made_from: object = None
        self._height = 1

    def draw(self, width: int, height: int) -> list[Line]:
        self._height = max(1, height)
        if not (unit := self._lay_out(width)):
            self.total = 0
            return []
        # The place is clamped only for this frame, because the diff that it lies in may not be read yet.
        self.total = len(self._document)
        self.top = max(0, min(self.places.get(unit.id, 0), self._page_before(self.total)))
        rows: list[Line] = []
        self.page = 0
        while len(rows) < height and self.top + self.page < self.total:
            rows += self._document.rows(self.top + self.page)
            self.page += 1
        self.page = max(1, self.page - (len(rows) > height))
        return rows

    def _lay_out(self, width: int) -> Unit | None:
        listing, readings, index = self._listing, self._readings, self._listing.index
        if index is None:
            return None
        near = [listing.at(index + by) for by in _NEIGHBOURS if 0 <= index + by < len(listing.ids)]
        unit, latest = near[0], self._decisions.latest(near[0].id)
        readings.patches.want_now(one for one in near if one.checkout.branch)
        if unit.checkout.branch and self.has_class("active"):
            readings.changes.want_now([unit])  # The list, which asks for these otherwise, is hidden.
        patch = readings.patches.get(unit.id) if unit.checkout.branch else _NO_PATCH
        changes = (unit.checkout.branch and readings.changes.get(unit.id)) or _NO_CHANGES
        refusal = latest.refusal if latest else ""
        sources = unit, patch, changes, refusal, width, self._height, self.shows_whole_answer, self.ui.live
        if sources != self._made_from:
            head = self._head(unit, patch, changes, refusal, width)
            self._made_from, self._document = sources, Document(head, patch or _NO_PATCH, changes, width)
        return unit

    def _head(
        self, unit: Unit, patch: Patch | None, changes: Changes, refusal: str, width: int
    ) -> list[Line]:
        share, has_diff = max(3, self._height // 4), patch is None or bool(patch.lines)
        parts = [
            preamble(self.ui, unit, refusal, width),
            answer(self.ui, unit, width, share if has_diff and not self.shows_whole_answer else None),
            file_list(changes, width, share if self.ui.tall else 0) if len(changes.files) > 1 else [],
        ]
        if patch is None:
            parts.append([[Span("Reading the diff…", "muted")]])
        elif patch.error:
            parts.append(wrap(f"The diff cannot be shown: {patch.error}", width, "warning"))
        elif unit.checkout.branch and not patch.lines:
            parts.append([[Span("It has changed nothing.", "muted")]])
        gap: list[Line] = [[]] if self.ui.tall else []
        return [line for part in parts if part for line in (*part, *gap)]

    def _page_before(self, end: int) -> int:
        """Find the first line of the window that ends just before a line."""
        start, rows = end, 0
        while start > 0 and (rows := rows + len(self._document.rows(start - 1))) <= self._height:
            start -= 1
        return max(0, min(start, end - 1))

    def _go_to(self, line: int) -> None:
        if self._listing.selected:
            self.top = max(0, min(line, self._page_before(len(self._document))))
            self.places[self._listing.selected] = self.top

    def slide(self, lines: int) -> None:
        self._go_to(self.top + lines)

    def turn_page(self, by: int) -> None:
        self._go_to(self.top + self.page if by > 0 else self._page_before(self.top))

    def turn_file(self, by: int) -> None:
        starts = [0, *self._document.file_starts]
        index = bisect_right(starts, self.top) if by > 0 else bisect_left(starts, self.top) - 1
        if 0 <= index < len(starts):
            self._go_to(starts[index])

    def switch_answer(self) -> None:
        self.shows_whole_answer = not self.shows_whole_answer
        self._go_to(0)

    def frame_style(self) -> str:
        return "accent" if self.has_class("active") else "border"

    def heading(self) -> tuple[Line, Line]:
        if not (unit := self._listing.unit):
            return [], []
        starts, room = self._document.file_starts, self.size.width - 12
        right = [status_of(unit, self._decisions)]
        if number := bisect_right(starts, self.top):
            name = squeeze(one_line(self._document.name_at(starts[number - 1])), room // 3, keep_head=False)
            right = join([[Span(name), Span(f" {number:,}/{len(starts):,}", "muted")], right], DOT)
        return [Span(squeeze(one_line(unit.id), room - length(right)), "bold")], right

    def caption(self) -> tuple[Line, Line]:
        """Say what came of the last decision. A toast would cover the next unit's diff."""
        decisions, reply = self._decisions, self._decisions.last_reply
        right = self.ui.hint("undo", "undoes") if decisions.can_undo else []
        if decisions.unanswered:
            return [Span(f"Recording {plural(decisions.unanswered, 'decision')}…", "muted")], right
        if reply is None:
            return [], right
        text = cut(one_line(reply.message, 400), self.size.width - length(right) - 10)
        return [Span(text, "done" if reply.ok else "failed")], right
