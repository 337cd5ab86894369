"""The plan's units against the journal's, with plain values."""

from copy import deepcopy

import pytest

from fansup.core.choices import Target
from fansup.core.model import Unit
from fansup.core.records import Doubt
from fansup.core.states import Reason, State
from fansup.engine.units.plan_diff import Differ
from fansup.journal.rows import Attempt
from tests.units import unit_with


def by_id(units):
    return {unit.id: unit for unit in units}


def differ(stored=(), active=(), attempts=(), changed="", **flags):
    """Each done unit of the phase `work` feeds one of the phase `next`."""
    return Differ(
        active=by_id(active),
        stored=by_id(stored),
        open_attempts={attempt.unit: attempt for attempt in attempts},
        derive=lambda unit, _: [Unit(f"{unit.id}+", "next", source=unit.id)] if unit.phase == "work" else [],
        has_changed=lambda unit, _: unit.id in changed.split(),
        **flags,
    )


def ran(id, state=State.DONE, phase="work", **fields):
    return unit_with(id, phase, state=state, definition="d", **fields)


def test_units_are_new_kept_edited_or_gone_and_no_input_changes():
    stored = [ran("kept"), ran("moved", State.FAILED), ran("dropped"), ran("long gone", gone=True)]
    planned = [Unit("kept", "work"), Unit("new", "work", position=1), Unit("moved", "work", position=2)]
    before = deepcopy([stored, planned])
    changes = differ(stored).whole_plan(planned, 7)
    assert list(changes.units) == ["kept", "new", "moved", "kept+"]
    assert (changes.new, changes.unsaved) == (2, {"new", "moved", "kept+"})
    assert (changes.units["moved"].position, changes.units["moved"].state) == (2, State.FAILED)
    assert changes.units["new"].times.queued_at == 7
    assert [unit.id for unit in changes.gone] == ["dropped"]
    assert [stored, planned] == before


@pytest.mark.parametrize(
    ("stored", "options", "restarts"),
    [
        (ran("a", State.FAILED), {}, False),
        (ran("a", State.FAILED), {"retry_failed": True}, True),
        (ran("a"), {"retry_failed": True}, False),
        (ran("a"), {"changed": "a"}, False),
        (ran("a"), {"changed": "a", "rerun_changed": True}, True),
        (ran("a", State.CANCELLED), {"changed": "a", "rerun_changed": True}, False),
        (ran("a", State.SKIPPED, reason=Reason.GUARD), {}, True),
        (ran("a", State.QUEUED, doubt=Doubt.NO_RESULT), {}, False),
        (ran("a", State.QUEUED, doubt=Doubt.NO_RESULT), {"changed": "a"}, True),
        (ran("a", State.QUEUED, doubt=Doubt.NO_RESULT, pool="old"), {}, True),
    ],
)
def test_which_units_start_again(stored, options, restarts):
    assert differ([stored], **options).whole_plan([Unit("a", "work")], 0).restart == (
        {"a"} if restarts else set()
    )


def test_a_unit_that_runs_again_feeds_nothing_until_it_has():
    stored = [ran("a"), ran("a+", phase="next", source="a")]
    changes = differ(stored, changed="a", rerun_changed=True).whole_plan([Unit("a", "work")], 0)
    assert (list(changes.units), changes.gone) == (["a"], stored[1:])


def test_an_adopted_attempt_keeps_its_target_when_the_plan_moves_its_unit():
    attempt = Attempt("a", 1, "claude", [], "", "", 0, pool="launched")
    stored = ran("a", State.INTERRUPTED, pool="stored")
    changes = differ([stored], attempts=[attempt]).whole_plan([unit_with("a", "work", pool="new")], 0)
    assert changes.adopted["a"].target == Target("claude", None, "launched", "")
    assert (changes.units["a"].target.pool, changes.units["a"].state) == ("new", State.RUNNING)


def test_a_unit_that_the_run_has_is_revised_and_not_added_again():
    active = [ran("a"), ran("a+", phase="next", source="a")]
    changes = differ(active=active, changed="a+").additions([Unit("a", "work", position=3)], 0)
    assert (changes.units, list(changes.kept)) == ({}, ["a", "a+"])
    assert (changes.kept["a"].position, changes.kept["a"].state, active[0].position) == (3, State.DONE, 0)
    assert [unit.id for unit in changes.changed] == ["a+"]
