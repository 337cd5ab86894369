"""Noticing that a landing branch has lost commits that landed on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fansup.common.errors import UserError
from fansup.common.text import some_of
from fansup.core.model import Unit
from fansup.core.states import State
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
    for branch, ids in _lacking(landed):
        yield (
            f"{branch} lacks the commits that {some_of(ids)} landed as. "
            "Unless you have merged that work in another form, cherry-pick them: "
            "`fansup results --json` has each as `landed`."
        )


def no_longer_carried(plan: Plan, units: Iterable[Unit]) -> Iterator[Unit]:
    """The sources that were landed by other units, as a commit which no landing branch has now."""
    branches = {phase.spec.land for phase in plan.phases.values() if phase.spec.land}
    sources: dict[str, list[Unit]] = defaultdict(list)
    for unit in units:
        if unit.checkout.landed_head and unit.checkout.landed and not plan.phases[unit.phase].spec.land:
            sources[unit.checkout.repository or ""].append(unit)
    for repository, some in sources.items():
        with suppress(UserError):
            lost = {unit.checkout.landed or "" for unit in some}
            for branch in branches:
                lost = set(_not_on(Git(Path(repository)), branch, list(lost)))
            yield from (unit for unit in some if unit.checkout.landed in lost)


def left_behind(plan: Plan, units: Iterable[Unit]) -> Iterator[str]:
    """Done work that no queue takes: the plan has dropped its unit, or no unit has carried it along."""
    branches = {name: phase.spec.land for name, phase in plan.phases.items() if phase.spec.land}
    for phase in plan.phases.values():
        if (
            phase.source
            and phase.spec.land
            and "source" in phase.templates.uses("cwd") | phase.templates.uses("base")
        ):
            branches.setdefault(phase.source, phase.spec.land)
    heads: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for unit in units if branches else ():
        checkout, is_on_its_way = unit.checkout, unit.gone and unit.source
        is_unlanded = unit.state is State.DONE and checkout.changed_files and not checkout.has_landed
        if (
            is_unlanded
            and not is_on_its_way
            and checkout.repository
            and checkout.head
            and unit.phase in branches
        ):
            heads[checkout.repository, branches[unit.phase]][checkout.head] = unit.id
    for branch, ids in _lacking(heads):
        yield (
            f"{branch} lacks the work of {some_of(ids)}, which no unit of the plan lands. "
            "`fansup diff` shows it."
        )


def _lacking(expected: dict[tuple[str, str], dict[str, str]]) -> Iterator[tuple[str, list[str]]]:
    """Each branch with the units whose commits it lacks. `expected` has ids by commit, for each branch."""
    for (repository, branch), ids in expected.items():
        with suppress(UserError):
            if commits := _not_on(Git(Path(repository)), branch, list(ids)):
                yield branch, [ids[commit] for commit in commits]


def _not_on(git: Git, branch: str, commits: list[str]) -> list[str]:
    """A branch that has been merged and deleted has lost nothing."""
    tip = git.commit_of(f"refs/heads/{branch}") or "HEAD"
    beyond: set[str] = set()
    for start in range(0, len(commits), _AT_ONCE):
        beyond.update(
            git.run("rev-list", "--ignore-missing", *commits[start : start + _AT_ONCE], f"^{tip}").split()
        )
    return [commit for commit in commits if commit in beyond]
