"""The question that quitting asks while agents are running."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from fansup.common.text import plural

_CHOICES = {
    "finish": ("f", "Let them finish", "Start nothing more, and quit when they end."),
    "stop": ("s", "Stop them", "`fansup run` continues them later."),
    "detach": ("d", "Detach", "The run goes on; `fansup watch` comes back."),
}


class QuitDialog(ModalScreen[str]):
    """Asks whether to detach, drain or stop. Its result is None if the user stays."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, f"choose('{id}')") for id, (key, _, _) in _CHOICES.items()),
        Binding("escape", "choose('')"),
        Binding("j", "move(1)"),
        Binding("k", "move(-1)"),
    ]

    def __init__(self, running: int) -> None:
        super().__init__()
        self._choices = OptionList(
            *(
                Option(Content.assemble((f" {key}  ", "bold $accent"), (f"{name:17}", "bold"), effect), id)
                for id, (key, name, effect) in _CHOICES.items()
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
