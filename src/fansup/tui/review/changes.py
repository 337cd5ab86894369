"""The files that a unit has changed, and which of them are tests that it has cut."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_TEST = re.compile(
    r"(?i:(^|/)(tests?|specs?|testing|__tests__)/)"
    r"|(^|/)(test[_-][^/]*|(tests?|conftest)\.\w+)$"
    r"|([._-](test|spec)s?|[a-z0-9](Test|Spec)s?)\.\w+$"
)


class FileChange(NamedTuple):
    status: str
    """Git's letter, such as A, M, D or R."""
    old_path: str
    path: str
    added: int
    removed: int

    @property
    def harm_to_tests(self) -> str:
        """Say how the change takes tests away, or return "" if it does not."""
        if not _TEST.search(self.old_path):
            return ""
        if self.status == "D":
            return "test deleted"
        if not _TEST.search(self.path):
            return "test moved away"
        return "test shrunk" if self.removed > self.added else ""


class Changes:
    def __init__(self, files: Iterable[FileChange] = (), error: str = "") -> None:
        self.files = sorted(files, key=lambda file: not file.harm_to_tests)
        """The tests that were cut come first."""
        self.error = error
        self.added = sum(file.added for file in self.files)
        self.removed = sum(file.removed for file in self.files)
        self.cuts_tests = bool(self.files and self.files[0].harm_to_tests)
        self.paths = "\n".join(path for file in self.files for path in {file.old_path, file.path}).casefold()
        """The text that a search looks in."""
