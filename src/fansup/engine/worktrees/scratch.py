"""A worktree of fansup's own, which has no branch and never holds anyone's work."""

import shutil
from contextlib import suppress
from pathlib import Path

from fansup.common.errors import UserError
from fansup.engine.worktrees.git import Git


def check_out(repository: Git, path: Path, commit: str) -> Git:
    """Make `path` hold exactly this commit's files, whatever was left there."""
    git = Git(path)
    # Without its link, git would find the user's checkout around it, and clean that.
    if (path / ".git").is_file() and git.common_dir() == repository.common_dir():
        with suppress(UserError):
            git.run("checkout", "--quiet", "--force", "--detach", commit)
            git.run("clean", "--quiet", "-ffdx")
            return git
    remove(repository, path)
    repository.run("worktree", "add", "--quiet", "--force", "--force", "--detach", str(path), commit)
    return git


def remove(repository: Git, path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    repository.ask("worktree", "remove", "--force", "--force", str(path))
