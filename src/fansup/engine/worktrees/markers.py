"""What is left of a conflict in a file."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from fansup.engine.worktrees.git import Git

_MARKER = re.compile(rb"^(?:(<|>|\|)\1{6,}(?= |\r?$)|(=)={6}(?=\r?$))", re.MULTILINE)


def _count(text: bytes) -> Counter[bytes]:
    return Counter(one or other for one, other in _MARKER.findall(text))


def new_markers(git: Git, name: str, sides: Iterable[str]) -> set[bytes]:
    """The kinds of marker of which a file has more than these commits together have in it."""
    file = Path(git.folder, name)
    found = _count(file.read_bytes()) if file.is_file() and not file.is_symlink() else Counter()
    for side in sides if found else ():
        found -= _count((git.ask("cat-file", "blob", f"{side}:{name}") or "").encode(errors="replace"))
    return set(found)
