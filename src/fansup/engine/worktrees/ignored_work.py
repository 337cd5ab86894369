"""Files that a unit made and git ignores. No commit holds them, so the worktree has the only copy."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fansup.engine.worktrees.git import Git
from fansup.engine.worktrees.notes import Notes

_CAN_BE_MADE_AGAIN = re.compile(
    r"node_modules|bower_components|site-packages|\.?venv|__pycache__|\.(tox|nox|eggs|gradle|next|nuxt|turbo)"
    r"|\.(svelte-kit|terraform|hypothesis|yarn|pnpm-store|dart_tool|nyc_output|DS_Store|fansup)|\.coverage.*"
    r"|.*[._-]cache|\.eslintcache|.*\.(py[co]|o|a|so|dylib|class|log|tmp|swp|tsbuildinfo|egg-info)"
)
_BUILT = frozenset(
    [
        "build",
        "_build",
        "dist",
        "out",
        "target",
        "coverage",
        "htmlcov",
        "vendor",
        "deps",
        "obj",
        "cache",
        "Pods",
    ]
)
"""Below a folder of sources, one of these names is as likely to be source that a pattern hides by mistake."""
_MANIFEST = re.compile(
    r"package\.json|pyproject\.toml|setup\.py|Cargo\.toml|go\.mod|pom\.xml|build\.gradle.*|CMakeLists\.txt"
    r"|Makefile|composer\.json|Gemfile|mix\.exs|Podfile|.*proj"
)
_SIGNS_OF_A_CACHE = {"CACHEDIR.TAG", "pyvenv.cfg"}
_MOST = 100


def ignored_work(git: Git) -> list[str]:
    """Caches, packages, builds, and what `setup` or the check made are left out."""
    made_by_steps = Notes.read(git.folder).made_by_steps
    own = (Path(path) for path in git.ignored() if path not in made_by_steps)
    return list(islice((file for path in own for file in _files(git.folder, path)), _MOST))


def _files(top: Path, path: Path) -> Iterator[str]:
    whole = top / path
    if whole.is_symlink() or any(map(_CAN_BE_MADE_AGAIN.fullmatch, path.parts)) or _is_built(top, path):
        return
    if not whole.is_dir():
        yield str(path)
    elif _SIGNS_OF_A_CACHE.isdisjoint(names := sorted(os.listdir(whole))):
        for name in names:
            yield from _files(top, path / name)


def _is_built(top: Path, path: Path) -> bool:
    if "bin" in path.parts[:-1] and (top / path).is_file():
        with (top / path).open("rb") as file:
            return b"\0" in file.read(1024)
    folders = (one for one in (path, *path.parents) if one.name in _BUILT)
    return any(
        len(one.parts) == 1 or any(map(_MANIFEST.fullmatch, os.listdir(top / one.parent))) for one in folders
    )
