"""The dialogs over the main screen: follow-up, comment, redo, quit, and the command palette."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Checkbox, Input, Label, OptionList
from textual.widgets.option_list import Option

from fansup.common.text import condense, one_line, plural
from fansup.core.commands import Command, Redo, Send
from fansup.tui.render.spans import padded

_WAYS_TO_QUIT = {
    "finish": ("f", "Let them finish", "Start nothing more, and quit when they end."),
    "stop": ("s", "Stop them", "`fansup run` continues them later."),
    "detach": ("d", "Detach", "The run goes on; `fansup watch` comes back."),
}
_ENTRY_WIDTH = 58


class _Line(Input):
    def on_paste(self, event: events.Paste) -> None:
        """Textual would keep only the first of several lines."""
        event.prevent_default()
        event.stop()
        self.insert_text_at_cursor(one_line(" ".join(event.text.splitlines())))


class ReworkDialog(ModalScreen[Command | None]):
    """This dialog takes a unit's id or a pattern. Its result is a command, or None if the user leaves."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "leave"),
        Binding("enter", "submit", priority=True),
    ]
    HEADING: ClassVar[str]
    ADVICE: ClassVar[str]

    def __init__(self, id: str, *more: Widget) -> None:
        super().__init__()
        self._id_as_stored, self._more = id, more
        self._units = _Line(one_line(id), id="units", compact=True, select_on_focus=False)

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title, box.border_subtitle = self.HEADING, "enter confirms · tab moves · esc leaves"
            yield Horizontal(Label("Units"), self._units)
            yield from self._more
            yield Label(Content(self.ADVICE), classes="advice")

    @property
    def units(self) -> str:
        """An id may have characters that cannot be shown, so it is used as it is unless it was edited."""
        typed = self._units.value
        return self._id_as_stored if typed == one_line(self._id_as_stored) else typed.strip()

    def command(self) -> Command | None:
        raise NotImplementedError

    def action_submit(self) -> None:
        """This key has priority, so it can overtake text that was typed just before it."""
        (self.focused or self).call_later(lambda: self.app.call_later(self._submit, self.command()))

    def _submit(self, command: Command | None) -> None:
        if self.is_active and self.units and command:
            self.dismiss(command)

    def action_leave(self) -> None:
        if self.is_active:
            self.dismiss(None)


class SendDialog(ReworkDialog):
    HEADING, ADVICE = "Send a follow-up", "One more turn in the conversation. A * in Units matches anything."

    def __init__(self, id: str, draft: str) -> None:
        self._message = _Line(draft, id="message", compact=True, select_on_focus=False)
        super().__init__(id, Horizontal(Label("Message"), self._message))
        self.AUTO_FOCUS = "#message" if id else "#units"  # type: ignore[misc]

    def command(self) -> Command | None:
        return Send(self.units, self._message.value) if self._message.value.strip() else None


class CommentDialog(ReworkDialog):
    """The review page chooses the units, so this dialog only names them."""

    AUTO_FOCUS = "#message"
    HEADING, ADVICE = "Comment", "The agent gets it as one more turn in its conversation."

    def __init__(self, name: str, draft: str, question: str | None) -> None:
        self._message = _Line(draft, id="message", compact=True)
        asked = [Label(Content(one_line(condense(question))), classes="question")] if question else []
        super().__init__(name, *asked, Horizontal(Label("Message"), self._message))
        self._units.can_focus = False
        self._units.add_class("fixed")

    def command(self) -> Command | None:
        return Send(self.units, self._message.value) if self._message.value.strip() else None


class RedoDialog(ReworkDialog):
    AUTO_FOCUS = "#units"
    HEADING, ADVICE = "Redo", "From the start, in a new conversation. A * in Units matches anything."

    def __init__(self, id: str, has_worktree: bool) -> None:
        self._clean = Checkbox("In a new worktree (space). The old one stays.", compact=True)
        super().__init__(id, *[self._clean] * has_worktree)

    def command(self) -> Command | None:
        return Redo((self.units,), self._clean.value)


class QuitDialog(ModalScreen[str]):
    """Asks whether to detach, drain or stop. Its result is None if the user stays."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, f"choose('{id}')") for id, (key, _, _) in _WAYS_TO_QUIT.items()),
        Binding("escape", "choose('')"),
        Binding("j", "move(1)"),
        Binding("k", "move(-1)"),
    ]

    def __init__(self, running: int) -> None:
        super().__init__()
        self._choices = OptionList(
            *(
                Option(Content.assemble((f" {key}  ", "bold $accent"), (f"{name:17}", "bold"), effect), id)
                for id, (key, name, effect) in _WAYS_TO_QUIT.items()
            )
        )
        self._choices.border_subtitle = "esc stays"
        self.count(running)

    def compose(self) -> ComposeResult:
        yield self._choices

    def count(self, running: int) -> None:
        self._choices.border_title = f"{plural(running, 'agent')} {'is' if running == 1 else 'are'} running"

    def action_choose(self, choice: str) -> None:
        if self.is_active:
            self.dismiss(choice)

    def action_move(self, by: int) -> None:
        choices = self._choices
        choices.highlighted = ((choices.highlighted or 0) + by) % choices.option_count

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_choose(event.option_id or "")


class Entry(NamedTuple):
    """One line of the palette, with the key that does the same."""

    name: str
    key: str
    run: Callable[[], object]

    @property
    def display(self) -> Content:
        return Content.assemble(padded(self.name, _ENTRY_WIDTH), (self.key, "bold $accent"))


def palette(entries: Sequence[Entry]) -> CommandPalette:
    class Entries(Provider):
        async def discover(self) -> Hits:
            for entry in entries:
                yield DiscoveryHit(entry.display, entry.run, entry.name)

        async def search(self, query: str) -> Hits:
            matcher = self.matcher(query)
            for entry in entries:
                if score := matcher.match(entry.name):
                    yield Hit(
                        score + (query.casefold() in entry.name.casefold()),
                        entry.display,
                        entry.run,
                        entry.name,
                    )

    return CommandPalette([Entries], placeholder="Search the commands and the themes…")
