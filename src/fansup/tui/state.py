"""Everything that the panels draw from."""

import time
from collections import deque
from dataclasses import dataclass, field

from fansup.agents.registry import Registry
from fansup.core.overview import Overview
from fansup.core.states import SETTLED
from fansup.tui.diffs import Diffs
from fansup.tui.journal_reader import JournalReader
from fansup.tui.keymap import Keymap
from fansup.tui.notices import Notice
from fansup.tui.render.spans import Line, Span
from fansup.tui.render.theme import Styles
from fansup.tui.timeline_series import TimelineSeries
from fansup.tui.unit_list import UnitList


@dataclass
class UiState:
    journal: JournalReader
    diffs: Diffs
    agents: Registry
    keys: Keymap
    styles: Styles
    live: bool
    """The cockpit is connected to a supervisor."""
    loaded: bool = False
    overview: Overview = field(default_factory=Overview)
    unit_list: UnitList = field(default_factory=UnitList)
    timeline: TimelineSeries = field(default_factory=TimelineSeries)
    notices: deque[Notice] = field(default_factory=lambda: deque(maxlen=500))
    unread: int = 0
    now: float = field(default_factory=time.time)
    closes_at: float | None = None
    """When the cockpit will close by itself, on the monotonic clock, if it is counting down."""
    searching: bool = False
    large: bool = False
    tall: bool = False
    box_heights: dict[type, int] = field(default_factory=dict)
    """Each box of the header records its height here, so that all can match the tallest."""

    @property
    def in_progress(self) -> bool:
        return self.live and self.overview.exit_code is None

    @property
    def can_carry_on(self) -> bool:
        """Whether there is no supervisor, and units are left that one might start."""
        counts = self.overview.counts
        return not self.live and any(count for state, count in counts.items() if state not in SETTLED)

    @property
    def unsaved(self) -> bool:
        return self.live and any(setting.source == "live" for setting in self.overview.settings.values())

    def hint(self, action: str, words: str) -> Line:
        """Return a clickable hint that shows an action's key and its label."""
        return [Span(self.keys.first(action), "accent bold", action), Span(f" {words}", "muted", action)]
