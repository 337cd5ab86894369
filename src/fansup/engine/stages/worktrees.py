"""A git worktree and a branch for each unit.

The user's own checkout is only ever read, and nothing is deleted that somebody may have worked on.
"""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

import anyio

from fansup.common.errors import UserError
from fansup.common.text import one_line
from fansup.core.model import Unit
from fansup.engine.attempt.invocation import POINT_AT_A_CHECKOUT
from fansup.engine.stages.step import StepFailed, StepRunner
from fansup.journal.folder import RunFolder, slug

GIT_TIMEOUT = 600.0
_CONTENDED = re.compile(r"\.lock'|cannot lock|failed to read")
_LOCK_TRIES = 20

# Nobody is there to answer a hook or a passphrase, and housekeeping would outlive its step.
_PRELUDE = """set -e
git() {
  env git -c core.hooksPath=/dev/null -c commit.gpgSign=false -c gc.auto=0 -c maintenance.auto=false "$@"
}
refuse() { echo "fatal: $1" >&2; exit 1; }
"""
# It can be run again after any crash. Git keeps a worktree locked as "initializing" until its files are
# all there, so nobody has worked in one of those. `repair` follows a project that has been moved;
# in a copy of one, it would take the original's worktree away.
_ADD = """path=$1 branch=$2
prefix=$(git rev-parse --show-prefix)
if (cd "$path" && grep -qx initializing "$(sed 's/^gitdir: //' .git)/locked") 2>/dev/null
then rm -rf "$path"; fi
home() (cd "$1" && found=$(git rev-parse --git-common-dir 2>/dev/null) && cd "$found" && pwd -P)
if [ -f "$path/.git" ]; then
  if theirs=$(home "$path") && [ "$theirs" != "$(home .)" ]
  then refuse "its worktree belongs to another repository, $theirs"; fi
  git worktree repair "$path" >&2
elif git show-ref --quiet --verify "refs/heads/$branch"
then git worktree add --quiet --force --force "$path" "$branch" >&2
else git worktree add --quiet --force --force --no-track -b "$branch" "$path" HEAD >&2
fi
mkdir -p "$path/$prefix"
printf %s "$prefix"
"""
# Without its link, git would find the repository around the state folder: the user's checkout.
# An agent may have changed branches. Its work still goes on the unit's, if that loses no commit.
_COMMIT = """branch=$1 message=$2
[ -f .git ] || refuse "$PWD is no longer a worktree"
git rev-parse --verify HEAD >/dev/null
if [ "$(git symbolic-ref --quiet HEAD)" != "refs/heads/$branch" ]; then
  [ -z "$(git for-each-ref --no-merged HEAD "refs/heads/$branch")" ] ||
    refuse "the worktree has left $branch, and lacks some of its commits"
  git switch --quiet --force-create "$branch"
fi
git add --all
git diff --cached --quiet --ignore-submodules=dirty && exit
if git var GIT_AUTHOR_IDENT && git var GIT_COMMITTER_IDENT
then set --
else set -- -c user.name=fansup -c user.email=fansup@localhost
fi >/dev/null 2>&1
git "$@" commit --quiet --message "$message"
"""


def _environment() -> Mapping[str, str]:
    own = {name: value for name, value in os.environ.items() if name not in POINT_AT_A_CHECKOUT}
    return own | {"LC_ALL": "C"}


def _complaint(printed: str) -> str:
    """Git follows its error with advice."""
    error = re.search(r"^(?:fatal|error): (.*)", printed, re.MULTILINE)
    return error[1] if error else printed.strip().rpartition("\n")[2]


def git(cwd: Path, *args: str) -> str:
    """Run git and wait for it. This blocks, so the supervisor's loop must not call it."""
    try:
        done = subprocess.run(
            ["git", *args],
            cwd=cwd,
            env=_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=GIT_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"cannot run git: {error}") from None
    if done.returncode:
        raise UserError(_complaint(done.stderr))
    return done.stdout.strip()


def path_of(folder: RunFolder, unit: Unit) -> Path:
    return folder.worktrees / slug(unit.id)


def is_in_worktree(folder: RunFolder, unit: Unit) -> bool:
    cwd = Path(unit.cwd or "")
    return cwd.is_relative_to(path_of(folder, unit)) and cwd.is_dir()


def after_move(folder: RunFolder, unit: Unit) -> str | None:
    """The unit's directory under the state folder's present path, which differs if the folder has moved."""
    path = path_of(folder, unit)
    _, in_worktree, below = (unit.cwd or "").partition(f"/{path.name}")
    return f"{path}{below}" if in_worktree else unit.cwd


def remove(path: Path) -> None:
    """Remove a worktree. If that would lose any work, raise UserError and leave it."""
    if not (path / ".git").is_file():
        raise UserError("it is no longer a worktree")
    # The user's config may hide untracked files, from `worktree remove` too.
    everything = ("--untracked-files=all", "--ignore-submodules=none")
    head, *changes = git(path, "status", "--porcelain", "--branch", *everything).splitlines()
    if changes:
        raise UserError("it has work that is not committed")
    if head == "## HEAD (no branch)" and not git(path, "for-each-ref", "--contains", "HEAD", "refs/heads"):
        raise UserError("it has commits that are on no branch")
    git(path, "worktree", "remove", str(path))


async def add(steps: StepRunner, unit: Unit, origin: Path) -> tuple[str, str]:
    """Make the unit's worktree and branch, or find them again. Returns its directory and its branch."""
    path = path_of(steps.children.folder, unit)
    branch = unit.branch or f"fansup/{steps.children.run_id}/{path.name}"
    prefix = await _script(steps, "worktree", _ADD, origin, str(path), branch)
    return str(path / prefix), branch


async def commit(steps: StepRunner, unit: Unit) -> None:
    assert unit.branch
    path = path_of(steps.children.folder, unit)
    await _script(steps, "commit", _COMMIT, path, unit.branch, one_line(unit.id, 200))


async def _script(steps: StepRunner, name: str, script: str, cwd: Path, *args: str) -> str:
    """Run a git script. Agents and the user run git here too, so a taken lock is retried."""
    what, argv, tries = f"git {name}", ["/bin/sh", "-c", _PRELUDE + script, "git", *args], 0
    while True:
        try:
            return await steps.run(name, what, argv, cwd=str(cwd), env=_environment(), timeout=GIT_TIMEOUT)
        except StepFailed as failure:
            tries += 1
            if tries == _LOCK_TRIES or not _CONTENDED.search(failure.printed):
                raise StepFailed(what, failure.how, _complaint(failure.printed)) from None
            await anyio.sleep(0.1 * tries)
