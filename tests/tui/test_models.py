"""The roster, the timeline and the fitting of text, without a screen."""

from hypothesis import given, settings
from hypothesis import strategies as st

from fansup.core.error_text import cause_of
from fansup.core.model import Unit
from fansup.core.states import State
from fansup.journal.order import in_plan_order
from fansup.journal.rows import TimelinePoint
from fansup.tui.commands import longer, shorter
from fansup.tui.render.spans import Span, fill, length, meter, wrap
from fansup.tui.timeline_series import TimelineSeries
from fansup.tui.unit_list import UnitFilter, UnitList
from tests.units import unit_with

PHASES = ["a", "b"]
changes = st.builds(
    lambda phase, number, state, gone: Unit(
        f"{phase}:{number}", phase, position=number, state=state, gone=gone
    ),
    st.sampled_from(PHASES),
    st.integers(0, 5),
    st.sampled_from([State.QUEUED, State.RUNNING, State.FAILED]),
    st.booleans(),
)


@settings(max_examples=60)
@given(
    st.lists(st.lists(changes, max_size=5, unique_by=lambda unit: unit.id)), st.sampled_from(["", "failed"])
)
def test_updates_leave_the_list_as_a_fresh_one_would_be(updates, state):
    unit_list, latest = UnitList(), {}
    unit_list.set_filter(UnitFilter(state))
    for update in updates:
        unit_list.apply(update, PHASES)
        latest.update((unit.id, unit) for unit in update)
        present = in_plan_order(latest.values(), PHASES)
        assert [unit_list.at(n) for n in range(len(unit_list.shown))] == [
            u for u in present if state in ("", u.state)
        ]
        assert sum(map(len, unit_list.failures.values())) == sum(u.state is State.FAILED for u in present)


def test_a_cause_ignores_names_and_numbers_but_not_codes():
    def cause(item, error):
        return cause_of(unit_with(f"work:{item}", "work", item, error=error))

    assert cause("a.py", "a.py:12: bad (req_011A)") == cause("b.py", "b.py:7: bad (req_9xZ)")
    assert cause("a", "a bad value") != cause("a", "a bad type")
    assert cause("a", "API Error: 400") != cause("b", "API Error: 404")
    assert cause("a", "exit code 1") != cause("b", "exit code 137")


def test_a_burst_stands_out_and_a_late_moment_counts_once():
    history = TimelineSeries()
    burst = [TimelinePoint(130 + n / 10, "overloaded", "u") for n in range(9)]
    history.replace_after(0, [TimelinePoint(100, "start", "u"), *burst])
    history.replace_after(125, [*burst, TimelinePoint(126, "done", "u")])
    chart = history.chart(100, 150, columns=6)
    assert chart.step == 10
    assert chart.counts["529s"] == [0, 0, 0, 9, 0, 0]
    assert sum(chart.counts["done"]) == sum(chart.counts["starts"]) == 1


def test_an_attempt_that_was_cut_off_is_no_error():
    history = TimelineSeries()
    history.replace_after(
        0, [TimelinePoint(1, kind, "u") for kind in ("failed", "quota", "interrupted", "cancelled")]
    )
    assert sum(history.chart(0, 2, columns=6).counts["errors"]) == 2


@given(st.text("ab 日本\t\x1b", max_size=60), st.integers(4, 30))
def test_text_is_fitted_to_its_cells(text, width):
    lines = wrap(text, width)
    assert all(length(line) <= width for line in lines)
    assert "".join(line[0].text for line in lines).count("日") == text.count("日")
    assert length(fill([span for line in lines for span in line], width)) == width


def test_one_failure_in_a_thousand_shows_in_the_bar():
    assert meter([(999, "done"), (1, "failed")], 1000, 10) == [Span("━" * 9, "done"), Span("━", "failed")]


def test_the_stagger_steps_from_any_value():
    assert (shorter(0.17), longer(0.17)) == (0.15, 0.2)
    assert (shorter(0), longer(60), shorter(600)) == (0, 120, 300)
