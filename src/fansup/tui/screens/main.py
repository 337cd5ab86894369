"""The cockpit's main screen: which page is shown, and what the keys do on it."""

from collections.abc import Callable
from dataclasses import replace

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Horizontal, Vertical
from textual.screen import Screen
from textual.widget import Widget

from fansup.core.commands import Cancel, Requeue
from fansup.core.model import Unit
from fansup.core.states import SETTLED, State
from fansup.tui.commands import CommandSender
from fansup.tui.review.decisions import Decisions
from fansup.tui.review.readings import Readings
from fansup.tui.screens.dialogs import RedoDialog, SendDialog
from fansup.tui.state import UiState
from fansup.tui.unit_list import UnitFilter
from fansup.tui.widgets.detail.page import Detail, Preview
from fansup.tui.widgets.failures import FailureDigest, Failures
from fansup.tui.widgets.footer import Footer, KeyHint
from fansup.tui.widgets.header import NextStart, Pace, ProgressBox, Title
from fansup.tui.widgets.limits import LimitsPanel
from fansup.tui.widgets.needs_you import NeedsYou
from fansup.tui.widgets.pages import Comparison, HelpPage, NoticesPage
from fansup.tui.widgets.panel import Handlers, Panel
from fansup.tui.widgets.review.page import ReviewPage
from fansup.tui.widgets.timeline import MiniTimeline, Timeline
from fansup.tui.widgets.units.grid import Grid

_LARGE_WIDTH, _TALL = 140, 34


class MainScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""

    def __init__(
        self,
        ui: UiState,
        sender: CommandSender,
        converse: Callable[[str], None],
        readings: Readings,
        page: str,
    ) -> None:
        super().__init__()
        self.ui, self._sender, self._converse = ui, sender, converse
        self.grid = Grid(ui)
        self.detail = Detail(ui)
        self._decisions = Decisions(sender.submit)
        self.review = ReviewPage(ui, sender, self._decisions, readings)
        self._failures = Failures(ui, "failures")
        self._preview = Preview(ui, lambda: self.grid.featured)
        self._pages: dict[str, Widget] = {
            "units": Horizontal(self.grid, Vertical(self._preview, FailureDigest(ui), id="side"), id="units"),
            "unit": self.detail,
            "review": self.review,
            "failures": self._failures,
            "comparison": Comparison(ui, "comparison"),
            "timeline": Timeline(ui, "timeline"),
            "notices": NoticesPage(ui, "notices"),
            "help": HelpPage(ui, "help"),
        }
        self._page_stack = list(dict.fromkeys(["units", page]))
        self._panels: list[Panel] = []

    @property
    def page(self) -> str:
        return self._page_stack[-1]

    def compose(self) -> ComposeResult:
        ui = self.ui
        yield Title(ui)
        yield Container(ProgressBox(ui), Pace(ui), MiniTimeline(ui), id="top")
        yield LimitsPanel(ui)
        yield NeedsYou(ui)
        yield NextStart(ui)
        for page in self._pages.values():
            page.add_class("page")
            yield page
        yield Footer(ui, self._key_hints, self._search_text)

    def on_mount(self) -> None:
        self._panels = list(self.query(Panel))
        self._measure()
        self._turn()

    def on_resize(self) -> None:
        self._measure()

    def _measure(self) -> None:
        ui, (width, height) = self.ui, self.app.size
        ui.tall = height >= _TALL
        ui.large = ui.tall and width >= _LARGE_WIDTH
        self.set_class(ui.large, "large")
        self.set_class(width >= _LARGE_WIDTH, "wide")
        self.set_class(not ui.tall, "short")
        for panel in self._panels:
            panel.refresh(layout=True)

    def redraw(self, skip_preview: bool = False) -> None:
        """`skip_preview` leaves the preview, which reads files, to the next frame."""
        if self.page == "unit":
            self.detail.catch_up()
        elif self.page == "review":
            self.review.listing.catch_up()
        elif self.page == "notices":
            self.ui.unread = 0
        for panel in self._panels:
            shown = all(node.display for node in panel.ancestors_with_self)
            if shown and not (skip_preview and panel is self._preview):
                panel.redraw()

    def repaint(self) -> None:
        for panel in self._panels:
            panel.refresh()

    def _turn(self) -> None:
        for name, page in self._pages.items():
            page.display = name == self.page
        self.set_class(self.page != "units", "away")
        if self.page == "review":
            self.review.enter()
        elif self.has_class("reviewing"):
            self.review.leave()
        self.set_class(self.page == "review", "reviewing")

    def _go(self, page: str) -> None:
        """Open a page, or leave it if it is already open."""
        if page == self.page != "units":
            self._page_stack.pop()
        elif page in self._page_stack:
            del self._page_stack[self._page_stack.index(page) + 1 :]
        else:
            self._page_stack.append(page)
        self._turn()

    def _review(self) -> None:
        if "review" not in self._page_stack:
            self.review.listing.regroup()
        self._go("review")

    def _back(self) -> None:
        unit_filter = self.ui.unit_list.unit_filter
        if self.page == "review" and self.review.step_back():
            return
        if self.page != "units":
            self._go(self.page)
        elif unit_filter:
            self.grid.set_filter(UnitFilter())
            if unit_filter.cause:
                self._go("failures")

    def _open(self) -> None:
        if self.page == "failures":
            if group := self._failures.group:
                self.grid.set_filter(UnitFilter(cause=group[0]))
                self._go("units")
            return
        if self.page == "units":
            self.grid.select_nearest()
        if unit := self._selected():
            self.detail.open(unit)
            self._go("unit")

    def _target(self) -> Unit | None:
        if (unit := self._selected()) is None:
            self._sender.refuse("Select a unit first.")
        return unit

    def _retry(self) -> None:
        if self.page == "failures":
            if group := self._failures.group:
                self._sender.submit(Requeue(tuple(group[1])))
        elif unit := self._target():
            self._sender.submit(Requeue((unit.id,)))

    def _cancel(self) -> None:
        if (unit := self._target()) and unit.state in SETTLED:
            self._decisions.reject([unit])
        elif unit:
            self._sender.submit(Cancel((unit.id,)))

    def _approve(self) -> None:
        if unit := self._target():
            self._decisions.approve([unit])

    def _undo(self) -> None:
        if not (units := self._decisions.undo()):
            self._sender.refuse("There is nothing to undo.")
        elif self.page == "review":
            self.review.show(units)

    def _send(self) -> None:
        unit = self._selected()
        self.app.push_screen(SendDialog(unit.id if unit else "", self._sender.draft), self._sender.submit)

    def _redo(self) -> None:
        unit = self._selected()
        self.app.push_screen(
            RedoDialog(unit.id if unit else "", not unit or bool(unit.checkout.branch)), self._sender.submit
        )

    def _selected(self) -> Unit | None:
        if self.page == "review":
            return self.review.listing.unit
        return self.detail.shown.unit if self.page == "unit" else self.grid.unit

    def _of_a_unit(self) -> Handlers:
        def converse() -> None:
            if unit := self._selected():
                self._converse(unit.id)

        return {
            "retry": self._retry,
            "cancel": self._cancel,
            "approve": self._approve,
            "undo": self._undo,
            "send": self._send,
            "redo": self._redo,
            "converse": converse,
        }

    def _search(self) -> None:
        if self.page != "review":
            self._go("units")
        self.ui.searching = True
        self._search_for("")

    def _search_text(self) -> str:
        return self.review.listing.text if self.page == "review" else self.ui.unit_list.unit_filter.text

    def _search_for(self, text: str) -> None:
        if text == self._search_text():
            return
        if self.page == "review":
            self.review.listing.search(text)
        else:
            self.grid.set_filter(replace(self.ui.unit_list.unit_filter, text=text))

    def typed(self, event: events.Key | events.Paste) -> None:
        """Take a key, or a paste, while the search is open."""
        text = self._search_text()
        if isinstance(event, events.Paste):
            self._search_for(text + event.text.strip().partition("\n")[0][:500])
        elif event.key in ("enter", "escape"):
            self.ui.searching = False
            self._search_for(text if event.key == "enter" else "")
        elif event.key in ("backspace", "ctrl+u"):
            self._search_for(text[:-1] if event.key == "backspace" else "")
        elif event.key in ("up", "down"):
            self.handlers()[event.key]()
        elif event.is_printable:
            self._search_for(text + (event.character or ""))

    def point(self, verb: str, what: str) -> None:
        """Take a click on something that names a state, a pane or an attempt."""
        if verb == "only":
            self._go("units")
            self.grid.only("" if self.ui.unit_list.unit_filter.state == what else what)
        elif verb == "pane":
            self.detail.activate(what)
        else:
            self.detail.shown.number = int(what)

    def handlers(self) -> Handlers:
        """Return the actions that are available on the current page."""
        handlers = {
            **self._sender.handlers(),
            "back": self._back,
            "search": self._search,
            "review": self._review,
            "failures": lambda: self._go("failures"),
            "comparison": lambda: self._go("comparison"),
            "timeline": lambda: self._go("timeline"),
            "notices": lambda: self._go("notices"),
            "help": lambda: self._go("help"),
        }
        match self._pages[self.page]:
            case Detail() as page:
                return {**handlers, **page.handlers(), **self._of_a_unit()}
            case ReviewPage() as page:
                return {**handlers, **self._of_a_unit(), **page.handlers(), "open": self._open}
            case Failures() as page:
                return {**handlers, **page.handlers(), "retry": self._retry, "open": self._open}
            case HelpPage() | NoticesPage() | Comparison() as page:
                return {**handlers, **page.handlers()}
            case Timeline():
                return handlers
        return {**handlers, **self.grid.handlers(), **self._of_a_unit(), "open": self._open}

    def _key_hints(self) -> list[KeyHint]:
        """List the footer's keys with the most useful first, since a narrow footer drops the last ones."""
        ui, overview = self.ui, self.ui.overview
        live, in_progress, counts = ui.live, ui.in_progress, overview.counts
        pause = ("pause", "Resume" if overview.paused else "", in_progress)
        carry_on, selected = ("carry_on", "", ui.can_carry_on), self._selected()
        is_blocked = selected and selected.state is State.BLOCKED
        hints: list[tuple[str, str, object]]
        if self.page == "units":
            hints = [
                ("back", "Show all", ui.unit_list.unit_filter),
                ("reload", "Reload the edited plan", live and overview.edited),
                pause,
                carry_on,
                ("review", "", counts[State.BLOCKED]),
                ("approve", "", is_blocked),
                ("undo", "", self._decisions.can_undo),
                ("probe", "", live and (overview.active_limits or overview.outages)),
                ("requeue", "", counts[State.SKIPPED]),
                ("comparison", "", compares := ui.unit_list.compares),
                ("failures", "", counts[State.FAILED]),
                ("retry_failed", "", not (in_progress or compares) and counts[State.FAILED]),
                ("save", "", ui.unsaved and not ui.large),
                ("open", "", True),
                ("view", "Rows" if self.grid.tiled else "", True),
                ("cap_down cap_up", "", in_progress),
                ("search", "", True),
                ("filter", "", True),
                ("stagger_down stagger_up", "", in_progress),
                ("retry", "", live or counts[State.FAILED]),
                ("cancel", "", in_progress or is_blocked),
                ("detach", "", in_progress),
                ("next_running", "", in_progress),
                ("review", "", counts[State.DONE] and not counts[State.BLOCKED]),
                ("timeline", "", True),
                ("send", "", counts[State.DONE]),
                ("redo", "", counts[State.DONE]),
                ("palette", "", True),
            ]
        elif self.page == "unit":
            hints = [
                ("back", "", True),
                ("approve", "", is_blocked),
                ("send", "", is_blocked and self.detail.shown.unit.conversation.id),
                ("pane", "", True),
                ("raw", "Readable" if self.detail.shown.raw else "", True),
                ("left right", "", len(self.detail.shown.details.attempts) > 1),
                ("retry", "", live or self.detail.shown.unit.state is State.FAILED),
                ("cancel", "", in_progress or is_blocked),
                ("send", "", not is_blocked and self.detail.shown.unit.conversation.id),
                ("redo", "", has_ended := self.detail.shown.unit.state in SETTLED),
                ("converse", "", has_ended and self.detail.shown.unit.conversation.id),
                pause,
            ]
        elif self.page == "review":
            listing, has_diff = self.review.listing, selected and selected.checkout.branch
            hints = [
                ("approve", "", selected),
                ("cancel", "Reject", selected),
                ("send", "Comment", selected and selected.conversation.id),
                ("scroll_down scroll_up", "", selected),
                ("pane", "List" if self.review.is_zoomed else "Zoom", selected),
                ("mark", "", selected),
                ("search", "", True),
                ("sort", "Plan order" if listing.by_size else "", has_diff),
                ("mark_all", "", selected),
                ("left right", "File", has_diff),
                ("open", "", selected),
                ("back", "", True),
            ]
        elif self.page == "failures" and ui.unit_list.failures:
            hints = [
                ("back", "", True),
                ("open", "Its units", True),
                ("retry", "Retry group", not ui.unit_list.compares),
                ("retry_failed", "", not ui.unit_list.compares),
            ]
        else:
            hints = [("back", "", True), ("down up", "Scroll", self.page in ("help", "notices")), pause]
        return [(ids, label) for ids, label, apt in hints if apt]
