"""The Textual app: it takes the news, paces the frames, routes the keys, and decides when to close."""

import asyncio
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import ClassVar

from msgspec.structs import replace
from rich.text import Text
from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.filter import LineFilter, NoColor
from textual.message import Message
from textual.screen import Screen

from fansup.control.client import Client
from fansup.control.messages import Reply, Update
from fansup.core.commands import Drain, Stop
from fansup.core.events import Event, Noticed, OutageBegan, RunStarted, Tripped
from fansup.core.text import inert
from fansup.journal.folder import RunFolder
from fansup.tui.archive import Archive
from fansup.tui.canvas import Canvas, Handlers
from fansup.tui.deck import Deck
from fansup.tui.feed import Feed, Moments, Unattended
from fansup.tui.inks import Inks, for_textual
from fansup.tui.keys import ACTIONS, BINDINGS, GROUPS, INTERRUPT
from fansup.tui.leaving import Leaving
from fansup.tui.looks import Looks
from fansup.tui.notices import Notice, notice_of
from fansup.tui.palette import Entry, palette
from fansup.tui.scene import Scene
from fansup.tui.steering import Steering
from fansup.tui.terminal import Driver, Terminal
from fansup.tui.themes import Theme

FRAME = 0.25
LINGER = 10.0
_SHORT_TOAST, _LONG_TOAST = 3.0, 8.0
_TOAST_CHARACTERS = 300


class Parting(Enum):
    ENDED = auto()
    """The run is over, or was never live."""
    DETACHED = auto()
    """The run goes on."""
    CRASHED = auto()
    """The cockpit failed. The run goes on."""


class Cockpit(App[Parting], inherit_bindings=False):
    CSS_PATH = "cockpit.tcss"
    TITLE = "fansup"
    ENABLE_COMMAND_PALETTE = False  # Its own key could not be rebound. `palette` opens it.
    BINDINGS: ClassVar[list[BindingType]] = [*BINDINGS, Binding(INTERRUPT, "quit", priority=True)]

    class Woken(Message):
        pass

    def __init__(
        self,
        folder: RunFolder,
        client: Client | None,
        owner: bool,
        stored: Callable[[], Update],
        looks: Looks,
    ) -> None:
        self._looks = looks
        self._line_filters = [NoColor()] if looks.colourless else []
        super().__init__(driver_class=Driver)
        self.terminal = Terminal()
        inks = Inks(looks.theme, looks.colourless)
        self.scene = Scene(Archive(folder), looks.keys, inks, live=client is not None)
        self._owner = owner
        self._feed = Feed(folder, client, owner, stored)
        self._steering = Steering(self.scene, self._feed, self._tell)
        self.deck = Deck(self.scene, self._steering)
        self._stale = True
        self._early: list[str] = []
        """Actions from before the first snapshot, which they need."""
        self._winding_up = False
        self.animation_level = "none"
        self.set_class(looks.colourless, "colourless", update=False)
        self._wear(looks.theme)

    def get_default_screen(self) -> Screen[None]:
        return self.deck

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Textual's answer to NO_COLOR is shades of grey, which are colours too."""
        return self._line_filters

    def _fatal_error(self) -> None:
        """Textual's report prints every local, and so prompts and results, to be pasted into bug reports."""
        self.panic(Text(f"The cockpit failed.\n{traceback.format_exc()}"))

    def _wear(self, theme: Theme) -> None:
        self.scene.inks = Inks(theme, self._looks.colourless)
        self.register_theme(for_textual(theme))
        self.theme = theme.name
        self.deck.repaint()

    def on_mount(self) -> None:
        self.set_keymap(self._looks.keys.changes)
        if not self.is_headless:
            loop = asyncio.get_running_loop()
            for number in (signal.SIGHUP, signal.SIGTERM):
                loop.add_signal_handler(number, self.call_later, self._leave)
            loop.add_signal_handler(signal.SIGINT, self.call_later, self.action_quit)
        self._feed.start(lambda: self.post_message(self.Woken()))
        self.set_interval(FRAME, self.on_cockpit_woken)

    def on_unmount(self) -> None:
        self.release()

    def release(self) -> None:
        self._feed.close()
        self.scene.archive.close()

    def on_cockpit_woken(self) -> None:
        if not self.is_running:
            return  # Its timers outlast its screens.
        scene, news = self.scene, self._feed.news
        if self.terminal.hung_up:
            self._leave()
        now = time.time()
        if not (news or self._stale or int(now) != int(scene.now)):
            return
        scene.now, self._stale = now, False
        for _ in range(len(news)):
            match item := news.popleft():
                case Update() if not scene.live:
                    self._gain_supervisor(item)
                case Update():
                    self._take(item, whole=not scene.loaded)
                case Reply():
                    self._steering.answered(item.number)
                    self._tell(Notice(item.message, "information" if item.ok else "error"))
                case Moments():
                    scene.history.replace_after(*item)
                case Unattended():
                    self._lose_supervisor(item)
                case _:
                    raise item
        self.deck.redraw()
        if isinstance(self.screen, Leaving):
            self.screen.count(len(scene.roster.running))
        while scene.loaded and self._early:
            self.action_perform(self._early.pop(0))
        if scene.closes_at is not None and time.monotonic() >= scene.closes_at:
            self._leave()

    def _take(self, update: Update, whole: bool) -> None:
        scene, overview = self.scene, update.overview
        was_over = scene.overview.exit_code is not None
        scene.overview, scene.loaded = overview, True
        (scene.roster.reset if whole else scene.roster.apply)(update.units, overview.phases)
        for event in update.events:
            self._note(event, fresh=not whole)
        if whole and self._owner and scene.live:
            self._tell_of_the_start()
        if overview.exit_code is None:
            scene.closes_at = None
        elif self._winding_up or isinstance(self.screen, Leaving):
            self._leave()
        elif self._owner and scene.live and not was_over:
            scene.closes_at = time.monotonic() + LINGER
            if overview.leaves_when_over:
                self._leave()

    def _gain_supervisor(self, update: Update) -> None:
        """The run was started again elsewhere, and with `--fresh` it has a new journal."""
        self.scene.live, self._owner = True, False
        self.scene.archive.close()
        self._take(update, whole=True)

    def _lose_supervisor(self, news: Unattended) -> None:
        scene = self.scene
        scene.live = False
        self._steering.forget()
        if isinstance(news.stored, Update):
            closes_at = scene.closes_at
            self._take(news.stored, whole=True)
            scene.closes_at = closes_at
        else:
            scene.overview, scene.loaded = replace(scene.overview, pid=None), True
            self._note(Noticed(str(news.stored), warning=True), fresh=True)
        if self._winding_up or isinstance(self.screen, Leaving):
            self._leave()

    def _note(self, event: Event, fresh: bool) -> None:
        if notice := notice_of(event, self.scene.now, fresh):
            self.scene.notices.append(notice)
            self.scene.unread += isinstance(event, Noticed | RunStarted)
            # A trip and an outage have their panel.
            if fresh and not isinstance(event, Tripped | OutageBegan):
                self._tell(notice)

    def _tell_of_the_start(self) -> None:
        """Whoever has just started the run must not need a key to learn that it bills an API key."""
        notices = sorted(self.scene.notices, key=lambda notice: notice.severity == "information")
        if notices:
            self._tell(Notice("\n".join(notice.text for notice in notices), notices[0].severity), _LONG_TOAST)

    def _tell(self, notice: Notice, seconds: float | None = None) -> None:
        """One at a time: a stack of them would bury the grid."""
        if text := inert(notice.text):
            # Through the queue, where the last one may still be waiting.
            self.call_later(self.clear_notifications)
            text = text if len(text) <= _TOAST_CHARACTERS else f"{text[:_TOAST_CHARACTERS]}…"
            seconds = seconds or (_SHORT_TOAST if notice.severity == "information" else _LONG_TOAST)
            self.notify(text, severity=notice.severity, timeout=seconds, markup=False)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and self.scene.closes_at is not None:
            self.scene.closes_at, self._stale = None, True
        interrupt = isinstance(event, events.Key) and event.key == INTERRUPT
        if self.scene.searching and isinstance(event, events.Key | events.Paste) and not interrupt:
            self.deck.typed(event)
            self._answer()
        else:
            await super().on_event(event)

    def on_canvas_clicked(self, message: Canvas.Clicked) -> None:
        self.scene.searching = False
        verb, _, what = message.action.partition(" ")
        if what:
            self.deck.point(verb, what)
        self.action_perform(message.action)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "perform" or self.screen is self.deck

    def _handlers(self) -> Handlers:
        own = {"palette": self._open_palette, "detach": self._leave, "quit": self._quit}
        return {**self.deck.handlers(), **own}

    def action_perform(self, id: str) -> None:
        if not self.scene.loaded and id not in ("detach", "search"):
            self._early.append(id)
            return
        if handler := self._handlers().get(id):
            handler()
        self._answer()

    def _answer(self) -> None:
        self._stale = True
        self.deck.redraw(hurried=True)

    def _open_palette(self) -> None:
        offered = self._handlers().keys() - {"palette", *(action.id for action in GROUPS["Move"])}
        commands = [
            Entry(action.help, self.scene.keys.first(id), partial(self.action_perform, id))
            for id, action in ACTIONS.items()
            if id in offered
        ]
        themes = [
            Entry(f"Theme: {inert(name)}", "", partial(self._wear, theme))
            for name, theme in self._looks.themes.items()
        ]
        self.push_screen(palette(commands + themes))

    async def action_quit(self) -> None:
        self.scene.searching = False
        if isinstance(self.screen, CommandPalette):
            await self.pop_screen()
        if self.screen is self.deck:
            self.action_perform("quit")

    def _quit(self) -> None:
        if self.scene.going and self.scene.roster.running:
            self.push_screen(Leaving(len(self.scene.roster.running)), self._chosen)
        elif self.scene.going and self._owner:
            self._chosen("stop")
        else:
            self._leave()

    def _chosen(self, choice: str | None) -> None:
        if choice == "detach" or (choice and not self.scene.going):
            self._leave()
        elif choice:
            self._winding_up = True
            self._steering.send(Drain() if choice == "finish" else Stop())

    def _leave(self) -> None:
        self.exit(Parting.DETACHED if self.scene.going else Parting.ENDED)
