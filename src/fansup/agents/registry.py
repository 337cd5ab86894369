"""The list of agents. To add one, write its adapter in a file beside this one, and add a line here."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fansup.agents.base import Adapter
    from fansup.core.custom_agents import CustomAgent

AGENTS = {
    "claude": "fansup.agents.claude:Claude",
    "codex": "fansup.agents.codex:Codex",
    "gemini": "fansup.agents.gemini:Gemini",
    "opencode": "fansup.agents.opencode:Opencode",
    "copilot": "fansup.agents.copilot:Copilot",
    "qwen": "fansup.agents.qwen:Qwen",
}
"""The adapters are named and not imported, so that `--help` can list the agents without loading them."""

Registry = Mapping[str, "Adapter"]


def load_registry() -> Registry:
    """The adapter of every agent by its name, and the one for plain commands."""
    paths = {**AGENTS, "command": "fansup.agents.text:PlainCommand"}
    return {name: resolve_name(path)() for name, path in paths.items()}


def adapter_of(registry: Registry, name: str, custom: "CustomAgent | None") -> "Adapter":
    """An agent that a user has defined is read by its `custom` record, which each of its attempts stores."""
    from fansup.agents.text import TextAgent

    if custom is None:
        return registry[name]
    return registry[custom.like] if custom.like else TextAgent(name, custom)
