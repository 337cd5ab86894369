import re
from pathlib import Path

import pytest
from textual.color import Color

from fansup.common.errors import UserError
from fansup.core.states import State
from fansup.tui.config import load_ui_config
from fansup.tui.keymap import ACTIONS
from fansup.tui.render.format import GLYPHS, WARNED

MANUAL = Path(__file__).parents[2] / "docs/cockpit.md"


@pytest.fixture
def load(tmp_path):
    def load(config="", **themes):
        (tmp_path / "fansup/themes").mkdir(parents=True)
        (tmp_path / "fansup/config.toml").write_text(config)
        for name, text in themes.items():
            (tmp_path / f"fansup/themes/{name}.toml").write_text(text)
        return load_ui_config({"XDG_CONFIG_HOME": str(tmp_path)})

    return load


def contrast(one, other):
    """As WCAG defines it."""

    def luminance(colour):
        red, green, blue = (((part + 0.055) / 1.055) ** 2.4 for part in Color.parse(colour).normalized)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    dim, bright = sorted(map(luminance, (one, other)))
    return (bright + 0.05) / (dim + 0.05)


def test_every_built_in_theme_is_legible(load):
    themes = load().themes
    assert set(themes) == {"dark", "light", "high-contrast", "colour-blind"}
    for name, theme in themes.items():
        for role in (*State, "text", "muted", "accent", "warning"):
            front = theme.colours[role]
            assert contrast(front, theme.colours["background"]) >= (7 if name == "high-contrast" else 4.5)
            assert contrast(front, theme.colours["selection"]) >= 3.5, (name, role)


def test_every_state_has_a_glyph_of_its_own():
    assert len({WARNED, *(GLYPHS[state] for state in State)}) == len(State) + 1


def test_a_users_theme_takes_the_rest_from_the_one_that_it_extends(load):
    loaded = load('[tui]\ntheme = "mine"', mine='extends = "light"\n[states]\ndone = "#123456"')
    assert loaded.theme.colours == loaded.themes["light"].colours | {"done": "#123456"}
    assert not loaded.theme.dark


@pytest.mark.parametrize(
    ("config", "theme", "message"),
    [
        (
            '[tui]\ntheme = "ligth"',
            "",
            'config.toml:2: tui.theme: there is no theme "ligth". Did you mean "light"',
        ),
        ("", 'acent = "#123456"', 'mine.toml:1: unknown key "acent". Did you mean "accent"'),
        ("", '[states]\ndone = "green"', 'mine.toml:2: states.done: write a colour as "#rrggbb"'),
        ("", 'extends = "mine"', 'mine.toml:1: extends: "mine" is not a built-in theme'),
        ("", "text = ", "mine.toml: this is not valid TOML"),
        ('[keymap]\npaws = "z"', "", "config.toml:2: keymap.paws: no action has this id"),
        ('[keymap]\npause = "x"', "", 'config.toml:2: keymap.pause: "x" is also the key of cancel'),
        ('[keymap]\npause = "plus"', "", 'keymap.pause: "+" is also the key of cap_up'),
        ('[keymap]\npause = "z"\nsave = "z"', "", 'config.toml:3: keymap.save: "z" is also the key of pause'),
        ('[keymap]\npause = "spcae"', "", '"spcae" is not a key. Did you mean "space"'),
        ('[keymap]\npause = ""', "", '"" is not a key'),
        ('[keymap]\npause = "ctrl+c"', "", "ctrl+c always quits"),
    ],
)
def test_a_mistake_names_its_file_key_and_remedy(load, config, theme, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(config, mine=theme)


def test_the_manual_lists_every_key(load):
    keys = load().keys
    rows = re.findall(r"^\| `.*` \| `\w+` \| .* \|$", MANUAL.read_text(), re.MULTILINE)
    assert rows == [
        f"| {' '.join(f'`{key}`' for key in keys.every(id))} | `{id}` | {action.help} |"
        for id, action in ACTIONS.items()
    ]


def test_the_manuals_examples_load(load):
    keymap, config, theme = re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert load(keymap + config, paper=theme).theme.name == "paper"
