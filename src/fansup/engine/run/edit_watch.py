"""Noticing that a plan, or a file of its items, has been edited since it was read."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

_LARGEST_COMPARED = 10**7
"""A larger file counts as edited whenever it is written, even with the same content."""


class EditWatch:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._as_read: dict[Path, object] = {}
        self._latest: dict[Path, tuple[object, object]] = {}
        self.edited: list[str] = []
        """The names of the files that differed at the last `look`."""
        self.add(paths)

    def add(self, paths: Iterable[Path]) -> None:
        self._as_read |= {path: self._content(path) for path in paths}

    def look(self) -> list[str]:
        """Returns the names that are new in `edited`. A file that is away, as while it is saved, is not."""
        before, self.edited = (
            self.edited,
            [
                os.fsencode(path.name).decode(errors="replace")
                for path, content in self._as_read.items()
                if self._content(path) not in (content, None)
            ],
        )
        return [name for name in self.edited if name not in before]

    def _content(self, path: Path) -> object:
        try:
            facts = os.stat(path)
            stamp = facts.st_ino, facts.st_size, facts.st_mtime_ns
            if path not in self._latest or self._latest[path][0] != stamp:
                is_small = path.is_file() and facts.st_size <= _LARGEST_COMPARED
                self._latest[path] = stamp, hashlib.sha256(path.read_bytes()).digest() if is_small else stamp
        except OSError:
            return None
        return self._latest[path][1]
