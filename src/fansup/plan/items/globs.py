"""Globs that skip the state folder and what git ignores, without walking into either."""

import fnmatch
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

_MAGIC = frozenset("*?[")
_NEVER = frozenset({".git", ".fansup"})
_CHOICE = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
MOST_CHOICES = 10_000


class TooManyChoices(Exception):
    pass


class Glob:
    """As in a shell: `**` crosses folders but no links, `{a,b}` is either, and `*` skips hidden files."""

    def __init__(self, pattern: str, root: Path, state: Path, ignored: set[str] | None = None) -> None:
        """`ignored` is the set of paths that git ignores, if the caller already has it."""
        self._patterns = [os.path.expanduser(choice) for choice in choices_of(pattern)]
        self._root, self._state = str(root), str(state)
        self._ignored = ignored_by_git(root) if ignored is None else ignored
        self._repositories = {self._root}
        self._visited: set[tuple[str, int]] = set()
        self.passed_over = 0
        """How many matches were left out because git ignores them."""

    def __iter__(self) -> Iterator[str]:
        seen = set()
        for pattern in self._patterns:
            self._visited.clear()
            right_kind = os.path.isdir if pattern.endswith("/") else os.path.isfile
            parts = [part for part in pattern.split("/") if part not in ("", ".")]
            for path in self._match("/" if pattern.startswith("/") else "", parts):
                if path and path not in seen and right_kind(os.path.join(self._root, path)):
                    seen.add(path)
                    yield path

    def _match(self, path: str, parts: list[str]) -> Iterator[str]:
        if not parts:
            yield path
            return
        # With several `**`, one folder can be reached in many ways, so visited ones are skipped.
        if parts[0] == "**":
            if (path, len(parts)) in self._visited:
                return
            self._visited.add((path, len(parts)))
        self._enter(path)
        part, rest = parts[0], parts[1:]
        if not _MAGIC.intersection(part):
            if self._wanted(below := os.path.join(path, part)):
                yield from self._match(below, rest)
            return
        if part == "**":
            yield from self._match(path, rest)
        for entry in self._entries(path):
            below = os.path.join(path, entry.name)
            if entry.name in _NEVER or (entry.name.startswith(".") and not part.startswith(".")):
                continue
            if part != "**":
                if fnmatch.fnmatchcase(entry.name, part) and self._wanted(below):
                    yield from self._match(below, rest)
            elif entry.is_dir(follow_symlinks=False):
                if self._wanted(below):
                    yield from self._match(below, parts)
            elif not rest and self._wanted(below):
                yield below

    def _enter(self, path: str) -> None:
        """Add the ignored paths of a nested or neighbouring repository when the walk enters it."""
        whole = os.path.normpath(os.path.join(self._root, path))
        if whole not in self._repositories and os.path.lexists(os.path.join(whole, ".git")):
            self._repositories.add(whole)
            self._ignored |= ignored_by_git(Path(whole))

    def _entries(self, path: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(os.path.join(self._root, path)) as entries:
                return list(entries)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _wanted(self, path: str) -> bool:
        whole = os.path.normpath(os.path.join(self._root, path))
        self.passed_over += whole in self._ignored
        return whole != self._state and whole not in self._ignored


def choices_of(pattern: str) -> list[str]:
    done, waiting = [], [pattern]
    while waiting:
        if found := _CHOICE.search(text := waiting.pop()):
            waiting += (
                text[: found.start()] + word + text[found.end() :] for word in reversed(found[1].split(","))
            )
        else:
            done.append(text)
        if len(done) + len(waiting) > MOST_CHOICES:
            raise TooManyChoices(
                f"its braces stand for over {MOST_CHOICES:,} patterns. Use a wildcard instead."
            )
    return list(dict.fromkeys(done))


def ask_git(root: Path, *args: str) -> bytes:
    try:
        return subprocess.run(
            ["git", *args], cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""


def ignored_by_git(root: Path) -> set[str]:
    """List what git ignores. If the root itself is ignored, the repository is unrelated, so list nothing."""
    listing = ask_git(
        root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", ":/"
    )
    paths = {os.path.normpath(root / os.fsdecode(name)) for name in listing.split(b"\0") if name}
    return set() if any(root.is_relative_to(path) for path in paths) else paths
