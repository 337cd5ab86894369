"""Units that come after others, on a virtual clock."""

from hypothesis import given
from hypothesis import strategies as st

from fansup.core.outcomes import Basis
from fansup.core.phases import PhaseState
from tests.core.bench import Bench


def bench(graph, chains=None, **settings):
    run = Bench("", [PhaseState("work", has_dependencies=True)], **settings)
    for id, after in graph.items():
        run.add(id, after=tuple(after), chain=(chains or {}).get(id, 0))
    return run


def test_a_unit_starts_as_soon_as_its_own_dependencies_are_done():
    run = bench({"c": "a", "a": "", "b": "", "d": "ab"}, concurrency=9)
    assert run.starts() == "ab"
    assert run.why == "the other units of work wait for their dependencies"

    run.end("a")
    assert run.starts() == "c"
    run.end("b")
    assert run.starts() == "d"


def test_long_chains_go_first():
    run = bench(
        {"x": "", "y": "", "z": "y", "a": "", "b": "a", "c": "b"}, {"y": 1, "a": 2, "b": 1}, concurrency=1
    )
    order = ""
    while started := run.starts():
        order += started
        run.end(started)

    assert order[:3] == "ayb"


def test_a_limit_does_not_let_a_dependent_go_as_a_probe():
    run = bench({"b": "a", "a": ""})
    run.end(run.starts(), "quota", resets_in=60)

    assert run.wait(61).starts() == "a"
    run.end("a")
    assert run.starts() == "b"


def test_a_long_chain_is_skipped_and_brought_back_without_recursion():
    run = bench({str(n): [str(n - 1)] * bool(n) for n in range(5000)})
    run.end(run.starts(), "failed")
    assert run.over
    assert {unit.reason for unit in run.units.values()} == {None, "dependency"}

    run.scheduler.steering.requeue(run.units["0"])
    assert run.starts() == "0"
    assert set(run.states().split()) == {"running", "queued"}


@given(st.data())
def test_whatever_happens_only_units_with_done_dependencies_start_and_all_can_finish(data):
    names = "abcdefg"
    graph = {id: data.draw(st.sets(st.sampled_from(names[:n]))) if n else () for n, id in enumerate(names)}
    run = bench({id: sorted(graph[id]) for id in data.draw(st.permutations(names))}, failure_streak=0)

    def start():
        for id in run.starts():
            assert all(run.units[other].state == "done" for other in graph[id])

    events = st.sampled_from(["done", "failed", "quota", "overloaded", "cancel", "requeue", "finish"])
    for id, event in data.draw(st.lists(st.tuples(st.sampled_from(names), events), max_size=25)):
        start()
        unit = run.units[id]
        if run.scheduler.has_slot(id):
            run.end(
                id, event if event in ("failed", "quota", "overloaded") else "done", id, 5, basis=Basis.REPORT
            )
        elif unit.state != "done" and event in ("cancel", "requeue", "finish"):
            if event == "finish":
                run.scheduler.steering.finish(unit, run.now)
            elif event == "requeue" or unit.state != "cancelled":
                getattr(run.scheduler.steering, event)(unit)
        run.wait(3)
    for unit in run.units.values():
        if unit.state in ("failed", "cancelled"):
            run.scheduler.steering.requeue(unit)
    for _ in range(20):
        run.wait(1000)
        start()
        for unit in run.scheduler.slot_holders():
            run.end(unit.id)

    assert set(run.states().split()) == {"done"}
