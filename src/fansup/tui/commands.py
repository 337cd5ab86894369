"""Turning the user's keys into commands for the supervisor."""

from collections.abc import Callable, Sequence

from fansup.core.commands import (
    Command,
    Pause,
    Probe,
    Reload,
    Requeue,
    RetryFailed,
    Save,
    Send,
    Tune,
    Unpause,
)
from fansup.ipc.messages import Reply
from fansup.tui.connection import Connection
from fansup.tui.notices import Notice
from fansup.tui.state import UiState
from fansup.tui.widgets.panel import Handlers

_UNANSWERED = "the supervisor ended before it answered, so this may not have been recorded."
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
        self._listeners: dict[int, Callable[[Reply], None]] = {}
        self._starting: int | None = None

    def send(self, command: Command) -> int | None:
        """Send a command that only a supervisor can carry out."""
        if self._ui.live:
            return self._connection.send(command)
        self.refuse(f"No supervisor is running. `{self._ui.keys.first('carry_on')}` carries the run on.")
        return None

    def submit(self, command: Command | None, listener: Callable[[Reply], None] | None = None) -> None:
        """Send a command about units. Without a supervisor, it is applied to the journal directly."""
        if command is None:
            return
        number = self._connection.submit(command)
        if listener:
            self._listeners[number] = listener
        if isinstance(command, Send):
            self.draft, self._draft_number = command.text, number

    def refuse(self, why: str) -> None:
        self._toast(Notice(why, "error"))

    def answered(self, reply: Reply) -> bool:
        """Take in a reply, and return whether a listener was waiting for it."""
        if reply.ok and reply.number == self._draft_number:
            self.draft = ""
        if reply.number == self._starting:
            self._starting = None
        self._asked = {name: asked for name, asked in self._asked.items() if asked[0] > reply.number}
        if listener := self._listeners.pop(reply.number, None):
            listener(reply)
        return listener is not None

    def forget(self) -> None:
        """Give up on the commands that were sent to a supervisor, because it has gone."""
        self._asked.clear()
        for number in [number for number in self._listeners if number > 0]:
            self.answered(Reply(number, False, _UNANSWERED))
            self.refuse(_UNANSWERED)

    def _carry_on(self) -> None:
        if self._ui.live:
            self.refuse("The run has a supervisor already.")
        elif self._starting is None:
            self._starting = self._connection.carry_on()
            self._toast(Notice("Starting a supervisor…"))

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
            "requeue": lambda: self.submit(Requeue()),
            "retry_failed": lambda: self.submit(RetryFailed()),
            "carry_on": self._carry_on,
            "cap_up": lambda: self._cap(1),
            "cap_down": lambda: self._cap(-1),
            "stagger_up": lambda: self._stagger(longer),
            "stagger_down": lambda: self._stagger(shorter),
            "reload": lambda: self.send(Reload()),
            "save": lambda: self.send(Save()),
        }
