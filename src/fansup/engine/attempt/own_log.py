"""Following the log that an agent keeps for itself, where that tells what its output does not."""

import math
from contextlib import suppress

from fansup.agents.base import Adapter, AgentEvent, Reader
from fansup.common.time import Now
from fansup.journal.rows import Attempt
from fansup.process import output

_FIRST_SEARCH_GAP = 0.1
"""The gap between searches doubles, because an agent may have been told to keep no log."""


class OwnLog:
    def __init__(self, adapter: Adapter, attempt: Attempt, reader: Reader) -> None:
        self._adapter, self._attempt, self._reader = adapter, attempt, reader
        self._lines: output.Lines | None = None
        self._search_at, self._gap = -math.inf, _FIRST_SEARCH_GAP

    @property
    def behind(self) -> bool:
        return self._lines is not None and self._lines.behind

    def read(self, now: Now, whole: bool) -> list[AgentEvent] | None:
        """Feed the new lines to the reader. Returns None if there were none."""
        with suppress(OSError):
            self._lines = self._lines or self._find(now, whole)
            lines, since = list(self._lines.read(whole)) if self._lines else [], self._attempt.started_at
            return (
                [event for line in lines for event in self._reader.feed_log(line, since)] if lines else None
            )
        # The log is only an aid, so one that cannot be read fails no unit.
        self._lines, self._search_at = None, math.inf
        return None

    def _find(self, now: Now, whole: bool) -> output.Lines | None:
        folder, conversation = self._attempt.config_folder, self._reader.conversation
        is_due = now.mono >= self._search_at or (whole and self._search_at < math.inf)
        if not (folder and conversation and self._adapter.log_lines and is_due):
            return None
        self._search_at, self._gap = now.mono + self._gap, 2 * self._gap
        path = self._adapter.own_log(folder, conversation)
        return output.Lines(path, self._adapter.log_lines) if path else None
