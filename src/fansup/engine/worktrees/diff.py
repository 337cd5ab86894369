"""What a unit has changed, as a patch. Nothing is written to the repository."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fansup.common.errors import UserError
from fansup.core.model import Unit
from fansup.core.states import State
from fansup.engine.worktrees.git import Git
from fansup.engine.worktrees.notes import Notes, record_of
from fansup.engine.worktrees.paths import path_of
from fansup.journal.folder import RunFolder

_PLAIN = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")


def repository_of(folder: RunFolder, unit: Unit) -> Git:
    """Without a worktree or a stored repository, try the state folder, which is usually inside that."""
    places = [path_of(folder, unit) / ".git", Path(unit.checkout.repository or folder.path) / "HEAD"]
    return Git(next((place.parent for place in places if place.is_file()), folder.path))


def diff_of(folder: RunFolder, unit: Unit, *options: str) -> str:
    """The work on a done unit's branch. For any other unit, also what it has not committed."""
    if not unit.checkout.branch:
        return ""
    git, worktree = repository_of(folder, unit), path_of(folder, unit)
    command = ("-c", "core.quotePath=false", "diff", *_PLAIN, "--find-renames", *options)
    if unit.state is not State.DONE and git.folder == worktree:
        merging = Notes.read(worktree).merging
        has_merged = merging and (git.commit_of("MERGE_HEAD") == merging or git.is_ancestor(merging, "HEAD"))
        base = (merging if has_merged else unit.checkout.base) or git.first_commit(unit.checkout.branch)
        with tempfile.TemporaryDirectory() as scratch:
            copy = Git(worktree, {"GIT_INDEX_FILE": shutil.copy2(record_of(worktree) / "index", scratch)})
            copy.ask("add", "--all", "--intent-to-add", "--ignore-errors")
            return copy.run(*command, base, "--")
    if head := git.commit_of(f"refs/heads/{unit.checkout.branch}"):
        return git.run(*command, unit.checkout.base or git.first_commit(unit.checkout.branch), head, "--")
    if unit.checkout.has_landed:
        return (
            git.run(*command, f"{unit.checkout.landed}^", unit.checkout.landed, "--")
            if unit.checkout.landed
            else ""
        )
    raise UserError(f"the branch of {unit.id}, {unit.checkout.branch}, is gone.")


def changes_of(folder: RunFolder, unit: Unit) -> Iterator[tuple[str, str, str, int, int]]:
    """For each file of `diff_of`: git's letter, the old and the new path, and the lines added and removed."""
    fields = iter(diff_of(folder, unit, "--raw", "--numstat", "-z").split("\0"))
    statuses: dict[str, str] = {}
    for field in filter(None, fields):
        if field.startswith(":"):
            status, path = field.split()[-1][0], next(fields)
            statuses[next(fields) if status in "RC" else path] = status
        else:
            added, removed, path = field.split("\t", 2)
            old, new = (path, path) if path else (next(fields), next(fields))
            # Git counts a binary file's lines as "-".
            yield statuses.get(new, "M"), old, new, int(added.strip("-") or 0), int(removed.strip("-") or 0)
