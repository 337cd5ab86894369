"""Stages: their order, their record, what they hold, and the error boundary around each unit."""

import anyio
import pytest

from fansup.common.errors import UserError
from fansup.common.time import now
from fansup.core.commands import Cancel, Finish
from fansup.core.scheduler import Idle, Start
from fansup.engine.stages.results import Result
from fansup.engine.stages.stages import AFTER_THE_AGENT, CHECK, Resource, Stage

pytestmark = pytest.mark.anyio
CHECKED = 'check = "true"\noutput = "out/{{ item }}"'


class Crash(BaseException):
    """Stands for the death of the supervisor."""


@pytest.fixture
def add_stage():
    before = AFTER_THE_AGENT[:]
    yield lambda run, name="commit": AFTER_THE_AGENT.insert(
        AFTER_THE_AGENT.index(CHECK) + 1, Stage(name, run, lambda *_: True, Resource.SLOT)
    )
    AFTER_THE_AGENT[:] = before


async def test_a_unit_passes_its_stages_in_order(rig, project):
    project.shell("work", more=f'setup = "true"\n{CHECKED}\n[hooks]\nbefore_launch = "true"')
    assert await rig.open().run() == "done"
    assert (rig.spawned, project.lines("out/a")) == (["setup", "guard", "1", "1.check"], ["answer"])
    assert rig.units["work:a"].work.stage is None


async def test_a_restart_goes_on_from_the_stored_stage(rig, project, add_stage):
    calls = []

    async def crash_once(task):
        calls.append(task.unit.work.stage)
        if len(calls) == 1:
            raise Crash

    add_stage(crash_once)
    project.shell("work", more=CHECKED)
    with pytest.raises(Crash):
        await rig.open().run()
    (project.folder.step("work:a", "1.check") / "exit").unlink()
    assert await rig.open().run() == "done"
    assert (rig.spawned, calls, project.lines("out/a")) == (
        ["1", "1.check"],
        ["commit", "commit"],
        ["answer"],
    )


@pytest.mark.parametrize(("holds", "next_decision"), [("commit", Idle), ("land", Start)])
async def test_only_a_stage_that_holds_a_slot_counts_toward_the_cap(
    rig, project, add_stage, holds, next_decision
):
    decisions = []

    async def ask(task):
        decisions.append(type(rig.scheduler.decide(now())))
        raise Crash

    add_stage(ask, holds)
    project.shell("work", "ab", run="concurrency = 1")
    with pytest.raises(Crash):
        await rig.open().run()
    assert decisions == [next_decision]


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(5, "Input/output error", "/mnt/x"), "/mnt/x: Input/output error"),
        (UserError("no good"), "no good"),
        (KeyError("k"), "an error in fansup (KeyError: 'k'); FANSUP_DEBUG=1 logs the traceback"),
    ],
)
async def test_an_error_in_a_stage_fails_one_unit(rig, project, add_stage, error, words):
    async def fail_the_first(task):
        if task.unit.item == "a":
            raise error

    add_stage(fail_the_first)
    project.shell("work", "ab")
    assert await rig.open().run() == "failed done"
    assert rig.units["work:a"].error == words
    assert [attempt.outcome for attempt in rig.journal.attempts()] == ["failed", "done"]


async def test_a_result_that_vanishes_before_it_is_kept_fails_one_unit(rig, project):
    def delete_the_answer(child, argv):
        if child.folder == project.folder.step("work:a", "1.check"):
            (child.folder.with_name("1") / "stdout").unlink()
        return 0, "answer"

    rig.behave = delete_the_answer
    project.shell("work", "ab", 'check = "true"')
    assert await rig.open().run() == "failed done"
    assert "its result could not be kept" in rig.units["work:a"].error


async def test_a_result_that_cannot_feed_the_next_phase_ends_its_unit_once(rig, project, monkeypatch):
    project.shell("work", more='[[phase]]\nname = "next"\nshell = "true"\nfor_each.phase = "work"')
    rig.open()

    def unreadable(*_):
        raise UserError("unreadable")

    monkeypatch.setattr(rig.journal, "result", unreadable)
    assert await rig.run() == "failed"
    assert [attempt.outcome for attempt in rig.journal.attempts()] == ["failed"]


async def test_a_unit_cannot_start_while_it_is_being_finished_by_hand(rig, project, monkeypatch):
    project.shell("work", more='output = "out/{{ item }}"')
    commands, write, seen = rig.open().engine.commands, Result.write, []

    async def meanwhile():
        seen.append((type(rig.scheduler.decide(now())), rig.scheduler.is_over(now())))
        with pytest.raises(UserError, match="is being marked as done"):
            await commands.execute(Cancel(("work:a",)))

    monkeypatch.setattr(Result, "write", lambda *args: (anyio.from_thread.run(meanwhile), write(*args)))
    assert await commands.execute(Finish("work:a", "by hand")) == "work:a is done."
    assert (seen, await rig.run(), rig.spawned) == ([(Idle, False)], "done", [])


async def test_a_unit_that_could_not_be_finished_by_hand_still_runs(rig, project):
    project.shell("work", more='output = "out/{{ item }}"')
    commands = rig.open().engine.commands
    project.touch("out")
    with pytest.raises(UserError, match="is unchanged"):
        await commands.execute(Finish("work:a", "by hand"))
    (project.path / "out").unlink()
    assert (await rig.run(), rig.spawned) == ("done", ["1"])
