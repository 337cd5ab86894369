"""What a unit's commit holds that needs a person: a protected path, or a file that must not land."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TypedDict

from fansup.common.text import some_of
from fansup.engine.worktrees.git import Git

Changes = Mapping[str, tuple[str, str]]
MOVED = "moved"
LARGEST_FILE = 10_000_000
_MOST_PATHS = 100
_LARGEST_TO_SEARCH = 1_000_000
_PACKAGES = re.compile(r"(?:.*?/)??(?:node_modules|bower_components|site-packages|\.venv|\.tox)/")
_SECRET_NAME = re.compile(
    r"\.env(\.(?!.*(example|sample|template|dist|defaults?|schema)$).+)?|id_(rsa|dsa|ecdsa|ed25519)|\.netrc"
)
_SECRET = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\n)+[A-Za-z0-9+/]{40}"
    rb"|AKIA[0-9A-Z]{16}|gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{60}"
    rb"|sk-(?:ant|proj)-[\w-]{40}|sk_live_\w{24}|xox[abp]-\d{8}[\w-]{20}|AIza[\w-]{35}"
)
_MADE_UP = re.compile(rb"(?i)example|fake|dummy|test|(.)\1{5}|123456|abcdef")


class Finding(TypedDict):
    message: str
    paths: list[str]
    digest: str


def changes_between(git: Git, base: str, head: str) -> dict[str, tuple[str, str]]:
    """Git's status and the new blob of each path that differs. A rename's old path has the status `moved`."""
    changes = {}
    words = iter(git.paths("diff", "--raw", "--no-abbrev", "--find-renames", base, head, "--"))
    for entry in words:
        *_, blob, status = entry.split()
        if status.startswith("R"):
            changes[next(words)] = MOVED, ""
        changes[next(words)] = status, blob
    return changes


def digest_of(changes: Changes) -> str:
    blobs = [(path, blob) for path, (_, blob) in changes.items()]
    return hashlib.sha256(ascii(blobs).encode()).hexdigest()[:16] if blobs else ""


def _finding(verb: str, clauses: list[str], paths: list[str], changes: Changes) -> Finding | None:
    if not paths:
        return None
    files, folders = set(paths), tuple(path for path in paths if path.endswith("/"))
    digest = digest_of(
        {path: one for path, one in changes.items() if path in files or path.startswith(folders)}
    )
    return Finding(message=f"it {verb} {', and '.join(clauses)}", paths=paths[:_MOST_PATHS], digest=digest)


def protected(
    git: Git, base: str, head: str, changes: Changes, globs: Sequence[str], scripts: Sequence[str]
) -> Finding | None:
    """The check runs `scripts`. A new one does not count, since it may be what the unit was to write."""
    pathspecs = (f":(glob){glob}" for glob in globs)
    paths = git.paths("diff", "--name-only", "--no-renames", base, head, "--", *pathspecs) if globs else []
    run = [
        path for path in scripts if path in changes and changes[path][0][0] not in "AR" and path not in paths
    ]
    clauses = [f"{some_of(paths, 10)}, which is protected"] if paths else []
    clauses += [f"{some_of(run)}, which its check runs"] if run else []
    return _finding("changed", clauses, paths + run, changes)


def protected_on_branch(
    path: str, base: str, head: str, protect: list[str], scripts: list[str]
) -> Finding | None:
    """The same for work that was committed under an earlier plan. `path` is the repository."""
    git = Git(Path(path))
    return protected(git, base, head, changes_between(git, base, head), protect, scripts)


def unfit_to_land(git: Git, base: str, changes: Changes, marked: list[str]) -> Finding | None:
    """`marked` are the files with new conflict markers."""
    folders, secrets, large = dict[str, None](), [], []
    for path, (status, _) in changes.items():
        if status in ("D", MOVED, "R100"):
            continue
        if folder := _PACKAGES.match(path):
            folders[folder[0]] = None
        elif status == "A" and _SECRET_NAME.fullmatch(PurePosixPath(path).name):
            secrets.append(path)
        elif not (git.folder / path).is_symlink():
            with suppress(OSError):
                size = (git.folder / path).stat().st_size
                # For a file in LFS, git holds only a small pointer.
                if size > LARGEST_FILE >= _stored_size(git, base, path):
                    large += [path] * (_stored_size(git, "HEAD", path) > LARGEST_FILE)
                elif size <= _LARGEST_TO_SEARCH and any(_new_secrets(git, base, path)):
                    secrets.append(path)
    packages = [folder for folder in folders if git.ask("cat-file", "-e", f"{base}:{folder}") is None]
    kinds = {
        "what looks like a secret in": secrets,
        "installed packages in": packages,
        "over 10 MB in": large,
        "conflict markers in": marked,
    }
    clauses = [f"{what} {some_of(paths, 10)}" for what, paths in kinds.items() if paths]
    return _finding("adds", clauses, secrets + packages + large + marked, changes)


def _stored_size(git: Git, commit: str, path: str) -> int:
    return int(git.ask("cat-file", "-s", f"{commit}:{path}") or 0)


def _new_secrets(git: Git, base: str, path: str) -> Iterator[bytes]:
    found = {one for one in _SECRET.findall((git.folder / path).read_bytes()) if not _MADE_UP.search(one)}
    before = (git.ask("cat-file", "blob", f"{base}:{path}") or "") if found else ""
    return (secret for secret in found if secret.decode() not in before)


def untrack_ignored(git: Git, base: str, faulted: Sequence[str]) -> None:
    """An agent that may not run git can only have a faulted file ignored, so take that out of its commit."""
    folders = tuple(path for path in faulted if path.endswith("/"))
    added = set(git.paths("diff", "--cached", "--name-only", "--no-renames", "--diff-filter=A", base, "--"))
    ignored = added.intersection(git.paths("ls-files", "--cached", "--ignored", "--exclude-standard"))
    if paths := [path for path in ignored if path in faulted or path.startswith(folders)]:
        git.run("update-index", "--force-remove", "-z", "--stdin", paths=paths)
