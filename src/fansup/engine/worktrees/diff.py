"""What a unit has changed, as a patch. Nothing is written to the repository."""

import shutil
import tempfile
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
