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
            for submodule in git.submodules():
                shutil.rmtree(path / submodule, ignore_errors=True)
                (path / submodule).mkdir(parents=True, exist_ok=True)
            return git
    remove(repository, path)
    repository.run("worktree", "add", "--quiet", "--force", "--force", "--detach", str(path), commit)
    return git


def merge(git: Git, *command: str) -> list[str]:
    """Run a merge or a cherry-pick here. Returns the files that conflict."""
    try:
        return git.merge(*command)
    except UserError:
        # A file that was committed with other line ends than its attributes ask for always looks changed.
        if not (phantoms := git.paths("diff", "--name-only", "--diff-filter=M")):
            raise
    for name in phantoms:
        (git.folder / name).unlink()
    conflicts = git.merge(*command)
    git.ask("checkout-index", "--all", "--quiet")
    return conflicts


def remove(repository: Git, path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    repository.ask("worktree", "remove", "--force", "--force", str(path))
