"""Turning the user's keys into commands for the supervisor."""

from collections.abc import Callable, Sequence

from fansup.core.commands import (
    Command,
    Pause,
    Probe,
    Redo,
    Reload,
    Requeue,
    RetryFailed,
    Save,
    Send,
    Tune,
    Unpause,
)
from fansup.tui.connection import Connection
from fansup.tui.notices import Notice
from fansup.tui.state import UiState
from fansup.tui.widgets.panel import Handlers

NO_SUPERVISOR = "No supervisor is running. `fansup run` carries the run on."
_STAGGERS: Sequence[float] = (
    0, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 15, 20, 30, 45, 60,
)  # fmt: skip
_HIGHEST_CAP, _LONGEST_STAGGER = 1_000_000, 86400.0


def longer(stagger: float) -> float:
    doubled = max(stagger, min(2 * stagger, _LONGEST_STAGGER))
    return next((step for step in _STAGGERS if step > stagger + 1e-9), doubled)


def shorter(stagger: float) -> float:
    if stagger > 2 * _STAGGERS[-1]:
        return stagger / 2
    return next((step for step in reversed(_STAGGERS) if step < stagger - 1e-9), 0)


class CommandSender:
    def __init__(self, ui: UiState, connection: Connection, toast: Callable[[Notice], None]) -> None:
        self._ui, self._connection, self._toast = ui, connection, toast
        self._asked: dict[str, tuple[int, float]] = {}
        """These values were sent and not yet confirmed. A quick second key press steps from them."""
        self.draft = ""
        """The text of the last follow-up is kept here until the supervisor accepts it."""
        self._draft_number: int | None = None

    def send(self, command: Command) -> int | None:
        if self._ui.live:
            return self._connection.send(command)
        self.refuse(NO_SUPERVISOR)
        return None

    def rework(self, command: Command | None) -> None:
        """Send a follow-up or a redo. Without a supervisor, it is applied to the journal directly."""
        if isinstance(command, Send | Redo):
            number = self._connection.send(command) or self._connection.execute_offline(command)
            if isinstance(command, Send):
                self.draft, self._draft_number = command.text, number

    def refuse(self, why: str) -> None:
        self._toast(Notice(why if self._ui.live else NO_SUPERVISOR, "error"))

    def answered(self, number: int, ok: bool) -> None:
        if ok and number == self._draft_number:
            self.draft = ""
        self._asked = {name: asked for name, asked in self._asked.items() if asked[0] > number}

    def forget(self) -> None:
        """Forget the unanswered commands, because their supervisor has gone."""
        self._asked.clear()

    def _value(self, name: str) -> float:
        if name in self._asked:
            return self._asked[name][1]
        overview = self._ui.overview
        if name == "paused":
            return overview.paused
        return overview.settings[name].value if name in overview.settings else 0

    def _ask(self, name: str, value: float, command: Command) -> None:
        if (number := self.send(command)) is not None:
            self._asked[name] = number, value

    def _pause(self) -> None:
        paused = not self._value("paused")
        self._ask("paused", paused, Pause() if paused else Unpause())

    def _cap(self, by: int) -> None:
        cap = max(1, min(int(self._value("concurrency")) + by, _HIGHEST_CAP))
        self._ask("concurrency", cap, Tune(concurrency=cap))

    def _stagger(self, step: Callable[[float], float]) -> None:
        stagger = float(step(self._value("stagger")))
        self._ask("stagger", stagger, Tune(stagger=stagger))

    def handlers(self) -> Handlers:
        return {
            "pause": self._pause,
            "probe": lambda: self.send(Probe()),
            "requeue": lambda: self.send(Requeue()),
            "retry_failed": lambda: self.send(RetryFailed()),
            "cap_up": lambda: self._cap(1),
            "cap_down": lambda: self._cap(-1),
            "stagger_up": lambda: self._stagger(longer),
            "stagger_down": lambda: self._stagger(shorter),
            "reload": lambda: self.send(Reload()),
            "save": lambda: self.send(Save()),
        }
