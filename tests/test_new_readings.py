"""A run that a release began, whose items this one reads in another way."""

import json

import pytest

from tests.project import UNTIL_GO, eventually, toml
from tests.test_releases import COMMITS, release  # noqa: F401

pytestmark = pytest.mark.parametrize("release", COMMITS[1:], indirect=True)

LOG = 'echo "$FANSUP_UNIT" >>ran.log'


@pytest.fixture
def old(project, release):  # noqa: F811
    return lambda *args, code=0: release.fansup(project, "run", "plan.toml", *args, code=code)


def phase(name, keys, line=LOG):
    return f'[[phase]]\nname = "{name}"\nshell = {toml(line)}\n{keys}\n'


def waits(project, *args, named):
    """Nothing starts, changes or leaves, however often the plan is run, and the units are named."""
    ran, states = project.lines("ran.log"), project.states()
    for _ in range(2):
        said = project.run(*args)
        assert "0 new, 0 changed, 0 gone" in said
        assert all(words in said for words in named), said
        assert (project.lines("ran.log"), project.states()) == (ran, states)


def test_what_where_adds_or_drops_waits_but_a_new_item_does_not(project, old):
    project.write("t.csv", "id,passes\na,FALSE\nb,\nc,TRUE\n")
    project.plan(
        phase("open", 'for_each = { file = "t.csv", where = "not item.passes" }')
        + phase("shut", 'for_each = { file = "t.csv", where = "item.passes" }\nrepeat = 2')
    )
    old()
    project.write("result", "By hand.")
    project.ctl("done", "open:b", "--result", "result")
    assert "open:a" not in project.states()
    waits(project, named=["adds open:a.", "drops shut:a, shut:a@2."])

    project.write("t.csv", "id,passes\na,FALSE\nb,\nc,TRUE\nd,no\n")
    project.run()
    assert project.lines("ran.log")[5:] == ["open:d"]
    project.run("--rerun-changed")
    assert project.lines("ran.log")[6:] == ["open:a"]
    assert set(project.states()) == {"open:a", "open:b", "open:d", "shut:c", "shut:c@2"}
    assert "another way" not in project.run()


def test_a_reload_releases_nothing_and_a_dropped_unit_that_has_not_run_never_does(project, old):
    project.write("t.csv", "id,passes\na,TRUE\nb,FALSE\n")
    project.plan(
        phase("open", 'for_each = { file = "t.csv", where = "not item.passes or item.id == \'a\'" }')
        + phase("shut", 'for_each = { file = "t.csv", where = "item.passes" }', f"{LOG}; {UNTIL_GO}")
    )
    old("--only", "open:*", code=None)
    run = project.start()
    run.says("drops shut:b. They will not start.")
    eventually(lambda: len(project.lines("ran.log")) == 2)

    assert "0 new, 0 changed, 0 gone" in project.ctl("reload")
    project.touch("go")
    assert (run.wait(), project.lines("ran.log")) == (0, ["open:a", "shut:a"])


def test_a_phase_that_when_turns_on_or_off_waits(project, old):
    project.plan(
        phase("first", "", f"{LOG}; echo no")
        + phase("deploy", 'when = "vars.deploy"')
        + phase("fed", 'when = "vars.deploy"\nfor_each.phase = "first"')
        + phase("dry", 'when = "not vars.deploy"')
        + phase("unfed", 'when = "not vars.deploy"\nfor_each.phase = "first"')
        + phase("yes", 'needs = ["first"]\nwhen = "phases.first[0].result"')
        + phase("no", 'needs = ["first"]\nwhen = "not phases.first[0].result"')
    )
    old("--var", "deploy=false")
    ran = project.lines("ran.log")
    for _ in range(2):
        said = project.run("--var", "deploy=false")
        assert (project.lines("ran.log"), set(project.states())) == (ran, {"first", "deploy", "fed", "yes"})
    for words in "drops deploy", "drops fed", "drops yes", "adds dry", "adds unfed", "adds the units of no":
        assert words in said

    project.run("--var", "deploy=false", "--rerun-changed")
    assert set(project.states()) == {"first", "dry", "unfed", "no"}


def test_what_a_stored_result_feeds_waits_and_keeps_its_dependencies(project, old):
    tasks = [{"id": "a", "ok": ""}, {"id": "b", "ok": "", "depends_on": ["a"]}, {"id": "c", "ok": "no"}]
    project.write("tasks", json.dumps(tasks))
    each = 'for_each = {{ phase = "plan", split = "json", where = "{}", after = "needs" }}\n'
    project.plan(
        phase("plan", "", "cat tasks")
        + phase("open", each.format("not item.ok") + 'prompt = "{{ after | length }}"')
        + phase("shut", each.format("item.ok"))
    )
    old()
    waits(project, named=["adds open:#", "drops shut:#"])

    project.run("--rerun-changed")
    assert sorted(id[:4] for id in project.states()) == ["open", "open", "open", "plan"]


def test_the_tasks_bodies_and_order_that_a_checklist_gains_wait(project, old):
    project.write(
        "t.md", "# Implementation Plan\n1. [ ] 1. a\n  - Use oak.\n\nMore:\n- [ ]* 2. b\n- [ ] 3. c\n"
    )
    project.plan(phase("w", 'for_each = { file = "t.md", format = "checklist" }'))
    old()
    waits(project, named=["adds w:2. b"])

    project.run("--rerun-changed")
    assert project.lines("ran.log")[2:] == ["w:1. a", "w:2. b"]


def test_a_sarif_file_that_ran_as_lines_waits(project, old):
    project.write("lint.sarif", '{"runs": [{"results": [{"id": "a", "rank": 2.50}]}]}')
    project.plan(phase("w", 'for_each.file = "lint.sarif"'))
    old()

    waits(project, named=["adds w:a", 'drops w:{"runs"'])


def test_numbers_with_a_last_zero_keep_their_units(project, old):
    project.write("t.json", '[{"v": 1.10}, 2.50, [1e3]]')
    project.plan(phase("w", 'for_each.file = "t.json"\nprompt = "{{ item }}"'))
    old()

    waits(project, named=[])
