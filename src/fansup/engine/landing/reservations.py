"""The files in which units are resolving conflicts, in this run and in others that land on the same branch.

Units that resolved the same file side by side would only conflict with each other again. So each run lists
its files in the repository, under a lock that shows that the run is alive.
"""

import json
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from fansup.journal.folder import slug
from fansup.process import locks

_HONOURED_FOR = 1800.0
"""Another run's unit may be held for hours by a limit, and this run does not wait that long for it."""


class Reservations:
    def __init__(self, repository: Path, branch: str) -> None:
        self.own: dict[str, list[str]] = {}
        """The files of each unit that was sent back."""
        self.of_others: set[str] = set()
        self._file = repository / "fansup-landing" / slug(branch) / secrets.token_hex(6)
        self._lock: int | None = None

    @property
    def files(self) -> set[str]:
        return self.of_others.union(*self.own.values())

    def take(self, id: str, files: list[str]) -> None:
        self.own[id] = files
        self._publish()

    def release(self, id: str) -> None:
        if self.own.pop(id, None) is not None:
            self._publish()

    def look(self) -> bool:
        """Read the other runs' lists. Returns whether they have changed."""
        before, files = self.of_others, set[str]()
        for file in self._file.parent.glob("*"):
            with suppress(OSError, ValueError):
                is_recent = time.time() < file.stat().st_mtime + _HONOURED_FOR
                if not (is_recent or locks.is_held(file)):
                    file.unlink()
                elif file != self._file and is_recent and locks.is_held(file):
                    files.update(json.loads(file.read_bytes()))
        self.of_others = files
        return files != before

    def _publish(self) -> None:
        """The list only saves other runs a conflict, so a failure to write it is no error."""
        with suppress(OSError):
            if self.own:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._lock = self._lock or locks.acquire(self._file)
                self._file.write_text(json.dumps(sorted(set().union(*self.own.values()))))
            elif self._lock:
                os.close(self._lock)
                self._lock = None
                self._file.unlink()
