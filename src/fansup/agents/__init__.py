"""Each agent's command line, and its output as events and an outcome. No I/O, no clock."""

from collections.abc import Mapping

from fansup.agents.base import Adapter
from fansup.agents.claude import Claude
from fansup.agents.codex import Codex
from fansup.agents.command import PlainCommand
from fansup.agents.gemini import Gemini
from fansup.agents.opencode import Opencode

ADAPTERS: Mapping[str, Adapter] = {
    adapter.name: adapter for adapter in (Claude(), Codex(), Gemini(), Opencode(), PlainCommand())
}
