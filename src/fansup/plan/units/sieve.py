"""Applying `for_each.where` to the items of one file, command or result, or `when` to a phase."""

from collections.abc import Callable, Iterable
from functools import partial

from fansup.common.encoding import Warn
from fansup.plan.jobs.job import JobError
from fansup.plan.templates.conditions import Condition, Truth
from fansup.plan.templates.phase_templates import PhaseTemplates
from fansup.plan.templates.template import Context


class Sieve:
    def __init__(
        self, templates: PhaseTemplates, key: str, peers: Callable[[], Iterable[Context]], warn: Warn
    ) -> None:
        """`peers` gives the context of each item that the condition under `key` will be asked about."""
        self._render = partial(templates.one, key)
        (condition,) = templates.by_key.get(key, [None])
        self._truth = Truth(condition, peers, warn) if isinstance(condition, Condition) else None

    def keeps(self, context: Context, who: str, former: Context | None = None) -> tuple[bool, bool]:
        """Whether the condition holds, and whether it did for the first releases, which saw `former`."""
        if not self._truth:
            return True, True
        holds = self._truth.decide(lambda context: self._render(context, who), context)
        if not (former or self._truth.has_converted):
            return holds, holds
        try:
            return holds, self._render(former or context, who) != ""
        except JobError:
            return holds, holds
