"""The cockpit's one screen: which page is up, and what the keys do there."""

from dataclasses import replace

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Horizontal, Vertical
from textual.screen import Screen
from textual.widget import Widget

from fansup.core.commands import Cancel, Requeue
from fansup.core.records import Unit
from fansup.core.states import State
from fansup.tui.canvas import Canvas, Handlers
from fansup.tui.detail import Detail, Preview
from fansup.tui.failures import FailureDigest, Failures
from fansup.tui.footer import Footer, Offer
from fansup.tui.grid import Grid
from fansup.tui.header import Pace, Progress, Title, Why
from fansup.tui.limits import Limits
from fansup.tui.pages import Help, Notices
from fansup.tui.roster import Narrowing
from fansup.tui.scene import Scene
from fansup.tui.steering import Steering
from fansup.tui.timeline import Pulse, Timeline

_ROOMY_WIDTH, _TALL = 140, 34


class Deck(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""

    def __init__(self, scene: Scene, steering: Steering) -> None:
        super().__init__()
        self.scene, self._steering = scene, steering
        self.grid = Grid(scene)
        self.detail = Detail(scene)
        self._failures = Failures(scene, "failures")
        self._preview = Preview(scene, lambda: self.grid.featured)
        self._pages: dict[str, Widget] = {
            "units": Horizontal(
                self.grid, Vertical(self._preview, FailureDigest(scene), id="side"), id="units"
            ),
            "unit": self.detail,
            "failures": self._failures,
            "timeline": Timeline(scene, "timeline"),
            "notices": Notices(scene, "notices"),
            "help": Help(scene, "help"),
        }
        self._trail = ["units"]
        self._canvases: list[Canvas] = []

    @property
    def page(self) -> str:
        return self._trail[-1]

    def compose(self) -> ComposeResult:
        scene = self.scene
        yield Title(scene)
        yield Container(Progress(scene), Pace(scene), Pulse(scene), id="top")
        yield Limits(scene)
        yield Why(scene)
        for page in self._pages.values():
            page.add_class("page")
            yield page
        yield Footer(scene, self._offers)

    def on_mount(self) -> None:
        self._canvases = list(self.query(Canvas))
        self._measure()
        self._turn()

    def on_resize(self) -> None:
        self._measure()

    def _measure(self) -> None:
        scene, (width, height) = self.scene, self.app.size
        scene.tall = height >= _TALL
        scene.roomy = scene.tall and width >= _ROOMY_WIDTH
        self.set_class(scene.roomy, "roomy")
        self.set_class(not scene.tall, "short")
        for canvas in self._canvases:
            canvas.refresh(layout=True)

    def redraw(self, hurried: bool = False) -> None:
        """`hurried` leaves the preview, which reads files, to the next frame."""
        if self.page == "unit":
            self.detail.catch_up()
        elif self.page == "notices":
            self.scene.unread = 0
        for canvas in self._canvases:
            shown = all(node.display for node in canvas.ancestors_with_self)
            if shown and not (hurried and canvas is self._preview):
                canvas.redraw()

    def repaint(self) -> None:
        for canvas in self._canvases:
            canvas.refresh()

    def _turn(self) -> None:
        for name, page in self._pages.items():
            page.display = name == self.page
        self.set_class(self.page != "units", "away")

    def _go(self, page: str) -> None:
        """To a page, or back if it is already up."""
        if page == self.page != "units":
            self._trail.pop()
        elif page in self._trail:
            del self._trail[self._trail.index(page) + 1 :]
        else:
            self._trail.append(page)
        self._turn()

    def _back(self) -> None:
        narrowing = self.scene.roster.narrowing
        if self.page != "units":
            self._go(self.page)
        elif narrowing:
            self.grid.narrow(Narrowing())
            if narrowing.cause:
                self._go("failures")

    def _open(self) -> None:
        if self.page == "failures":
            if group := self._failures.group:
                self.grid.narrow(Narrowing(cause=group[0]))
                self._go("units")
            return
        self.grid.take_hold()
        if unit := self.grid.unit:
            self.detail.open(unit)
            self._go("unit")

    def _target(self) -> Unit | None:
        if self.page == "unit":
            return self.detail.subject.unit
        if self.grid.unit is None:
            self._steering.refuse("Select a unit first.")
        return self.grid.unit

    def _retry(self) -> None:
        if self.page == "failures":
            if group := self._failures.group:
                self._steering.send(Requeue(tuple(group[1])))
        elif unit := self._target():
            self._steering.send(Requeue((unit.id,)))

    def _cancel(self) -> None:
        if unit := self._target():
            self._steering.send(Cancel((unit.id,)))

    def _search(self) -> None:
        self._go("units")
        self.scene.searching = True
        self._search_for("")

    def _search_for(self, text: str) -> None:
        if text != self.scene.roster.narrowing.text:
            self.grid.narrow(replace(self.scene.roster.narrowing, text=text))

    def typed(self, event: events.Key | events.Paste) -> None:
        """Take a key, or a paste, while the search is open."""
        text = self.scene.roster.narrowing.text
        if isinstance(event, events.Paste):
            self._search_for(text + event.text.strip().partition("\n")[0][:500])
        elif event.key in ("enter", "escape"):
            self.scene.searching = False
            self._search_for(text if event.key == "enter" else "")
        elif event.key in ("backspace", "ctrl+u"):
            self._search_for(text[:-1] if event.key == "backspace" else "")
        elif event.key in ("up", "down"):
            self.grid.handlers()[event.key]()
        elif event.is_printable:
            self._search_for(text + (event.character or ""))

    def point(self, verb: str, what: str) -> None:
        """Take a click on something that names a state, a pane or an attempt."""
        if verb == "only":
            self._go("units")
            self.grid.only("" if self.scene.roster.narrowing.state == what else what)
        elif verb == "pane":
            self.detail.activate(what)
        else:
            self.detail.subject.number = int(what)

    def handlers(self) -> Handlers:
        """The actions that mean something on this page."""
        handlers = {
            **self._steering.handlers(),
            "back": self._back,
            "search": self._search,
            "failures": lambda: self._go("failures"),
            "timeline": lambda: self._go("timeline"),
            "notices": lambda: self._go("notices"),
            "help": lambda: self._go("help"),
        }
        match self._pages[self.page]:
            case Detail() as page:
                return {**handlers, **page.handlers(), "retry": self._retry, "cancel": self._cancel}
            case Failures() as page:
                return {**handlers, **page.handlers(), "retry": self._retry, "open": self._open}
            case Help() | Notices() as page:
                return {**handlers, **page.handlers()}
            case Timeline():
                return handlers
        own = {"retry": self._retry, "cancel": self._cancel, "open": self._open}
        return {**handlers, **self.grid.handlers(), **own}

    def _offers(self) -> list[Offer]:
        """The most useful first, since a narrow footer drops the last."""
        scene, overview = self.scene, self.scene.overview
        live, going, counts = scene.live, scene.going, overview.counts
        pause = ("pause", "Resume" if overview.paused else "", going)
        offers: list[tuple[str, str, object]]
        if self.page == "units":
            offers = [
                ("back", "Show all", scene.roster.narrowing),
                pause,
                ("probe", "", live and (overview.holdings or overview.outages)),
                ("requeue", "", live and counts[State.SKIPPED]),
                ("failures", "", counts[State.FAILED]),
                ("retry_failed", "", live and not going and counts[State.FAILED]),
                ("save", "", scene.unsaved and not scene.roomy),
                ("open", "", True),
                ("view", "Rows" if self.grid.tiled else "", True),
                ("cap_down cap_up", "", going),
                ("search", "", True),
                ("filter", "", True),
                ("stagger_down stagger_up", "", going),
                ("retry", "", live),
                ("cancel", "", going),
                ("detach", "", going),
                ("next_running", "", going),
                ("timeline", "", True),
                ("palette", "", True),
            ]
        elif self.page == "unit":
            offers = [
                ("back", "", True),
                ("pane", "", True),
                ("raw", "Readable" if self.detail.subject.raw else "", True),
                ("left right", "", len(self.detail.subject.dossier.attempts) > 1),
                ("retry", "", live),
                ("cancel", "", going),
                pause,
            ]
        elif self.page == "failures" and scene.roster.failures:
            offers = [
                ("back", "", True),
                ("open", "Its units", True),
                ("retry", "Retry group", live),
                ("retry_failed", "", live),
            ]
        else:
            offers = [("back", "", True), ("down up", "Scroll", self.page in ("help", "notices")), pause]
        return [(ids, label) for ids, label, apt in offers if apt]
