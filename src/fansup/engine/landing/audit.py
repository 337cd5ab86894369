"""Noticing that a landing branch has lost commits that landed on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fansup.common.errors import UserError
from fansup.common.text import some_of
from fansup.core.model import Unit
from fansup.engine.worktrees.git import Git
from fansup.plan.load import Plan

_AT_ONCE = 1000


def missing_work(plan: Plan, units: Iterable[Unit]) -> Iterator[str]:
    """These are only warnings, because the user may have squashed or rebased the work, or dropped it."""
    landed: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for unit in units:
        if (
            unit.checkout.landed
            and unit.checkout.repository
            and (phase := plan.phases.get(unit.phase))
            and (branch := phase.spec.land)
        ):
            landed[unit.checkout.repository, branch][unit.checkout.landed] = unit.id
    for (repository, branch), ids in landed.items():
        with suppress(UserError):
            if lost := _not_on(Git(Path(repository)), branch, list(ids)):
                yield (
                    f"{branch} lacks the commits that {some_of([ids[commit] for commit in lost])} landed as. "
                    "Unless you have merged that work in another form, cherry-pick them: "
                    "`fansup results --json` has each as `landed`."
                )


def _not_on(git: Git, branch: str, commits: list[str]) -> list[str]:
    """A branch that has been merged and deleted has lost nothing."""
    tip = git.commit_of(f"refs/heads/{branch}") or "HEAD"
    beyond: set[str] = set()
    for start in range(0, len(commits), _AT_ONCE):
        beyond.update(
            git.run("rev-list", "--ignore-missing", *commits[start : start + _AT_ONCE], f"^{tip}").split()
        )
    return [commit for commit in commits if commit in beyond]
