"""Where a unit's worktree is."""

from pathlib import Path

from fansup.core.model import Unit
from fansup.journal.folder import IGNORE_ALL, RunFolder, slug

QUEUE_WORKTREES = "queue worktrees"
"""The journal's key for the repository of each merge queue's worktree, by that worktree's path."""


def path_of(folder: RunFolder, unit: Unit) -> Path:
    return (
        Path(unit.checkout.worktree)
        if unit.checkout.worktree
        else folder.worktrees / _name(unit, unit.checkout.clean_starts)
    )


def next_path_of(folder: RunFolder, unit: Unit) -> Path:
    return path_of(folder, unit).with_name(_name(unit, unit.checkout.clean_starts + 1))


def replaced_paths_of(folder: RunFolder, unit: Unit) -> list[Path]:
    """The worktrees that the unit had before each of its clean starts."""
    return [
        path_of(folder, unit).with_name(_name(unit, number)) for number in range(unit.checkout.clean_starts)
    ]


def _name(unit: Unit, clean_starts: int) -> str:
    return slug(unit.id) + (f"-{clean_starts + 1}" if clean_starts else "")


def is_in_worktree(folder: RunFolder, unit: Unit) -> bool:
    cwd = Path(unit.checkout.cwd or "")
    return cwd.is_relative_to(path_of(folder, unit)) and cwd.is_dir()


def after_move(folder: RunFolder, unit: Unit) -> str | None:
    """The unit's directory under the state folder's present path, which differs if the folder has moved."""
    path = path_of(folder, unit)
    _, in_worktree, below = (unit.checkout.cwd or "").partition(f"/{path.name}")
    return f"{path}{below}" if in_worktree else unit.checkout.cwd


def folder_in(parent: Path, run_id: str) -> Path:
    """Make the run's folder in `run.worktree_dir`."""
    (folder := parent / run_id).mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text(IGNORE_ALL)
    return folder


def checkout_around(folder: Path) -> Path | None:
    """The top of the checkout that has this folder."""
    return next((one for one in (folder, *folder.parents) if (one / ".git").exists()), None)
