"""The Textual app. It applies the supervisor's updates, draws the frames and routes the keys."""

import asyncio
import gc
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.filter import LineFilter, NoColor
from textual.message import Message
from textual.screen import Screen

from fansup.agents.registry import Registry
from fansup.common.errors import UserError
from fansup.common.records import replace
from fansup.common.text import escape_controls, plural
from fansup.core.commands import Drain, Stop
from fansup.core.events import Event, Noticed, OutageBegan, RunStarted, Tripped
from fansup.ipc.client import Client
from fansup.ipc.messages import Reply, Update
from fansup.journal.folder import RunFolder
from fansup.tui.commands import CommandSender
from fansup.tui.config import UiConfig
from fansup.tui.connection import Connection, Disconnected, TimelineUpdate
from fansup.tui.diffs import Diffs
from fansup.tui.host import Host
from fansup.tui.journal_reader import JournalReader
from fansup.tui.keymap import ACTIONS, BINDINGS, GROUPS, INTERRUPT
from fansup.tui.notices import Notice, notice_of
from fansup.tui.render.theme import Styles, Theme, for_textual
from fansup.tui.review.readings import Readings
from fansup.tui.screens.dialogs import Entry, QuitDialog, ReworkDialog, palette
from fansup.tui.screens.main import MainScreen
from fansup.tui.state import UiState
from fansup.tui.terminal import Driver, Terminal
from fansup.tui.widgets.panel import Handlers, Panel

FRAME = 0.25
LINGER = 10.0
_SHORT_TOAST, _LONG_TOAST = 3.0, 8.0
_TOAST_CHARACTERS = 300


class ExitReason(Enum):
    ENDED = auto()
    """The run is over, or was never live."""
    DETACHED = auto()
    """The run goes on."""
    CRASHED = auto()
    """The cockpit failed. The run goes on."""


class Cockpit(App[ExitReason], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    TITLE = "fansup"
    ENABLE_COMMAND_PALETTE = False  # Textual's key for it is fixed, so an action opens it.
    BINDINGS: ClassVar[list[BindingType]] = [*BINDINGS, Binding(INTERRUPT, "quit", priority=True)]

    class Woken(Message):
        pass

    def __init__(
        self,
        folder: RunFolder,
        client: Client | None,
        owner: bool,
        host: Host,
        config: UiConfig,
        agents: Registry,
        page: str = "units",
    ) -> None:
        self._config = config
        self._line_filters = [NoColor()] if config.colourless else []
        super().__init__(driver_class=Driver)
        self.terminal = Terminal()
        styles = Styles(config.theme, config.colourless)
        self.ui = UiState(
            JournalReader(folder), Diffs(host.read_diff), agents, config.keys, styles, live=client is not None
        )
        self._owner, self._host = owner, host
        self._connection = Connection(folder, client, owner, host)
        self._sender = CommandSender(self.ui, self._connection, self._toast)
        readings = Readings(folder, host, self._has_read)
        self.main_screen = MainScreen(self.ui, self._sender, self._converse, readings, page)
        self._stale = True
        self._early: list[str] = []
        """These actions were typed before the first snapshot, and are performed when it arrives."""
        self._winding_up = False
        self.animation_level = "none"
        self.set_class(config.colourless, "colourless", update=False)
        self._set_theme(config.theme)

    def get_default_screen(self) -> Screen[None]:
        return self.main_screen

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Replace Textual's filter for NO_COLOR, which would still draw in shades of grey."""
        return self._line_filters

    def _fatal_error(self) -> None:
        """Report a crash without local variables, which hold prompts. Textual's report prints them."""
        self.panic(Text(f"The cockpit failed.\n{traceback.format_exc()}"))

    def _set_theme(self, theme: Theme) -> None:
        self.ui.styles = Styles(theme, self._config.colourless)
        self.register_theme(for_textual(theme))
        self.theme = theme.name
        self.main_screen.repaint()

    def on_mount(self) -> None:
        self.set_keymap(self._config.keys.changes)
        if not self.is_headless:
            loop = asyncio.get_running_loop()
            for number in (signal.SIGHUP, signal.SIGTERM):
                loop.add_signal_handler(number, self.call_later, self._leave)
            loop.add_signal_handler(signal.SIGINT, self.call_later, self.action_quit)
        self._connection.start(lambda: self.post_message(self.Woken()))
        self.set_interval(FRAME, self.on_cockpit_woken)

    def on_unmount(self) -> None:
        self.release()

    def release(self) -> None:
        self.main_screen.review.leave()
        self._connection.close()
        self.ui.journal.close()

    def finish(self) -> None:
        """After the screen has closed, wait for the commands that are still queued, and report refusals."""
        with suppress(OSError):
            if count := self._connection.unfinished:
                print(f"Carrying out {plural(count, 'last command')}…", file=sys.stderr)
        for refusal in self._connection.finish():
            with suppress(OSError):
                print(f"fansup: {escape_controls(refusal)}", file=sys.stderr)

    def _has_read(self, is_urgent: bool) -> None:
        """A thread calls this when it has read something for the review page."""
        self._stale = True
        if is_urgent and self.is_running:
            with suppress(RuntimeError):  # The event loop may close at any moment.
                self.post_message(self.Woken())

    def on_cockpit_woken(self) -> None:
        if not self.is_running:
            return  # Textual's timers can fire after the screens have closed.
        ui, incoming = self.ui, self._connection.incoming
        if self.terminal.hung_up:
            self._leave()
        now = time.time()
        if not (incoming or self._stale or ui.diffs.has_news or int(now) != int(ui.now)):
            return
        ui.now, self._stale, ui.diffs.has_news = now, False, False
        for _ in range(len(incoming)):
            match item := incoming.popleft():
                case Update() if not ui.live:
                    self._gain_supervisor(item)
                case Update():
                    self._take(item, whole=not ui.loaded)
                case Reply():
                    is_on_the_page = self._sender.answered(item) and self.main_screen.page == "review"
                    if not (item.ok and is_on_the_page):
                        self._toast(Notice(item.message, "information" if item.ok else "error"))
                case TimelineUpdate():
                    ui.timeline.replace_after(*item)
                case Disconnected():
                    self._lose_supervisor(item)
                case _:
                    raise item
        self.main_screen.redraw()
        self._stale |= self.main_screen.page == "review" and self.main_screen.review.listing.is_behind
        if isinstance(self.screen, QuitDialog):
            self.screen.count(len(ui.unit_list.running))
        while ui.loaded and self._early:
            self.action_perform(self._early.pop(0))
        if ui.closes_at is not None and time.monotonic() >= ui.closes_at:
            self._leave()

    def _take(self, update: Update, whole: bool) -> None:
        ui, overview = self.ui, update.overview
        was_over = ui.overview.exit_code is not None
        ui.overview, ui.loaded = overview, True
        (ui.unit_list.reset if whole else ui.unit_list.apply)(update.units, overview.phases)
        for event in update.events:
            self._note(event, fresh=not whole)
        if whole and self._owner and ui.live:
            self._toast_start_notices()
        if overview.exit_code is None:
            ui.closes_at = None
        elif self._winding_up or isinstance(self.screen, QuitDialog):
            self._leave()
        elif self._owner and ui.live and not (was_over or isinstance(self.screen, ReworkDialog)):
            if not (ui.unit_list.blocked or self.main_screen.page == "review"):
                ui.closes_at = time.monotonic() + LINGER
            if overview.leaves_when_over:
                self._leave()

    def _gain_supervisor(self, update: Update) -> None:
        """Attach to a run that was started again elsewhere. With `--fresh` it has a new journal."""
        self.ui.live, self._owner = True, False
        self.ui.journal.close()
        self._take(update, whole=True)

    def _lose_supervisor(self, incoming: Disconnected) -> None:
        ui = self.ui
        ui.live = False
        self._sender.forget()
        if isinstance(incoming.stored, Update):
            closes_at = ui.closes_at
            self._take(incoming.stored, whole=True)
            ui.closes_at = closes_at
        else:
            ui.overview, ui.loaded = replace(ui.overview, pid=None), True
            self._note(Noticed(str(incoming.stored), warning=True), fresh=True)
        if self._winding_up or isinstance(self.screen, QuitDialog):
            self._leave()

    def _note(self, event: Event, fresh: bool) -> None:
        if notice := notice_of(event, self.ui.now, fresh):
            self.ui.notices.append(notice)
            self.ui.unread += isinstance(event, Noticed | RunStarted)
            # A trip or an outage needs no toast, because the limit panel shows it.
            if fresh and not isinstance(event, Tripped | OutageBegan):
                self._toast(notice)

    def _toast_start_notices(self) -> None:
        """Show the start-up warnings as a toast, so that the user sees at once if an API key is billed."""
        notices = sorted(self.ui.notices, key=lambda notice: notice.severity == "information")
        if notices:
            self._toast(
                Notice("\n".join(notice.text for notice in notices), notices[0].severity), _LONG_TOAST
            )

    def _toast(self, notice: Notice, seconds: float | None = None) -> None:
        """Show a toast in place of the last one, because a stack of them would hide the grid."""
        if text := escape_controls(notice.text):
            # Clear the toasts through the message queue, in which the last one may still be waiting.
            self.call_later(self.clear_notifications)
            text = text if len(text) <= _TOAST_CHARACTERS else f"{text[:_TOAST_CHARACTERS]}…"
            seconds = seconds or (_SHORT_TOAST if notice.severity == "information" else _LONG_TOAST)
            self.notify(text, severity=notice.severity, timeout=seconds, markup=False)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and self.ui.closes_at is not None:
            self.ui.closes_at, self._stale = None, True
        interrupt = isinstance(event, events.Key) and event.key == INTERRUPT
        if self.ui.searching and isinstance(event, events.Key | events.Paste) and not interrupt:
            self.main_screen.typed(event)
            self._refresh_now()
        else:
            await super().on_event(event)

    def on_panel_clicked(self, message: Panel.Clicked) -> None:
        self.ui.searching = False
        verb, _, what = message.action.partition(" ")
        if what:
            self.main_screen.point(verb, what)
        self.action_perform(message.action)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "perform" or self.screen is self.main_screen

    def _handlers(self) -> Handlers:
        own = {"palette": self._open_palette, "detach": self._leave, "quit": self._quit}
        return {**self.main_screen.handlers(), **own}

    def action_perform(self, id: str) -> None:
        if not self.ui.loaded and id not in ("detach", "search"):
            self._early.append(id)
            return
        if handler := self._handlers().get(id):
            handler()
        self._refresh_now()

    def _refresh_now(self) -> None:
        self._stale = True
        self.main_screen.redraw(skip_preview=True)

    def _converse(self, id: str) -> None:
        """Hand the terminal to the unit's agent. The run goes on, and its updates queue up meanwhile."""
        try:
            converse = self._host.conversation(id)
            with self.suspend():
                converse()
        except UserError as error:
            self._toast(Notice(str(error), "error"))
        else:
            self._toast(
                Notice(f"If {id} is finished, `fansup ctl PLAN done` records that, and commits its edits."),
                _LONG_TOAST,
            )

    def _open_palette(self) -> None:
        offered = self._handlers().keys() - {"palette", *(action.id for action in GROUPS["Move"])}
        commands = [
            Entry(action.help, self.ui.keys.first(id), partial(self.action_perform, id))
            for id, action in ACTIONS.items()
            if id in offered
        ]
        themes = [
            Entry(f"Theme: {escape_controls(name)}", "", partial(self._set_theme, theme))
            for name, theme in self._config.themes.items()
        ]
        self.push_screen(palette(commands + themes))

    async def action_quit(self) -> None:
        self.ui.searching = False
        if isinstance(self.screen, CommandPalette | ReworkDialog):
            await self.pop_screen()
        if self.screen is self.main_screen:
            self.action_perform("quit")

    def _quit(self) -> None:
        if self.ui.in_progress and self.ui.unit_list.running:
            self.push_screen(QuitDialog(len(self.ui.unit_list.running)), self._chosen)
        elif self.ui.in_progress and self._owner:
            self._chosen("stop")
        else:
            self._leave()

    def _chosen(self, choice: str | None) -> None:
        if choice == "detach" or (choice and not self.ui.in_progress):
            self._leave()
        elif choice:
            self._winding_up = True
            self._sender.send(Drain() if choice == "finish" else Stop())

    def _leave(self) -> None:
        self.exit(ExitReason.DETACHED if self.ui.in_progress else ExitReason.ENDED)


def run_cockpit(
    folder: RunFolder,
    client: Client | None,
    *,
    owner: bool,
    host: Host,
    config: UiConfig,
    agents: Registry,
    page: str = "units",
) -> ExitReason:
    """Show a run until the user leaves. It closes `client`; without one, it shows what is stored."""
    cockpit = Cockpit(folder, client, owner, host, config, agents, page)
    gc.freeze()  # A collection that walked every imported module would delay a key by tens of milliseconds.
    with cockpit.terminal.borrowed():
        try:
            exit_reason = cockpit.run()
        except Exception:
            traceback.print_exc()
            exit_reason = None
        finally:
            cockpit.release()
    cockpit.finish()
    return exit_reason or ExitReason.CRASHED
