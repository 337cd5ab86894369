"""What a unit's commit holds that needs a person: a protected path, or a file that must not land."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from fansup.common.text import some_of
from fansup.engine.worktrees.git import Git

LARGEST_FILE = 10_000_000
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


def protected(
    git: Git, base: str, changes: Mapping[str, str], globs: Sequence[str], scripts: Sequence[str]
) -> str:
    """`changes` has git's letter for each path. The check runs `scripts`; a new one does not count."""
    pathspecs = (f":(glob){glob}" for glob in globs)
    paths = git.paths("diff", "--name-only", "--no-renames", base, "HEAD", "--", *pathspecs) if globs else []
    run = [path for path in scripts if changes.get(path, "A") not in "AR" and path not in paths]
    found = [f"{some_of(paths, 10)}, which is protected"] if paths else []
    found += [f"{some_of(run)}, which its check runs"] if run else []
    return f"it changed {', and '.join(found)}" if found else ""


def unfit_to_land(git: Git, base: str, changes: Mapping[str, str]) -> str:
    folders, secrets, large = dict[str, None](), [], []
    for path, letter in changes.items():
        if letter == "D":
            continue
        if folder := _PACKAGES.match(path):
            folders[folder[0]] = None
        elif letter in "AR" and _SECRET_NAME.fullmatch(PurePosixPath(path).name):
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
    }
    found = [f"{what} {some_of(paths, 10)}" for what, paths in kinds.items() if paths]
    return f"it adds {', and '.join(found)}" if found else ""


def _stored_size(git: Git, commit: str, path: str) -> int:
    return int(git.ask("cat-file", "-s", f"{commit}:{path}") or 0)


def _new_secrets(git: Git, base: str, path: str) -> Iterator[bytes]:
    found = {one for one in _SECRET.findall((git.folder / path).read_bytes()) if not _MADE_UP.search(one)}
    before = (git.ask("cat-file", "blob", f"{base}:{path}") or "") if found else ""
    return (secret for secret in found if secret.decode() not in before)


def untrack_ignored(git: Git, base: str) -> None:
    """An agent that may not run git can only have a file ignored, so take such files out of its commit."""
    added = set(git.paths("diff", "--cached", "--name-only", "--no-renames", "--diff-filter=A", base, "--"))
    if paths := added.intersection(git.paths("ls-files", "--cached", "--ignored", "--exclude-standard")):
        git.run("update-index", "--force-remove", "-z", "--stdin", paths=paths)
