"""What a phase's `inputs` do: an edit by anyone but the unit itself makes it changed.

A unit in a worktree sees only what is committed, so that counts: as it was when the unit began, or as the
unit has left it on its branch. A unit that works in place is taken to have made every edit during its
attempts, unless it may only read.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fansup.common.errors import UserError
from fansup.common.records import replace
from fansup.core.model import Unit
from fansup.core.states import SETTLED, State
from fansup.engine.run.part import EnginePart
from fansup.engine.units.jobs import JobFactory
from fansup.engine.units.results import Result
from fansup.plan.jobs.inputs import InputReader
from fansup.plan.jobs.job import Job


@dataclass(eq=False)
class InputTracker(EnginePart):
    jobs: JobFactory

    def __post_init__(self) -> None:
        self._reader = InputReader(self.config.folder.path)
        self.look_again = self._reader.look_again

    def _digest(self, unit: Unit, job: Job, on_its_branch: bool = False) -> str:
        phase, checkout = (
            self.config.phase_of(unit),
            Path(unit.checkout.cwd or "") if on_its_branch else job.cwd,
        )
        root = (
            Path(os.path.normpath(checkout / os.path.relpath(phase.root, job.cwd)))
            if on_its_branch
            else phase.root
        )
        return self._reader.digest(
            job.inputs or (), root, job.output, checkout if phase.spec.worktree else None
        )

    def have_changed(self, unit: Unit, job: Job) -> bool:
        """Only a unit that has ended is compared, since any other may be in the middle of its own edits."""
        has_ended = unit.state in SETTLED or (
            unit.follow_ups.between_turns and unit.state is not State.RUNNING
        )
        return bool(job.inputs) and has_ended and self._digest(unit, job) not in unit.ran_with.inputs

    def note_start(self, unit: Unit, job: Job) -> bool:
        """Returns whether the files have been edited since the unit's last attempt."""
        if not job.inputs or (unit.ran_with.inputs and self.config.phase_of(unit).spec.worktree):
            return False
        self.look_again()
        before, digest = unit.ran_with.inputs, self._digest(unit, job)
        self._note(unit, digest)
        return bool(before) and digest not in before

    def note_end(self, unit: Unit, unwatched_since: float | None = None) -> None:
        """`unwatched_since` is when the attempt exited, if no supervisor saw that."""
        phase = self.config.phase_of(unit)
        if not (phase.spec.inputs and unit.ran_with.inputs):
            return
        self.look_again()
        with suppress(UserError):
            job = self.jobs.job(unit, self.scheduler.units)
            if phase.spec.worktree:
                self._note(unit, unit.ran_with.inputs[0], self._digest(unit, job, on_its_branch=True))
            elif job.check or not (
                job.permissions == "read" or self._was_edited(job, phase.root, unwatched_since)
            ):
                self._note(unit, self._digest(unit, job))

    def _note(self, unit: Unit, *digests: str) -> None:
        self.scheduler.records.put(unit, replace(unit.ran_with, inputs=digests))

    def _was_edited(self, job: Job, root: Path, since: float | None) -> bool:
        return since is not None and self._reader.last_edit(job.inputs or (), root) > since

    def restore_output(self, unit: Unit) -> None:
        """Write a done unit's `output` again if it is missing, as it is in each new checkout of a CI job."""
        spec = self.config.phase_of(unit).spec
        if spec.inputs is None or not spec.output:
            return
        try:
            path = self.jobs.job(unit, self.scheduler.units).output
            if path and not os.path.lexists(path):
                self._result(unit, is_json=spec.result == "json", is_command=not spec.agent).write(path)
        except (UserError, OSError) as error:
            self.events.warn(f"An output of {unit.phase} could not be written again: {error}")

    def _result(self, unit: Unit, is_json: bool, is_command: bool) -> Result:
        printed = self.config.folder.step(unit.id, unit.attempts) / "stdout"
        if is_json:
            return Result("", True, self.jobs.view(unit, self.scheduler.units)["result"])
        # A command's own bytes need not be text.
        is_exact = is_command and not unit.work.by_hand and printed.exists()
        return Result(printed) if is_exact else Result.stored(self.store.journal, unit.id)
