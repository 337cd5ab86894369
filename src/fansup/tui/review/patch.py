"""A diff, split into lines that can each be laid out without looking at any other."""

import re
from enum import Enum, auto

from msgspec import Struct

_LONGEST_PIECE = 400
"""A longer line is split, so that no piece is taller than a small screen."""
_LONGEST_PATCH = 20_000_000
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_NOT_SHOWN = ("index ", "--- ", "+++ ", "similarity index ", "new file mode 100644", "deleted file mode ")


class Kind(Enum):
    FILE = auto()
    NOTE = auto()
    HUNK = auto()
    ADDED = auto()
    REMOVED = auto()
    CONTEXT = auto()


class PatchLine(Struct, frozen=True, gc=False):
    kind: Kind
    text: str
    number: int = 0
    """The line's number in the new file, or in the old one if it was removed. A later piece has none."""


_KINDS = {"+": Kind.ADDED, "-": Kind.REMOVED, " ": Kind.CONTEXT, "": Kind.CONTEXT}


class Patch:
    def __init__(self, text: str = "", error: str = "") -> None:
        self.error = error
        self.lines: list[PatchLine] = []
        self.file_starts: list[int] = []
        self._old = self._new = 0
        self._in_header = False
        for line in text[:_LONGEST_PATCH].split("\n") if text else ():
            self._add(line)
        if len(text) > _LONGEST_PATCH:
            self.lines.append(PatchLine(Kind.NOTE, "… `fansup diff` prints all of it."))

    def _add(self, line: str) -> None:
        if line.startswith("diff --git "):
            # Unless the file was renamed, the line has its name twice.
            names = line.removeprefix("diff --git ")
            self.file_starts.append(len(self.lines))
            self.lines.append(PatchLine(Kind.FILE, names[len(names) // 2 + 1 :].replace("b/", "", 1)))
            self._in_header = True
        elif hunk := _HUNK.match(line):
            self._old, self._new, self._in_header = int(hunk[1]), int(hunk[2]), False
            self.lines.append(PatchLine(Kind.HUNK, line[:_LONGEST_PIECE]))
        elif self._in_header and line.startswith("rename to "):
            self.lines[self.file_starts[-1]] = PatchLine(Kind.FILE, line.removeprefix("rename to "))
        elif self._in_header or line[:1] not in _KINDS:
            if not line.startswith(_NOT_SHOWN):
                self.lines.append(PatchLine(Kind.NOTE, line))
        else:
            self._add_content(_KINDS[line[:1]], line[1:].removesuffix("\r"))

    def _add_content(self, kind: Kind, text: str) -> None:
        self.lines.append(
            PatchLine(kind, text[:_LONGEST_PIECE], self._old if kind is Kind.REMOVED else self._new)
        )
        for start in range(_LONGEST_PIECE, len(text), _LONGEST_PIECE):
            self.lines.append(PatchLine(kind, text[start : start + _LONGEST_PIECE]))
        self._old += kind is not Kind.ADDED
        self._new += kind is not Kind.REMOVED
