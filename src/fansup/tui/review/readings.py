"""What the review page reads in threads: changed files, diffs, and the answers that a search matches."""

from collections.abc import Callable

from fansup.common.errors import UserError
from fansup.core.model import Unit
from fansup.journal.folder import RunFolder
from fansup.tui.host import Host
from fansup.tui.journal_reader import JournalReader
from fansup.tui.review.changes import Changes
from fansup.tui.review.patch import Patch
from fansup.tui.review.prefetch import Prefetcher

_KEPT_PATCHES = 8


class Readings:
    def __init__(self, folder: RunFolder, host: Host, tell: Callable[[bool], None]) -> None:
        self._folder, self._host, self._tell = folder, host, tell
        self.changes = Prefetcher(self._read_changes, tell)
        self.patches = Prefetcher(self._read_patch, tell, _KEPT_PATCHES)
        self.matches = self._searcher("")
        """Whether each unit's answer has the text that is searched for."""

    def search_answers(self, needle: str) -> None:
        self.matches.stop()
        self.matches = self._searcher(needle)

    def stop(self) -> None:
        for prefetcher in self.changes, self.patches, self.matches:
            prefetcher.stop()

    def _searcher(self, needle: str) -> Prefetcher[bool]:
        # A connection to SQLite belongs to the thread that opened it.
        journal = JournalReader(self._folder)
        return Prefetcher(
            lambda unit: needle in (journal.result(unit.id) or "").casefold(), self._tell, rest=journal.close
        )

    def _read_changes(self, unit: Unit) -> Changes:
        try:
            return Changes(self._host.read_changes(unit))
        except (UserError, OSError) as error:
            return Changes(error=str(error))

    def _read_patch(self, unit: Unit) -> Patch:
        try:
            return Patch(self._host.read_diff(unit))
        except (UserError, OSError) as error:
            return Patch(error=str(error))
