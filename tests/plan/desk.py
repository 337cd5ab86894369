"""Plans written to a folder and read in this process."""

import textwrap
from pathlib import Path

import pytest

from fansup.agents.registry import load_registry
from fansup.common.errors import UserError
from fansup.plan.load import load

AGENT = 'agent = "claude"\nprogram = ["true"]\n'
CAT = 'command = ["cat"]\n'


def phase(keys, name="work"):
    return f'[[phase]]\nname = "{name}"\n{keys}\n'


class Desk:
    """Its folder is the working directory, and holds the config too."""

    def __init__(self, path):
        self.path = path
        self.saved = path / "saved.toml"

    def write(self, name, content=""):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())

    def load(self, text, environ=None, **options):
        self.write("plan.toml", text)
        environ = {"XDG_CONFIG_HOME": str(self.path / ".config"), **(environ or {})}
        state = self.path / "state"
        return load(
            Path("plan.toml"), load_registry(), state=state, saved=self.saved, environ=environ, **options
        )

    def error(self, text, **options):
        with pytest.raises(UserError) as raised:
            self.load(text, **options)
        assert "\n" not in str(raised.value)
        return str(raised.value)

    def units(self, for_each, more="", **options):
        return self.load(phase(f"{CAT}for_each = {for_each}\n{more}"), **options).units["work"]

    def names(self, for_each, more="", **options):
        return [unit.id.removeprefix("work:") for unit in self.units(for_each, more, **options)]

    def jobs(self, text, **options):
        """Of the last phase."""
        plan = self.load(text, **options)
        last = list(plan.phases.values())[-1]
        return [last.job(unit, last.preflight_context(unit)) for unit in plan.units[last.name]]
