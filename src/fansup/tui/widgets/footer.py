"""The last line: the keys that matter most just now, or the search as it is typed."""

from collections.abc import Callable, Sequence

from fansup.common.text import one_line
from fansup.tui.keymap import ACTIONS
from fansup.tui.render.spans import Line, Span, flow, join, length, restyled, spread, squeeze
from fansup.tui.state import UiState
from fansup.tui.widgets.panel import Panel

KeyHint = tuple[str, str]
"""A hint is the ids of one or two actions, and an optional label that replaces their default one."""
_BETWEEN = Span("  ")


class Footer(Panel):
    FRAMED, MARGIN = False, 0

    def __init__(
        self, ui: UiState, hints: Callable[[], Sequence[KeyHint]], search: Callable[[], str]
    ) -> None:
        super().__init__(ui)
        self._key_hints, self._search = hints, search

    def draw(self, width: int, height: int) -> list[Line]:
        if self.ui.searching:
            right = [
                Span("enter", "accent bold"),
                Span(" Keep  "),
                Span("esc", "accent bold"),
                Span(" Clear"),
            ]
            text = squeeze(one_line(self._search()), max(8, width - 32))
            left = [Span("/", "accent bold"), Span(text), Span("▏", "accent")]
        else:
            right = join([self._key("help", ""), self._key("quit", "")], _BETWEEN)
            keys = (self._key(*offer) for offer in self._key_hints())
            left = next(iter(flow(keys, width - length(right) - 4, _BETWEEN)), [])
        return [restyled([Span(" "), *spread(left, right, width - 2), Span(" ")], "bar")]

    def _key(self, actions: str, label: str) -> Line:
        ids = actions.split()
        keys = join(([Span(self.ui.keys.first(id), "accent bold", id)] for id in ids), Span(" "))
        return [*keys, Span(f" {label or ACTIONS[ids[0]].label}", "", ids[-1])]
