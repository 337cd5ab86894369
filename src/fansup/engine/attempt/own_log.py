"""Following the logs that an agent keeps for itself, where they tell what its output does not."""

import math
from contextlib import suppress
from pathlib import Path

from fansup.agents.base import Adapter, AgentEvent, Reader
from fansup.common.time import Now
from fansup.journal.rows import Attempt
from fansup.process import output

_FIRST_SEARCH_GAP = 0.1
"""The gap between searches doubles, because an agent may have been told to keep no log."""
_SUBAGENTS_EVERY = 0.4
"""An agent can have hundreds of subagents, so their logs are read less often than its own."""
_OVERLAP = 10.0
"""A row can reach a database some seconds after the time that it bears."""


class OwnLog:
    def __init__(self, adapter: Adapter, attempt: Attempt, reader: Reader, is_local: bool) -> None:
        """Only the database of an agent that `is_local` is read, since SQLite's locks span no machines."""
        self._adapter, self._attempt, self._reader, self._is_local = adapter, attempt, reader, is_local
        self._main: Path | None = None
        self._files: dict[Path, output.Lines] = {}
        self._rows: list[bytes] = []
        self._queried_at = attempt.started_at
        self._search_at, self._gap = -math.inf, _FIRST_SEARCH_GAP
        self.behind = False

    def read(self, now: Now, whole: bool) -> list[AgentEvent] | None:
        """Feed the new lines to the reader. Returns None if there were none."""
        # An agent that prints its conversation's id only at the end has the one that fansup gave it.
        conversation = self._reader.conversation or (self._reader.worked and self._attempt.conversation)
        is_due = bool(conversation) and (whole or now.mono >= self._search_at)
        lines: list[tuple[bytes, bool]] = []
        # The logs are only an aid, so one that cannot be read fails no unit.
        with suppress(OSError):
            if is_due and conversation:
                lines += ((row, False) for row in self._search(conversation, now))
        paths = self._files if is_due or self.behind else self._files.keys() & {self._main}
        self.behind = False
        for path in paths:
            with suppress(OSError):
                lines += ((line, path == self._main) for line in self._files[path].read(whole))
                self.behind |= self._files[path].behind
        feed, since = self._reader.feed_log, self._attempt.started_at
        return [event for line, is_main in lines for event in feed(line, since, is_main)] if lines else None

    def _search(self, conversation: str, now: Now) -> list[bytes]:
        """Look for logs that have appeared. Returns the new rows, if the log is a database."""
        adapter, attempt = self._adapter, self._attempt
        self._search_at, self._gap = now.mono + self._gap, 2 * self._gap
        self._main = self._main or adapter.own_log(attempt.config_folder or "", conversation, attempt.cwd)
        if self._main is None:
            return []
        self._search_at, self._gap = now.mono + _SUBAGENTS_EVERY, _SUBAGENTS_EVERY
        if adapter.log_lines:
            for path in {self._main, *adapter.subagent_logs(self._main, conversation)} - self._files.keys():
                self._files[path] = output.Lines(path, adapter.log_lines)
        elif self._is_local:
            since, known = max(attempt.started_at, self._queried_at - _OVERLAP), set(self._rows)
            self._rows, self._queried_at = adapter.query_log(self._main, conversation, since), now.wall
            return [row for row in self._rows if row not in known]
        return []
