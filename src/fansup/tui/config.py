"""What the user's config says about the cockpit, checked before anything starts."""

from collections.abc import Mapping
from dataclasses import dataclass

from fansup.common.errors import UserError
from fansup.common.text import suggest
from fansup.plan.settings import config_folder, load_config
from fansup.plan.toml.reader import Key
from fansup.tui.keymap import Keymap
from fansup.tui.render.theme import Theme, load_themes


@dataclass(frozen=True)
class UiConfig:
    theme: Theme
    themes: Mapping[str, Theme]
    keys: Keymap
    colourless: bool


def load_ui_config(environ: Mapping[str, str]) -> UiConfig:
    config, file = load_config(environ)

    def error(key: Key, message: str) -> UserError:
        return file.error(key, message) if file else UserError(message)

    folder = config_folder(environ) / "themes"
    themes, name = load_themes(folder), config.tui.theme
    if name not in themes:
        remedy = suggest(name, themes, f"Choose one of {', '.join(themes)}, or add your own to {folder}.")
        raise error(("tui", "theme"), f'there is no theme "{name}". {remedy}')
    keys = Keymap(config.keymap, lambda id, message: error(("keymap", id), message))
    return UiConfig(themes[name], themes, keys, colourless=bool(environ.get("NO_COLOR")))
