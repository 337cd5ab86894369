"""What a user should know before walking away. Each is said once, at the start and by `check`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from fansup.agents.base import Adapter, CostKnown
from fansup.agents.registry import adapter_of
from fansup.core.events import Noticed
from fansup.core.phases import PhaseState
from fansup.engine.attempt.prices import has_price, no_price
from fansup.engine.run.config import RunConfig
from fansup.plan.schema import PhaseSpec

_NOT_YET_KNOWN = re.compile(r".*\{.*|auto.*|pro|flash(-lite)?")
"""A template, or an alias that the agent resolves. Such a model's lack of a price is told once it is used."""


def advice(config: RunConfig) -> list[Noticed]:
    return list(dict.fromkeys(_advice(config)))


def _advice(config: RunConfig) -> Iterator[Noticed]:
    plan, is_proxied = config.plan, config.plan.settings.run.gateway
    yield from (Noticed(text, warning=True) for text in plan.warnings)
    for phase, choice in ((one, choice) for one in plan.phases.values() for choice in one.agent_plans):
        adapter, spec = adapter_of(config.agents, choice.agent.name, choice.custom), choice.spec
        is_first = choice in phase.choices[0].plans.values()
        for name in adapter.key_variables:
            # A key that the plan itself sets, or blanks, is no accident.
            if os.environ.get(name) and name not in (spec.env or {}) and not _prefers_a_login(adapter):
                yield Noticed(
                    f"{name} is set, so {adapter.name} will bill that key, and not a subscription login. "
                    "Unset it if that is not what you want.",
                    warning=True,
                )
        for name, instead in () if is_proxied else adapter.ignored_variables.items():
            if (spec.env or {}).get(name, os.environ.get(name)) and not adapter.base_url(spec.args or ()):
                yield Noticed(
                    f"{adapter.name} does not read {name}. To use it, write {instead}.", warning=True
                )
        if is_first and spec.permissions is None and adapter.unset_permissions:
            clause = adapter.unset_permissions.rstrip(".")
            yield Noticed(f"`permissions` is not set, so {adapter.name} {clause}.")
        if spec.model and choice.is_text_agent and "model" not in choice.templates.uses("agent.command"):
            yield Noticed(
                f"{phase.name} sets a model, which {adapter.name} never gets. "
                f"Put {{{{ model }}}} in the command of [agents.{adapter.name}].",
                warning=True,
            )
        key = "run.budget_usd" if plan.settings.run.budget_usd is not None else spec.max_usd and "max_usd"
        if key and (gap := _unseen_cost(config, key, phase.name, adapter, spec)):
            yield Noticed(gap, warning=True)
        metered = adapter.reports_usage or (is_proxied and (adapter.uses_gateway or spec.api))
        if plan.settings.limits.reserve and not metered:
            yield Noticed(f"{phase.name} reports no usage, so limits.reserve does not stop it.", warning=True)
        if spec.api and not is_proxied:
            yield Noticed("`api` does nothing without run.gateway = true.", warning=True)
        elif is_proxied and spec.launcher and (adapter.uses_gateway or spec.api):
            yield Noticed(
                f"The gateway is on loopback, so {spec.launcher[0]} has to run {phase.name} on this "
                "machine's network.",
                warning=True,
            )


def _is_unpriced(config: RunConfig, adapter: Adapter, spec: PhaseSpec) -> bool:
    if not spec.model or adapter.reports_dollars or _NOT_YET_KNOWN.fullmatch(spec.model):
        return False
    return not has_price(config.plan.prices, spec.model)


def priced_graph(config: RunConfig) -> list[PhaseState]:
    """The plan's phases for the scheduler. A budget does not hold one whose models all lack a price."""
    graph = config.plan.graph()
    for phase in graph if config.plan.settings.run.budget_usd is not None else ():
        phase.has_cost = phase.has_cost and not all(
            _is_unpriced(config, adapter_of(config.agents, one.agent.name, one.custom), one.spec)
            for one in config.plan.phases[phase.name].agent_plans
        )
    return graph


def _unseen_cost(config: RunConfig, key: str, phase: str, adapter: Adapter, spec: PhaseSpec) -> str | None:
    """Say what a budget will not see of a phase's spending."""
    if adapter.cost_known is CostKnown.NEVER:
        return f"{phase} reports no cost, so {key} does not count it."
    if adapter.cost_known is CostKnown.AT_THE_END:
        return f"{adapter.name} tells its cost only at its end, so {key} cannot stop it sooner."
    if _is_unpriced(config, adapter, spec):
        return no_price(adapter, spec.model or "")
    if spec.launcher:
        return (
            f"If {spec.launcher[0]} keeps {adapter.name}'s own log from fansup, {key} sees some of "
            f"the cost of {phase} late or never."
        )
    return None


def _prefers_a_login(adapter: Adapter) -> bool:
    if adapter.other_login is None:
        return False
    file, pattern = adapter.other_login
    try:
        return bool(re.search(pattern, Path(os.path.expanduser("~"), file).read_text(errors="replace")))
    except OSError:
        return False
