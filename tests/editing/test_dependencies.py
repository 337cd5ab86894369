"""Tasks that come after other tasks, and get their code."""

import json

import pytest

from tests.editing.repository import units
from tests.project import toml

DIAMOND = {"top": ["left", "right"], "left": ["root"], "right": ["root"], "root": []}
LIST_AND_WRITE = "echo $(ls *.task 2>/dev/null); touch $ID.task"


def plan(project, line, graph, more=""):
    project.write("tasks.log", json.dumps([{"id": id, "needs": needs} for id, needs in graph.items()]))
    each = 'for_each = { file = "tasks.log", format = "json", after = "needs" }'
    project.plan(f'[[phase]]\nname = "t"\nshell = {toml(line)}\n{each}\nenv.ID = "{{{{ item.id }}}}"\n{more}')


@pytest.mark.slow
@pytest.mark.parametrize("land", ["", 'land = "sprint"'])
def test_a_unit_has_the_code_of_all_its_dependencies(project, repository, land):
    plan(project, LIST_AND_WRITE, DIAMOND, f"worktree = true\n{land}")
    project.run()

    assert project.results()["t:top"] == "left.task right.task root.task"
    assert {unit.checkout.changed_files for unit in units(project).values()} == {1}
    assert not [path for path in repository.worktrees() if path.suffix == ".merge"]


def test_landing_later_keeps_the_order_of_the_dependencies(project, repository):
    line = "echo $ID >$ID.task; case $ID in root|top) echo $ID >>notes.txt;; esac"
    plan(project, line, DIAMOND, "worktree = true")
    project.run()
    plan(project, line, DIAMOND, 'worktree = true\nland = "sprint"')
    project.run()

    subjects = repository.git("log", "--reverse", "--format=%s", "main..sprint").split()
    assert subjects == ["t:root", "t:left", "t:right", "t:top"]
    assert repository.show("sprint", "notes.txt") == "first\nroot\ntop"


def test_dependencies_whose_branches_conflict_fail_their_dependent_and_are_named(project, repository):
    graph = {"other": [], "left": [], "right": [], "top": ["other", "left", "right"]}
    plan(project, "touch $ID.task; [ $ID = other ] || echo $ID >notes.txt", graph, "worktree = true")
    project.run(code=1)

    top = units(project)["t:top"]
    assert top.error.endswith("its dependencies t:left and t:right conflict in notes.txt")
    assert top.attempts == 0


def test_a_failure_skips_what_comes_after_it_until_it_is_mended(project):
    more = """env.SEEN = "{{ after | map(attribute='result') | join('+') }}" """
    plan(project, '[ $ID != left -o -e mended ] && echo "$ID($SEEN)"', DIAMOND, more)

    assert "a unit that they come after is not done" in project.run(code=1)
    assert project.states() == {"t:top": "skipped", "t:left": "failed", "t:right": "done", "t:root": "done"}
    project.touch("mended")
    project.run("--retry-failed")

    assert project.results()["t:top"] == "top(left(root())+right(root()))"
    assert project.events()[0]["changed"] == 0


def test_a_planner_can_give_the_tasks(project):
    tasks = [{"id": 2, "needs": [1]}, {"id": 1, "needs": []}]
    answers = {"good": {"notes": [], "plan": {"tasks": tasks}}, "bad": {"plan": {"tasks": tasks[:1]}}}
    for name, answer in answers.items():
        project.write(name, json.dumps(answer))
    build = """
    [[phase]]
    name = "build"
    for_each = { phase = "work", at = "plan.tasks", after = "needs" }
    command = ["sh", "-c", "echo $0 >>order", "{{ item.id }}"]
    """
    project.shell("cat $FANSUP_ITEM", answers, build, run="concurrency = 1")
    project.run(code=1)

    assert project.lines("order") == ["1", "2"]
    assert '"2" comes after "1", but no item has that id' in units(project)["build:bad"].error
