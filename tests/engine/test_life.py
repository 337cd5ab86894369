"""A unit's life: the order of its stages, their record, parking, and the error boundary."""

import json

import anyio
import pytest

from fansup.common.errors import UserError
from fansup.common.time import now
from fansup.core.commands import Cancel, Finish, Redo
from fansup.core.records import Checkout, FeedbackKind, Stage
from fansup.core.scheduler import Idle, Start
from fansup.engine.stages import stages
from fansup.engine.stages.step import Rejected
from fansup.engine.units.results import Result
from fansup.engine.worktrees.paths import path_of
from tests.editing.repository import Repository

pytestmark = pytest.mark.anyio
CHECKED = 'check = "true"\noutput = "out/{{ item }}"'


async def test_a_unit_passes_its_stages_in_order(rig, project):
    project.shell("work", more=f'setup = "true"\n{CHECKED}\n[hooks]\nbefore_launch = "true"')
    assert await rig.open().run() == "done"
    assert (rig.spawned, project.lines("out/a")) == (["setup", "guard", "1", "1.check"], ["answer"])
    assert rig.units["work:a"].work.stage is None


async def test_a_restart_goes_on_from_the_stored_stage(rig, project, monkeypatch):
    project.shell("work", more=CHECKED)
    with monkeypatch.context() as patch:
        patch.setattr(stages, "write_output", lambda _: rig.crash())
        assert await rig.open().run() == "running"
    (project.folder.step("work:a", "1.check") / "exit").unlink()
    assert await rig.open().run() == "done"
    assert (rig.spawned, project.lines("out/a")) == (["1", "1.check"], ["answer"])


@pytest.mark.parametrize(("parking", "next_decision"), [(set(), Idle), ({Stage.CHECK}, Start)])
async def test_a_unit_that_is_parked_at_a_stage_does_not_count_toward_the_cap(
    rig, project, monkeypatch, parking, next_decision
):
    decisions = []

    async def ask(_):
        decisions.append(type(rig.scheduler.decide(now())))
        await rig.crash()

    monkeypatch.setattr("fansup.core.model.PARKING", parking)
    monkeypatch.setattr(stages, "check", ask)
    project.shell("work", "ab", CHECKED, run="concurrency = 1")
    await rig.open().run()
    assert decisions == [next_decision]


async def test_a_unit_can_be_parked_at_any_stage_and_goes_on_there_with_no_attempt(rig, project, monkeypatch):
    monkeypatch.setattr("fansup.core.model.PARKING", {Stage.CHECK})
    project.shell("work", more='check = "true"')
    assert await rig.open().run() == "done"
    (project.folder.step("work:a", "1.check") / "exit").unlink()
    rig.scheduler.steering.park(rig.units["work:a"], Stage.CHECK)
    rig.engine.store.commit()
    assert (await rig.open().run(), rig.spawned) == ("done", ["1", "1.check", "1.check"])


async def test_an_error_in_feeding_on_from_a_parked_unit_fails_it_and_not_the_run(rig, project, monkeypatch):
    project.shell("work")
    await rig.open().run()
    rig.scheduler.steering.park(rig.units["work:a"], Stage.LAND)
    monkeypatch.setattr(rig.engine.reconciler, "fed_by", lambda *_: 1 / 0)
    assert await rig.run() == "failed"
    assert "ZeroDivisionError" in rig.units["work:a"].error


async def test_a_cancel_outranks_a_check_that_fails_at_the_same_moment(rig, project, monkeypatch):
    async def cancel_and_reject(_):
        await rig.engine.commands.execute(Cancel(("work:a",)))
        raise Rejected(FeedbackKind.CHECK, "no", "no")

    monkeypatch.setattr(stages, "check", cancel_and_reject)
    project.shell("work", more='check = "true"\ncheck_retries = 3')
    assert (await rig.open().run(), rig.spawned) == ("cancelled", ["1"])


async def test_a_unit_that_is_cancelled_between_the_gate_and_its_launch_starts_nothing(rig, project):
    project.shell("work")
    lives = rig.open().engine.lives
    async with anyio.create_task_group() as rig.engine.background.tasks:
        rig.engine.background.start(rig.engine.commands.execute(Cancel(("work:a",))))
        await lives.enter(rig.scheduler.decide(now()))
    assert (rig.units["work:a"].state, rig.units["work:a"].attempts, rig.spawned) == ("cancelled", 0, [])


async def test_no_unit_starts_into_a_limit_that_an_ended_attempt_has_reported(rig, project):
    rig.behave = lambda child, argv: (1, "You've hit your usage limit. Try again in 3 hours.")
    project.shell("work", "abc")
    assert (await rig.open().run(), rig.spawned) == ("skipped skipped skipped", ["1"])


@pytest.mark.parametrize("text", ["yes", "[1]", "42", ""])
async def test_a_json_result_that_is_a_string_stays_one(rig, project, text):
    rig.behave = lambda child, argv: (0, json.dumps(text))
    later = '[[phase]]\nname = "next"\nshell = "true"\nfor_each.phase = "work"'
    project.shell("work", more=f'result = "json"\n{later}')
    await rig.open().run()
    unit = rig.units["work:a"]
    assert Result.stored(rig.journal, unit.id).content() == f'"{text}"\n'.encode()
    assert rig.engine.jobs.view(unit, rig.units)["result"] == text

    await rig.engine.commands.execute(Redo((unit.id,)))
    await rig.engine.commands.execute(Finish(unit.id))
    assert rig.journal.result(unit.id) == text


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(5, "Input/output error", "/mnt/x"), "/mnt/x: Input/output error"),
        (UserError("no good"), "no good"),
        (KeyError("k"), "an error in fansup (KeyError: 'k'); FANSUP_DEBUG=1 logs the traceback"),
    ],
)
async def test_an_error_in_a_stage_fails_one_unit(rig, project, monkeypatch, error, words):
    async def fail_the_first(context):
        if context.unit.item == "a":
            raise error

    monkeypatch.setattr(stages, "check", fail_the_first)
    project.shell("work", "ab", CHECKED)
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


async def test_a_cancel_that_comes_as_the_branch_moves_is_too_late(rig, project, monkeypatch):
    async def add_worktree(context):
        path = path_of(project.folder, context.unit)
        path.mkdir(parents=True)
        rig.scheduler.records.put(context.unit, Checkout(str(path), branch="b"))

    async def land(_):
        await rig.engine.commands.execute(Cancel(("work:a",)))

    Repository(project, {})
    project.shell("work", more='worktree = true\nland = "all"\noutput = "out"')
    monkeypatch.setattr(stages, "add_worktree", add_worktree)
    monkeypatch.setattr(stages, "commit", lambda _: anyio.sleep(0))
    monkeypatch.setattr(rig.open().engine.queues, "land", land)
    assert (await rig.run(), project.lines("out")) == ("done", ["answer"])
