"""The widgets that every panel is built on.

A panel says which lines it wants now, and only those that differ from the last frame are painted. The frame
is drawn here too: a change to the title of a Textual border would repaint the whole widget.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from fansup.tui.render.spans import Line, Span, cells, clip, fill, length
from fansup.tui.state import UiState

Handlers = Mapping[str, Callable[[], object]]
"""What each action does, by its id."""
_WHEEL = 3


class Panel(Widget):
    ALLOW_SELECT = False
    FRAMED: ClassVar[bool] = True
    MARGIN: ClassVar[int] = 1

    class Clicked(Message):
        """A click asks for an action to be performed, or with no action only for a redraw."""

        def __init__(self, action: str = "") -> None:
            super().__init__()
            self.action = action

    def __init__(self, ui: UiState, id: str | None = None) -> None:
        super().__init__(id=id)
        self.ui = ui
        self._lines: list[Line] = []
        self._wanted = 0

    @property
    def framed(self) -> bool:
        return self.FRAMED

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the lines inside the frame. A panel whose height is `auto` must ignore `height`."""
        raise NotImplementedError

    def heading(self) -> tuple[Line, Line]:
        """Return the text for the two ends of the frame's top. It is asked for after `draw`."""
        return [], []

    def caption(self) -> tuple[Line, Line]:
        return [], []

    def frame_style(self) -> str:
        return "border"

    def thumb(self, height: int) -> range:
        return range(0)

    @property
    def _inset(self) -> Size:
        return Size(2, 1) if self.framed else Size(self.MARGIN, 0)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        inset = self._inset
        self._wanted = len(self.draw(max(1, width - 2 * inset.width), viewport.height))
        return self._wanted and self._wanted + 2 * inset.height

    def redraw(self) -> None:
        inset, (outer, height) = self._inset, self.size
        if not outer:
            # A hidden panel has no size of its own, so it is drawn at the width of its parent.
            if self.is_auto_height and self.draw(self.app.size.width, 0):
                self.refresh(layout=True)
            return
        width, height = max(1, outer - 2 * inset.width), max(0, height - 2 * inset.height)
        inside = self.draw(width, height)
        if self.is_auto_height and len(inside) != self._wanted:
            self._wanted = len(inside)
            self.refresh(layout=True)
        inside = [*inside[:height], *[[]] * (height - len(inside))]
        lines = self._frame(inside, width) if self.framed else [self._margin(line, width) for line in inside]
        before, self._lines = self._lines, lines
        if len(before) != len(lines):
            self.refresh()
        elif changed := [Region(0, y, outer, 1) for y, line in enumerate(lines) if line != before[y]]:
            self.refresh(*changed)

    @property
    def is_auto_height(self) -> bool:
        return self.styles.height is not None and self.styles.height.is_auto

    def _margin(self, line: Line, width: int) -> Line:
        return [Span(" " * self.MARGIN), *fill(line, width), Span(" " * self.MARGIN)]

    def _frame(self, inside: list[Line], width: int) -> list[Line]:
        style, thumb = self.frame_style(), self.thumb(len(inside))
        left, right, grip = Span("│ ", style), Span(" │", style), Span(" ┃", "accent")
        return [
            _edge("╭╮", *self.heading(), width, style),
            *([left, *fill(line, width), grip if y in thumb else right] for y, line in enumerate(inside)),
            _edge("╰╯", *self.caption(), width, style),
        ]

    def render_line(self, y: int) -> Strip:
        styles = self.ui.styles
        line = self._lines[y] if y < len(self._lines) else [Span(" " * self.size.width)]
        return Strip([Segment(text, styles[style]) for text, style, _ in line if text])

    def on_resize(self) -> None:
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        end = 0
        for span in self._lines[event.y] if 0 <= event.y < len(self._lines) else ():
            end += cells(span.text)
            if event.x < end:
                if span.action:
                    self.post_message(self.Clicked(span.action))
                    return
                break
        x, y = event.x - self._inset.width, event.y - self._inset.height
        if 0 <= y < self.size.height - 2 * self._inset.height and x < self.size.width - 2 * self._inset.width:
            self.post_message(self.Clicked(self.clicked(max(0, x), y, event.chain > 1)))

    def clicked(self, x: int, y: int, twice: bool) -> str:
        """Handle a click inside the frame. Returns the id of an action to perform, or ""."""
        return ""


def _edge(corners: str, left: Line, right: Line, width: int, style: str) -> Line:
    space = Span(" ")
    right = [space, *right, space] if right and length(right) + min(length(left), 24) + 4 <= width else []
    left = [space, *clip(left, width - length(right) - 2), space] if left and width > 4 else []
    rule = Span("─" * (width - length(left) - length(right)), style)
    return [Span(f"{corners[0]}─", style), *left, rule, *right, Span(f"─{corners[1]}", style)]


class HeaderBox(Panel):
    """A part of the header. The parts are framed side by side on a large screen, and bare lines otherwise."""

    @property
    def framed(self) -> bool:
        return self.ui.large

    def content(self, width: int) -> list[Line]:
        raise NotImplementedError

    def draw(self, width: int, height: int) -> list[Line]:
        lines, heights = self.content(width), self.ui.box_heights
        if not self.framed:
            return lines
        heights[type(self)] = len(lines)
        return [*lines, *[[]] * (max(heights.values()) - len(lines))]


class ScrollPanel(Panel):
    """A window on more lines than fit. It keeps its own offset, so a list that grows needs no new layout."""

    def __init__(self, ui: UiState, id: str | None = None) -> None:
        super().__init__(ui, id)
        self.top = 0
        self.total = 0
        self.page = 1

    def content(self, width: int) -> list[Line]:
        """Return all of the panel's lines. A panel with too many for that overrides `draw` instead."""
        raise NotImplementedError

    def draw(self, width: int, height: int) -> list[Line]:
        lines = self.content(width)
        return [lines[number] for number in self.window(len(lines), height)]

    def window(self, total: int, page: int) -> range:
        """Return the range of lines that is in view. `draw` calls this."""
        self.total, self.page = total, max(1, page)
        self.top = max(0, min(self.top, total - self.page))
        return range(self.top, min(total, self.top + page))

    def thumb(self, height: int) -> range:
        if self.total <= self.page:
            return range(0)
        size = max(1, height * self.page // self.total)
        start = round((height - size) * self.top / (self.total - self.page))
        return range(start, start + size)

    def slide(self, lines: int) -> None:
        self.top = max(0, min(self.top + lines, self.total - self.page))

    def move(self, lines: int) -> None:
        """Scroll in answer to a key. A list overrides this to move its cursor."""
        self.slide(lines)

    def handlers(self) -> Handlers:
        return {
            "up": lambda: self.move(-1),
            "down": lambda: self.move(1),
            "page_up": lambda: self.move(-self.page),
            "page_down": lambda: self.move(self.page),
            "top": lambda: self.move(-self.total),
            "bottom": lambda: self.move(self.total),
        }

    def on_mouse_scroll_down(self) -> None:
        self.slide(_WHEEL)
        self.redraw()

    def on_mouse_scroll_up(self) -> None:
        self.slide(-_WHEEL)
        self.redraw()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.x >= self.size.width - 2 and 0 < event.y < self.size.height - 1:
            self.capture_mouse()
            self._drag(event.y)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is self:
            self._drag(event.y)

    def on_mouse_up(self) -> None:
        self.release_mouse()

    def _drag(self, y: int) -> None:
        self.slide(round((self.total - self.page) * (y - 1) / max(1, self.size.height - 3)) - self.top)
        self.redraw()
