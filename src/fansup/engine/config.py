"""What a run is to do: its options, its plan, its agents and its rules."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from fansup.agents.registry import Registry
from fansup.classify.rules import Rule
from fansup.common.errors import UserError
from fansup.core.model import Unit
from fansup.engine.options import RunOptions
from fansup.engine.stages.worktrees import git
from fansup.journal.folder import RunFolder
from fansup.plan.load import Plan, load
from fansup.plan.schema import RuleSpec


@dataclass(frozen=True)
class RunConfig:
    options: RunOptions
    folder: RunFolder
    plan: Plan
    agents: Registry
    rules: list[Rule]


def read_config(
    options: RunOptions, agents: Registry, thorough: bool = False, stored: list[Unit] | None = None
) -> RunConfig:
    """Load and check the plan. `plan.load.load` explains `thorough` and `stored`."""
    folder = options.folder
    plan = load(
        Path(options.plan),
        agents,
        state=folder.path,
        saved=folder.saved,
        flags=options.flags,
        vars=options.vars,
        environ={"XDG_CONFIG_HOME": os.devnull} if options.throwaway else os.environ,
        thorough=thorough,
        stored=stored,
    )
    for phase in plan.phases.values():
        cwd = phase.spec.cwd or "."
        origin = plan.root / os.path.expanduser(cwd)
        if phase.spec.worktree and "{" not in cwd and origin.is_dir():
            try:
                git(origin, "rev-parse", "--verify", "HEAD")
            except UserError as error:
                message = f"{origin} needs a git repository with a commit: {error}."
                raise phase.fault("worktree", message) from None
    return RunConfig(options, folder, plan, agents, compile_rules(plan.rules))


def compile_rules(rules: list[RuleSpec]) -> list[Rule]:
    return [Rule(re.compile(rule.match, re.MULTILINE), rule.outcome, rule.exit_code) for rule in rules]
