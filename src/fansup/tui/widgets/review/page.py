"""The review page, and what the keys do on it."""

from collections.abc import Callable, Sequence

from textual.app import ComposeResult
from textual.containers import Container

from fansup.common.text import plural
from fansup.core.commands import Command, Send
from fansup.core.model import Unit
from fansup.core.states import State
from fansup.tui.commands import CommandSender
from fansup.tui.review.bookmark import Bookmark, load_bookmark, save_bookmark
from fansup.tui.review.decisions import Decisions, Verb
from fansup.tui.review.listing import Listing
from fansup.tui.review.readings import Readings
from fansup.tui.screens.dialogs import CommentDialog
from fansup.tui.state import UiState
from fansup.tui.widgets.panel import Handlers
from fansup.tui.widgets.review.unit_rows import UnitRows
from fansup.tui.widgets.review.work import WorkPane

_SCROLL = 3


class ReviewPage(Container):
    def __init__(self, ui: UiState, sender: CommandSender, decisions: Decisions, readings: Readings) -> None:
        super().__init__(id="review")
        self._ui, self._sender, self._decisions, self._readings = ui, sender, decisions, readings
        self.listing = Listing(ui.unit_list, readings)
        self.rows = UnitRows(ui, self.listing, readings, decisions)
        self.work = WorkPane(ui, self.listing, readings, decisions)
        self._saved = bookmark = load_bookmark(ui.journal.folder)
        self.listing.selected, self.listing.by_size = bookmark.unit, bookmark.by_size
        self.work.places = {bookmark.unit: bookmark.line} if bookmark.unit else {}

    def compose(self) -> ComposeResult:
        yield self.rows
        yield self.work

    def enter(self) -> None:
        """The user may have edited a worktree meanwhile, so the diffs are read again."""
        self._readings.patches.forget()
        self._readings.changes.forget(self.listing.selected or "")
        self.listing.rebuild()

    def leave(self) -> None:
        self._readings.stop()
        id = self.listing.selected
        bookmark = Bookmark(id, self.work.places.get(id or "", 0), self.listing.by_size)
        if bookmark != self._saved:
            self._saved = bookmark
            save_bookmark(self._ui.journal.folder, bookmark)

    @property
    def is_zoomed(self) -> bool:
        return self.work.has_class("active")

    def _zoom(self) -> None:
        self.rows.display = self.is_zoomed
        self.work.toggle_class("active")

    def step_back(self) -> bool:
        """Undo the innermost of the zoom, the marks and the search. Returns False if there is none."""
        if self.is_zoomed:
            self._zoom()
        elif self.listing.marked:
            self.listing.marked.clear()
        elif self.listing.text:
            self.listing.search("")
        else:
            return False
        return True

    def _mark(self) -> None:
        if unit := self.listing.unit:
            self.listing.marked ^= {unit.id}
            self.rows.move(1)

    def _mark_all(self) -> None:
        """Mark the listed units that are like the selected one, or unmark them if they all are marked."""
        if like := self.listing.unit:
            units = map(self.listing.at, range(len(self.listing.ids)))
            ids = {unit.id for unit in units if self._kind(unit) == self._kind(like)}
            marked = self.listing.marked
            self.listing.marked = marked - ids if ids <= marked else marked | ids

    def _kind(self, unit: Unit) -> object:
        return unit.state, unit.reason, self._decisions.is_awaited(unit)

    def _sort(self) -> None:
        self.listing.by_size = not self.listing.by_size
        self.listing.regroup()
        self.listing.select(0)

    def _decide(self, verb: Verb, decide: Callable[[Sequence[Unit]], None]) -> None:
        targets = self.listing.targets()
        if units := [unit for unit in targets if not self._has_had(verb, unit)]:
            self.listing.pin(units)
            decide(units)
        if targets:
            self._move_on(targets)

    def _has_had(self, verb: Verb, unit: Unit) -> bool:
        """A unit that needs no second decision is passed over, so that it does not spoil a batch."""
        if pending := self._decisions.pending(unit.id):
            return pending.verb is verb
        if verb is Verb.REJECT:
            return unit.state is State.CANCELLED
        return unit.review.is_approved and unit.state not in (State.BLOCKED, State.CANCELLED)

    def _comment(self) -> None:
        ids = [unit.id for unit in self.listing.targets()]

        def send(command: Command | None) -> None:
            known = self._ui.unit_list.units
            if isinstance(command, Send) and (units := [known[id] for id in ids if id in known]):
                self.listing.pin(units)
                self._decisions.comment(units, command.text)
                self._move_on(units)
                self.post_message(self.work.Clicked())

        if ids:
            first = self._ui.unit_list.units[ids[0]]
            name, question = (first.id, first.error) if len(ids) == 1 else (plural(len(ids), "unit"), None)
            self.app.push_screen(CommentDialog(name, self._sender.draft, question), send)

    def _move_on(self, decided: Sequence[Unit]) -> None:
        """Select the next unit that awaits a decision, going round to the top if none follows."""
        listing, count = self.listing, len(self.listing.ids)
        listing.marked -= {unit.id for unit in decided}
        here = listing.index or 0
        for index in (*range(here, count), *range(here)):
            if self._decisions.is_awaited(listing.at(index)):
                listing.select(index)
                return

    def show(self, units: Sequence[Unit]) -> None:
        """Go back to the units of a decision that is being undone."""
        self.listing.selected = units[0].id
        self.listing.pin(units)
        self.listing.rebuild()

    def handlers(self) -> Handlers:
        work = self.work
        return {
            **(work if self.is_zoomed else self.rows).handlers(),
            "page_up": lambda: work.turn_page(-1),
            "page_down": lambda: work.turn_page(1),
            "scroll_up": lambda: work.slide(-_SCROLL),
            "scroll_down": lambda: work.slide(_SCROLL),
            "left": lambda: work.turn_file(-1),
            "right": lambda: work.turn_file(1),
            "raw": work.switch_answer,
            "pane": self._zoom,
            "mark": self._mark,
            "mark_all": self._mark_all,
            "sort": self._sort,
            "approve": lambda: self._decide(Verb.APPROVE, self._decisions.approve),
            "cancel": lambda: self._decide(Verb.REJECT, self._decisions.reject),
            "send": self._comment,
        }
