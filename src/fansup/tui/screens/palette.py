"""The command palette's entries: one line each, with the key that does the same."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from fansup.tui.render.spans import padded

_NAME = 58


class Entry(NamedTuple):
    name: str
    key: str
    run: Callable[[], object]

    @property
    def display(self) -> Content:
        return Content.assemble(padded(self.name, _NAME), (self.key, "bold $accent"))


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
