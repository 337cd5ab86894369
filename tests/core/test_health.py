"""A pool's health alone, with plain values."""

import pytest

from fansup.core.accounts.link import AccountLink
from fansup.core.events import OutageEnded
from fansup.core.outcomes import Outcome, Verdict
from fansup.core.phases import PhaseState
from fansup.core.scheduler.decisions import HealthCheck
from fansup.core.scheduler.pools.health import Condition, Health, Outage
from fansup.core.scheduler.slots import Slot
from fansup.core.states import State
from fansup.core.trips import Trip, TripKind
from tests.core.simulation import at
from tests.units import unit_with

CHECK = HealthCheck(unit_with("a", "work"), False)


def failed(id, error="no", took=1, state=State.FAILED):
    unit = unit_with(id, "work", error=error, state=state)
    return Slot(unit, PhaseState("work"), unit.target, 0, 0, 0, ended=took)


def streak():
    return Trip("L1", "pool", TripKind.STREAK, "no", 0)


@pytest.fixture
def events():
    return []


@pytest.fixture
def link():
    return AccountLink()


@pytest.fixture
def health(link, events):
    return Health("pool", link, events)


def test_it_passes_through_each_condition(health):
    slot, trip, seen = failed("a"), streak(), [health.condition]

    def close():
        trip.closed_at = 9
        health.reopened()

    for step in (
        lambda: health.answered(failed("b"), at(0)),
        lambda: health.doubt(slot, awaits_check=True),
        lambda: health.go_down(Outage(at(2), "no", explained=False)),
        lambda: health.tripped(trip, at(3)),
        close,
    ):
        step()
        seen.append(health.condition)
    assert [one.name for one in seen] == [
        "UNTESTED",
        "WORKING",
        "SUSPECT",
        "DOWN",
        "MISCONFIGURED",
        "WORKING",
    ]


@pytest.mark.parametrize(
    "end",
    [
        lambda health: health.answered(failed("a"), at(7)),
        lambda health: health.tripped(streak(), at(7)),
        lambda health: health.check_ended(CHECK, Verdict(Outcome.DONE), at(7)),
        lambda health: health.recover(at(7)),
    ],
    ids=["an answer", "a trip", "a health check", "another run"],
)
def test_whatever_ends_an_outage_announces_that_once_and_tells_the_account(health, link, events, end):
    health.go_down(Outage(at(2), "529", explained=True, is_shared=True))
    assert link.account.outage.evidence == "529"

    end(health), end(health)

    assert [event for event in events if isinstance(event, OutageEnded)] == [OutageEnded("pool", 5)]
    assert (link.account.outage, health.outage) == (None, None)
    assert health.condition is not Condition.DOWN


@pytest.mark.parametrize(
    ("has_worked", "outcome", "finding"),
    [
        (False, "done", "working"),
        (False, "failed", "never_worked"),
        (False, "overloaded", "outage"),
        (True, "failed", "outage"),
        (True, "auth", "unknown"),
        (True, None, "unknown"),
    ],
)
def test_what_a_health_check_shows(health, has_worked, outcome, finding):
    if has_worked:
        health.worked(CHECK.sample.target)
    health.doubt(slot := failed("a"), awaits_check=True)
    health.check_started(HealthCheck(slot.unit, False))
    health.doubt(failed("too late"), awaits_check=True)

    found, doubts = health.check_ended(CHECK, outcome and Verdict(Outcome(outcome)), at(2))

    assert (found, [doubt.unit.id for doubt in doubts]) == (finding, ["a"])


@pytest.mark.parametrize(
    ("between", "length"),
    [
        (lambda health: health.answered(failed("b"), at(1)), 2),
        (lambda health: health.failed(failed("b", state=State.RUNNING), True, 10), 3),
        (lambda health: health.failed(failed("b", state=State.QUEUED), False, 10), 2),
        (lambda health: health.failed(failed("b", "other words"), False, 10), 1),
        (lambda health: health.failed(failed("b", took=31), False, 10), 1),
        (Health.succeeded, 1),
    ],
    ids=["an answer", "one that moved on", "one that was retried", "other words", "a slow one", "a success"],
)
def test_what_a_streak_survives(health, between, length):
    health.failed(failed("a"), False, 10)
    between(health)
    assert len(health.failed(failed("c"), False, 10)) == length
