"""One unit, with what its stages need."""

from dataclasses import dataclass
from functools import cached_property

from fansup.common.errors import UserError
from fansup.common.masking import masked_start
from fansup.common.text import one_line
from fansup.core.model import Unit
from fansup.core.scheduler import Scheduler
from fansup.engine.attempt.invocation import environment
from fansup.engine.run.config import RunConfig
from fansup.engine.stages.step import StepRunner
from fansup.engine.units.jobs import JobFactory
from fansup.engine.units.lineage import builds_on, carried_by, founder, is_landed_by_others, unlanded_since
from fansup.engine.units.results import Result
from fansup.journal.rows import Attempt
from fansup.plan.jobs.job import Job
from fansup.plan.phase import PhasePlan
from fansup.plan.schema import PhaseSpec

STEP_TIMEOUT = 3600.0
"""How long `setup` and `check` may take, in a phase that sets no `timeout`."""
_LONGEST_MESSAGE = 20_000


@dataclass(eq=False)
class StageContext:
    """It lasts for as long as the unit holds its slot."""

    jobs: JobFactory
    steps: StepRunner
    unit: Unit
    attempt: Attempt | None = None
    result: Result | None = None
    is_result_new: bool = False
    """The journal does not have the result yet."""

    @property
    def config(self) -> RunConfig:
        return self.jobs.config

    @property
    def scheduler(self) -> Scheduler:
        return self.steps.scheduler

    @cached_property
    def job(self) -> Job:
        return self.jobs.job(self.unit, self.scheduler.units)

    @property
    def phase(self) -> PhasePlan:
        return self.config.phase_of(self.unit)

    @property
    def safeguards(self) -> PhaseSpec:
        """The phase as it is now. A reload's `approve`, `protect` and `accept` hold for running units too."""
        return self.config.plan.phases.get(self.unit.phase, self.phase).spec

    @cached_property
    def carried(self) -> Unit | None:
        """The source whose work lands with the unit's own."""
        return carried_by(self.jobs, self.unit, self.job, self.scheduler.units) if self.unit.source else None

    @property
    def land_base(self) -> str | None:
        """Where a missing landing branch is made. It has no source's work, as that has yet to land."""
        source = builds_on(self.jobs, self.unit, self.job, self.scheduler.units)
        return founder(self.jobs, source, self.scheduler.units).checkout.base if source else self.job.base

    @property
    def landed_part(self) -> tuple[str | None, str | None]:
        """The unit's `landed` and `landed_head`, or else its source's, which a sibling may have landed."""
        own, source = self.unit.checkout, self.carried
        if source and own.carries and not own.landed_head and self.is_delivered(own.carries):
            return source.checkout.landed, own.carried_as
        return own.landed, own.landed_head

    def is_delivered(self, commit: str | None) -> bool:
        """Whether another unit has landed the source's work up to this commit."""
        source = self.carried
        return bool(
            source and is_landed_by_others(self.jobs, source) and source.checkout.landed_head == commit
        )

    def to_carry(self, commit: str | None) -> list[str | None] | None:
        """The commits before and after the source's work that the landing branch lacks, if there is any."""
        if not (self.carried and commit) or self.is_delivered(commit):
            return None
        return [unlanded_since(self.jobs, self.carried, self.scheduler.units), commit]

    @property
    def timeout(self) -> float:
        return self.phase.spec.timeout or STEP_TIMEOUT

    @property
    def shares_its_directory(self) -> bool:
        unit, others = self.unit, self.scheduler.units.values()
        return not unit.checkout.branch and any(
            other.attempts and other.checkout.cwd == unit.checkout.cwd and other is not unit
            for other in others
        )

    def environment(self, attempt: int) -> dict[str, str]:
        return environment(self.config.adapter(self.job), self.phase, self.job, self.unit, attempt)


def commit_message(scheduler: Scheduler, unit: Unit, job: Job | None, result: Result | None) -> str:
    """Finished work is not failed for its message, so the unit's id stands in for one that has a mistake."""
    message = warning = None
    try:
        if job and result and job.commit_message:
            message = job.commit_message(result.value if result.is_json else result.text(_LONGEST_MESSAGE))
    except UserError as error:
        warning = f"its commit is named by its id, because of {error}"
    scheduler.records.warn(unit, "message", warning)
    return masked_start((message or "").strip(), _LONGEST_MESSAGE) or one_line(unit.id, 200)
