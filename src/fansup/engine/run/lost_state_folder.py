"""Noticing that the state folder was deleted, moved or damaged while its supervisor runs.

`git clean -fdx` in the checkout deletes it. No result can be recorded after that, so the run stops.
An open SQLite connection can still read a deleted file, so the journal is written back first.
"""

import os
from contextlib import suppress
from pathlib import Path

from fansup.common.errors import UserError
from fansup.engine.run.debug import log
from fansup.engine.run.lock import RunLock
from fansup.journal.database import Journal, Unwritable


class FolderWatch:
    def __init__(self, journal: Journal, lock: RunLock, root: Path) -> None:
        self._journal, self._folder, self._lock, self._root = journal, journal.folder, lock, root
        self._files = self._identify()
        self.damage: str | None = None
        """What has happened to the folder, in a few words. It is never cleared."""
        self.moved = False
        """The folder is whole in another place, where its agents can be adopted."""

    def _identify(self) -> list[tuple[int, bool]] | None:
        """The inodes of the journal's files, and whether the main one has been emptied."""
        try:
            main, wal = os.stat(self._folder.journal), os.stat(f"{self._folder.journal}-wal")
        except OSError:
            return None
        return [(main.st_ino, not main.st_size), (wal.st_ino, False)]

    def check(self) -> str | None:
        """Return the damage, if there is any. A deleted journal is written back, as often as it takes."""
        path, files = self._folder.path, self._identify()
        if self.moved or (files == self._files and self._lock.is_in_place and not self._journal.damage):
            return self.damage
        if not (self._lock.is_in_place or self._lock.is_deleted):
            self.moved, self.damage = True, f"the state folder {path} was moved"
        elif self._journal.damage or (files and files[0][1]):
            self.damage = self.damage or f"{self._folder.journal} was damaged while the run was using it"
        else:
            what = f"{self._folder.journal}" if self._lock.is_in_place else f"the state folder {path}"
            self.damage = self.damage or f"{what} was deleted"
            self._restore(files != self._files)
        return self.damage

    def _restore(self, journal_too: bool) -> None:
        # Whoever has deleted the whole project does not want it back.
        if not os.path.isdir(self._root):
            return
        with suppress(UserError, Unwritable, OSError):
            self._folder.create()
            if self._lock.is_in_place or self._lock.acquire():
                if journal_too:
                    self._journal.write_back()
                self._files = self._identify()
                log.debug("the state folder was restored")

    @property
    def is_sound(self) -> bool:
        """Whether the journal that is being written is the one that the user's commands will read."""
        return self._identify() == self._files and not self._journal.damage

    @property
    def advice(self) -> str:
        if self.moved:
            return "The agents go on. Run the plan again with the folder's new place, to adopt them."
        if not self.is_sound:
            return "The journal could not be saved, and the agents were ended."
        return (
            "The journal is written back, but the units' logs may be lost. If a unit runs `git clean -fdx`, "
            "give it a worktree, or move the state folder out of the checkout and use --state-dir."
        )
