"""Theme files: the built-in ones, and the user's."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec import field, structs
from rich.style import Style
from textual.color import Color
from textual.theme import Theme as TextualTheme

from fansup.common.resources import bundled
from fansup.common.text import suggest
from fansup.plan.schema import Table
from fansup.plan.toml.reader import Key, TomlFile


class _States(Table):
    queued: str | None = None
    running: str | None = None
    retrying: str | None = None
    done: str | None = None
    failed: str | None = None
    skipped: str | None = None
    interrupted: str | None = None
    cancelled: str | None = None
    blocked: str | None = None


class _File(Table):
    extends: str = "dark"
    dark: bool | None = None
    background: str | None = None
    surface: str | None = None
    selection: str | None = None
    border: str | None = None
    text: str | None = None
    muted: str | None = None
    accent: str | None = None
    warning: str | None = None
    states: _States = field(default_factory=_States)


@dataclass(frozen=True)
class Theme:
    name: str
    dark: bool
    colours: dict[str, str]
    """The colour for each role, such as `accent`, and for each state of a unit."""


def load_themes(users_folder: Path) -> dict[str, Theme]:
    """A user's theme replaces a built-in one of its name, and takes what it leaves out from `extends`."""
    built_in = {path.stem: _read(path, {}) for path in _files(bundled("themes"))}
    return built_in | {path.stem: _read(path, built_in) for path in _files(users_folder)}


def _files(folder: Path) -> Iterable[Path]:
    return sorted(path for path in folder.glob("*.toml") if not path.name.startswith("."))


def _read(path: Path, bases: dict[str, Theme]) -> Theme:
    file = TomlFile(path)
    table = file.convert(_File)
    if bases and table.extends not in bases:
        remedy = suggest(table.extends, bases, f"The built-in themes are: {', '.join(bases)}.")
        raise file.error(("extends",), f'"{table.extends}" is not a built-in theme. {remedy}')
    base = bases.get(table.extends, Theme("", True, {}))
    given: dict[Key, object] = {(name,): value for name, value in structs.asdict(table).items()}
    given |= {("states", name): value for name, value in structs.asdict(table.states).items()}
    colours = dict(base.colours)
    for key, value in given.items():
        if isinstance(value, str) and key != ("extends",):
            if not re.fullmatch(r"#[0-9a-fA-F]{6}", value):
                raise file.error(key, 'write a colour as "#rrggbb", such as "#7aa8ff".')
            colours[str(key[-1])] = value
    return Theme(path.stem, base.dark if table.dark is None else table.dark, colours)


_WITHOUT_COLOUR = {
    "bold": "bold", "accent": "bold", "running": "bold", "failed": "bold",
    "blocked": "bold", "warning": "bold",
    "muted": "dim", "border": "dim", "queued": "dim", "cancelled": "dim",
    "selected": "reverse not dim", "solid": "reverse not dim",
}  # fmt: skip
_TINT = 0.2


class Styles(dict[str, Style]):
    """Rich's style for each of ours, which is a colour's name followed by any of these words.

    `bold`; `bar` and `selected`, for those backgrounds; `tinted`, on a wash of its own colour; `solid`, with
    its colour as the background; `loud`, which is `solid` only where there is colour.
    """

    def __init__(self, theme: Theme, colourless: bool) -> None:
        super().__init__()
        self._colours, self._colourless = theme.colours, colourless

    def __missing__(self, name: str) -> Style:
        words = name.split()
        if self._colourless:
            style = Style.chain(Style(), *(Style.parse(_WITHOUT_COLOUR.get(word, "")) for word in words))
        else:
            style = self._coloured(words)
        self[name] = style
        return style

    def _coloured(self, words: list[str]) -> Style:
        colours = self._colours
        front, back = colours["text"], colours["background"]
        for word in words:
            match word:
                case "bar":
                    back = colours["surface"]
                case "selected":
                    back = colours["selection"]
                case "tinted":
                    back = Color.parse(back).blend(Color.parse(front), _TINT).hex
                case "solid" | "loud":
                    front, back = colours["background"], front
                case _:
                    front = colours.get(word, front)
        return Style(color=front, bgcolor=back, bold="bold" in words or None)


def for_textual(theme: Theme) -> TextualTheme:
    """The same colours for Textual's own widgets: notifications, dialogs and the palette."""
    colours = theme.colours
    return TextualTheme(
        name=theme.name,
        dark=theme.dark,
        primary=colours["accent"],
        accent=colours["accent"],
        warning=colours["warning"],
        error=colours["failed"],
        success=colours["done"],
        foreground=colours["text"],
        background=colours["background"],
        surface=colours["surface"],
        panel=colours["surface"],
        variables={
            "border": colours["accent"],
            "text-muted": colours["muted"],
            "foreground-muted": colours["muted"],
            "block-cursor-background": colours["selection"],
            "block-cursor-foreground": colours["text"],
            "block-cursor-blurred-background": colours["selection"],
        },
    )
