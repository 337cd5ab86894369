"""The manual's pages and the examples, as they are installed with the package."""

import os
from pathlib import Path

from fansup.common.resources import bundled

_PAGES = (
    *("guide", "cockpit", "editing", "landing", "comparisons", "follow-ups", "ci", "skill"),
    *("hooks", "recovery", "fallback", "accounts", "gateway", "clusters"),
    *("plans", "commands", "agents", "benchmarks", "architecture"),
)
"""The pages are in the README's order, with the guides first and the reference last."""
_LEFT_BY_A_RUN = {".fansup", "out", "repos", "__pycache__"}


def pages() -> dict[str, Path]:
    return {name: bundled("docs") / f"{name}.md" for name in _PAGES}


def examples() -> dict[str, Path]:
    """The main file of each example, by the name of its folder."""
    return {path.parent.name: path for path in sorted(bundled("examples").glob("*/*.toml"))}


def templates() -> dict[str, Path]:
    return {name: path for name, path in examples().items() if path.name == "plan.toml"}


def files_beside(main: Path) -> list[Path]:
    """The other files of an example, as paths from its folder."""
    found = []
    for folder, folders, names in os.walk(main.parent):
        folders[:] = set(folders) - _LEFT_BY_A_RUN
        found += [Path(folder, name).relative_to(main.parent) for name in names if Path(folder, name) != main]
    return sorted(found)


def title(path: Path) -> str:
    """A page's heading, or the comment with which an example begins."""
    lines = path.read_text("utf-8").splitlines()
    return next(line for line in lines if line.startswith("# ")).removeprefix("# ")
