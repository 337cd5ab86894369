"""Reading a child's output while it grows, in bounded memory and without keeping a file open."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from fansup.common.masking import MARGIN, mask

CHUNK = 1 << 20
LONGEST_LINE = 32 << 20
TAIL = 64 << 10
_LONGEST_KEY = 4096


def size(path: Path) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def tail(path: Path, length: int = TAIL) -> str:
    total = size(path)
    if not total:
        return ""
    with path.open("rb") as file:
        file.seek(max(0, total - length))
        return file.read(length).decode(errors="replace")


def masked_tail(path: Path, length: int = TAIL) -> str:
    """The end of a file, for fansup to quote. A key that the cut would go through is hidden too."""
    masked = mask(tail(path, length + _LONGEST_KEY)).encode()
    # Masking shortens the text, so the start of what was read could otherwise come into view.
    doubtful = MARGIN if size(path) > length + _LONGEST_KEY else 0
    return masked[doubtful:][-length:].decode(errors="ignore")


class Lines:
    """Follows a file. An unfinished line stays on disk, so many children cannot fill memory together."""

    def __init__(self, path: Path, wanted: re.Pattern[bytes]) -> None:
        """`wanted` matches the lines worth reading, so that the regex engine skips all others quickly."""
        self._path, self._wanted = path, wanted
        self._line_start = self._scanned = 0
        self.size = 0

    @property
    def behind(self) -> bool:
        return self._scanned < self.size

    def read(self, whole: bool = False) -> Iterator[bytes]:
        """Yield the wanted lines of the next chunk. If the file is `whole`, its last line needs no break."""
        self.size = size(self._path)
        if not self.behind and not (whole and self._line_start < self.size):
            return
        with self._path.open("rb", buffering=0) as file:
            chunk = os.pread(file.fileno(), CHUNK, self._scanned)
            start, first, last = self._scanned, chunk.find(b"\n"), chunk.rfind(b"\n")
            self._scanned += len(chunk)
            if first >= 0:
                line_start, self._line_start = self._line_start, start + last + 1
                yield from self._line(file.fileno(), line_start, start + first)
                for match in self._wanted.finditer(chunk, first + 1, last):
                    yield match[0]
            if whole and not self.behind:
                line_start, self._line_start = self._line_start, self._scanned
                yield from self._line(file.fileno(), line_start, self._scanned)

    def _line(self, fd: int, start: int, end: int) -> Iterator[bytes]:
        if end - start <= LONGEST_LINE:
            line = os.pread(fd, end - start, start)
            if self._wanted.match(line):
                yield line
