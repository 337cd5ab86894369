"""Files in the shapes that Kiro, spec-kit, Task Master, beads and linters write."""

import json

import pytest

from tests.plan.desk import AGENT, CAT, phase

KIRO = """\
# Implementation Plan

- [x] 1. Lay out the shed
  - [x] 1.1 Pour the floor
  - [ ]* 1.2 Test the floor
    - _Requirements: 1.1_
- [-] 2. Raise the walls


  - [x] 2.1 North wall
  - [ ] 2.2 South wall
- [x] 3. Fit the roof
- [~] 3.1 Lay the tiles
  - _Requirements: 3.2_
- [ ]\\* 3.2 Test the tiles
- [x]* 3.3 Test the gutter
- [ ] 4. Checkpoint
"""
SPEC_KIT = """\
## Phase 1: Setup

- [ ] T001 Buy timber
- [ ] T002 [P] Borrow a saw
- [ ] **T003** [P] Borrow a drill

## Phase 2: Story 1

- [X] T004 Clear the yard
- [ ] T005 [P] [US1] Cut the posts
- [ ] T006 [US1] [P] Cut the rails
- [ ] T007 [P] [US1] Cut the pegs
- [ ] T008 [P] [US1] Sand them (depends on T004-T006)
- [ ] T009 [US1] Join them

## Key

- **[P]**: needs no other task
- [P] marks work for a second pair of hands
"""
CHECKLIST = 'file = "tasks.md", format = "checklist"'


def graph(units):
    """Each unit's dependencies, by the first word of their names."""

    def word(id):
        return id.removeprefix("work:").split()[0].strip("*")

    return {word(unit.id): " ".join(map(word, unit.after)) for unit in units}


def load(desk, keys):
    plan = desk.load(phase(f"{CAT}for_each = {{ {keys} }}"))
    return graph(plan.units["work"]), plan.warnings


def test_kiros_optional_begun_and_left_over_tasks_run_in_turn(desk):
    desk.write("tasks.md", KIRO)

    assert load(desk, CHECKLIST) == ({"1.2": "", "2.": "1.2", "3.1": "2.", "3.2": "3.1", "4.": "3.2"}, [])
    assert [unit.item for unit in desk.units(f"{{ {CHECKLIST} }}")[:2]] == [
        {"title": "1.2 Test the floor", "body": "- _Requirements: 1.1_", "section": "Implementation Plan"},
        {
            "title": "2. Raise the walls",
            "body": "- [x] 2.1 North wall\n- [ ] 2.2 South wall",
            "section": "Implementation Plan",
        },
    ]
    assert load(desk, CHECKLIST + ', where = "not item.optional"')[0] == {"2.": "", "3.1": "2.", "4.": "3.1"}


@pytest.mark.parametrize("more", ["", ', after = "depends on"'])
def test_spec_kits_tasks_run_in_turn_except_where_they_are_marked_parallel(desk, more):
    desk.write("tasks.md", SPEC_KIT)

    assert load(desk, CHECKLIST + more) == (
        {
            "T001": "",
            "T002": "T001",
            "T003": "T001",
            **dict.fromkeys(["T005", "T006", "T007"], "T002 T003"),
            "T008": "T002 T003 T005 T006",
            "T009": "T005 T006 T007 T008",
        },
        [],
    )


def test_the_order_of_the_file_is_not_forced_on_every_plan(desk):
    desk.write("tasks.md", SPEC_KIT)
    stated, _ = load(desk, CHECKLIST + ', after = "item.depends_on"')
    reading = phase(AGENT + f'permissions = "read"\nprompt = "{{{{ item }}}}"\nfor_each = {{ {CHECKLIST} }}')

    assert {name: after for name, after in stated.items() if after} == {"T008": "T005 T006"}
    assert not any(unit.after for unit in desk.load(reading).units["work"])
    desk.write("tasks.md", "- [ ] 1. Mow\n- [ ] 2. Rake\n")
    assert load(desk, CHECKLIST) == ({"1.": "", "2.": ""}, [])


def test_a_dependency_on_a_later_task_is_pointed_out(desk):
    desk.write("tasks.md", "- [ ] T001 Paint (depends on T002)\n- [ ] T002 Prime\n")

    assert "stands above it" in load(desk, CHECKLIST)[1][0]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("- [x] Done\n  - [ ] Left over\n  - [x] Not this", "3"),
        ("- [-] Given up", "2"),
        ("- [~] 2.1 ~~Given up~~", "2"),
        ("### [ ] In a heading", "2"),
        ("- **[ ] Bold**", "2"),
        ("\n| Task | State |\n|---|---|\n| Mow | [ ] |", "5"),
        ("```\n- [ ] After a fence that is never closed", "3"),
        ("<!-- note\n- [ ] After a comment that is never closed", "3"),
    ],
)
def test_an_open_box_that_is_no_task_is_named(desk, text, lines):
    desk.write("tasks.md", f"- [ ] a\n{text}\n")
    units, (warning,) = load(desk, CHECKLIST)

    assert list(units) == ["a"]
    assert f"not run, in line {lines}." in warning


def test_a_body_that_is_indented_less_than_markdown_wants_is_kept(desk):
    desk.write("tasks.md", "1. [ ] a\n  - Use oak.\n\n  After: b\n2. [ ] b\n\nProse.\n")
    first, second = desk.units(f'{{ {CHECKLIST}, after = "after" }}')

    assert (first.item["body"], first.after, second.item["body"]) == (
        "- Use oak.\n\nAfter: b",
        ("work:b",),
        "",
    )


def test_two_open_tasks_with_one_title_are_refused_with_their_lines(desk):
    desk.write("tasks.md", "# A\n- [ ] Test\n# B\n- [ ] Test\n")

    error = desk.error(phase(f"{CAT}for_each = {{ {CHECKLIST} }}"))

    assert 'line 4 is a duplicate of tasks.md line 2: both are "Test"' in error
    assert "Reword or number one" in error


@pytest.mark.parametrize(
    "body",
    [
        "After:\n- a, first\n- b",
        "After:\n\n* a, first\n* b\n\nThen some prose.",
        "**After:**\n1. a, first\n2. b",
        "- After:\n  - a, first\n  - b\n- Use oak",
        "After:\n  a, first\n  b",
        "After: a, first;\nb",
        "_After_: `a, first`; **b**.",
        "After: a, first\nAfter: b\n- Use oak",
    ],
)
def test_dependencies_may_be_listed_under_their_label(desk, body):
    indented = body.replace("\n", "\n  ")
    desk.write("tasks.md", f"- [ ] c\n  {indented}\n- [ ] a, first\n  After: none\n- [ ] b\n")

    assert load(desk, CHECKLIST + ', after = "after"') == ({"c": "a, b", "a,": "", "b": ""}, [])


def test_a_numbered_task_can_be_named_by_its_number(desk):
    desk.write("tasks.md", "- [ ] 1. a\n  - [ ] 1.1 b\n- [ ] T007 c\n- [ ] d\n  After: 1.1, T007\n")

    assert load(desk, CHECKLIST + ', after = "after"')[0]["d"] == "1. T007"


def test_a_task_master_task_that_waits_for_a_subtask_waits_for_its_task(desk):
    tasks = [
        {"id": 1, "dependencies": ["1.1"], "subtasks": [{"id": 1}, {"id": 2}]},
        {"id": "2", "dependencies": [1.2], "subtasks": []},
    ]
    desk.write("t.json", json.dumps({"master": {"tasks": tasks}}))

    assert load(desk, 'file = "t.json", at = "master.tasks", after = "dependencies"')[0] == {
        "1": "",
        "2": "1",
    }
    assert 'Set after = "dependencies"' in load(desk, 'file = "t.json", at = "master.tasks"')[1][0]


def test_an_item_that_uses_another_usual_name_for_the_field_still_waits(desk):
    tasks = [
        {"id": "a", "requires": ["python"]},
        {"id": "b", "depends_on": ["a"]},
        {"id": "c", "needs": ["b"]},
    ]
    desk.write("t.json", json.dumps(tasks))
    units, (warning,) = load(desk, 'file = "t.json", after = "needs"')

    assert units == {"a": "", "b": "a", "c": "b"}
    assert '"depends_on"' in warning


def issue(id, status="open", **links):
    dependencies = [
        {"issue_id": id, "depends_on_id": other, "type": type.replace("_", "-")}
        for type, other in links.items()
    ]
    return {"id": id, "status": status, "dependency_count": 0} | (
        {"dependencies": dependencies} if links else {}
    )


BLOCKERS = "item.dependencies | selectattr('type', 'eq', 'blocks') | map(attribute='depends_on_id')"


def test_the_hint_for_beads_gives_an_expression_that_works(desk):
    issues = [
        issue("s-a", blocks="s-c", related="s-b"),
        issue("s-b", blocks="s-d", discovered_from="s-a"),
        issue("s-c"),
        issue("s-d", "closed"),
        issue("s-e") | {"dependencies": None},
    ]
    desk.write("t.jsonl", "\n".join(map(json.dumps, issues)))
    keys = """file = "t.jsonl", where = "item.status != 'closed'", after = "{}" """

    assert f'after = "{BLOCKERS}".' in desk.error(
        phase(f"{CAT}for_each = {{ {keys.format('dependencies')} }}")
    )
    assert load(desk, keys.format(BLOCKERS)) == ({"s-a": "s-c", "s-b": "", "s-c": "", "s-e": ""}, [])
    desk.write("t.jsonl", json.dumps(issue("s-a")))
    assert load(desk, keys.format(BLOCKERS))[0] == {"s-a": ""}


TASKS = 'list = [{ id = "a" }, { id = "b", soft = ["a"] }, { id = "c", hard = ["a"], soft = ["b"] }]'


@pytest.mark.parametrize("after", ["item.hard + item.soft", "item.get('hard', []) + item.soft | default([])"])
def test_in_an_expression_a_field_that_an_item_lacks_lists_nothing(desk, after):
    assert load(desk, f'{TASKS}, after = "{after}"') == ({"a": "", "b": "a", "c": "a b"}, [])


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ("item.sotf", 'Did you mean "soft"'),
        ("item.soft |", "expected token"),
        ("item.soft + phases", "only `item` and `vars`"),
        ("item.soft | map(attribute='id')", 'has no field "id"'),
    ],
)
def test_a_mistake_in_the_expression_is_named(desk, after, words):
    assert words in desk.error(phase(f'{CAT}for_each = {{ {TASKS}, after = "{after}" }}'))


SARIF = {
    "version": "2.1.0",
    "runs": [
        {"tool": {}, "results": [{"ruleId": "A"}, {"ruleId": "B"}]},
        {"tool": {}, "results": None},
        {"tool": {}, "results": [{"ruleId": "C"}]},
    ],
}


@pytest.mark.parametrize(
    ("keys", "rules"),
    [
        ("", "ABC"),
        (', at = "runs[0].results"', "AB"),
        (", at = \"$.runs[2]['results'][*]\"", "C"),
        (', at = ".runs[].results[]"', "ABC"),
        (', format = "yaml", at = "runs[*].results"', "ABC"),
    ],
)
def test_a_sarif_file_gives_its_findings(desk, keys, rules):
    desk.write("lint.sarif", json.dumps(SARIF, indent=1))

    assert [unit.item["ruleId"] for unit in desk.units(f'{{ file = "lint.sarif" {keys} }}')] == list(rules)
    assert 'format = "sarif"' in load(desk, 'file = "lint.sarif", format = "json"')[1][0]


@pytest.mark.parametrize(
    ("printed", "keys"),
    [
        ([{"line": 1}, {"line": 2}, {"line": 3}], 'format = "json"'),
        ([{"line": 1}, {"line": 2}, {"line": 2}, {"line": 3}], 'format = "json"'),
        ({"Issues": [1, 2, 3], "errors": []}, 'at = "Issues"'),
        (SARIF, 'format = "sarif"'),
    ],
)
def test_a_linter_that_exits_1_gives_its_findings(desk, printed, keys):
    desk.write("out", json.dumps(printed))

    assert len(desk.units(f'{{ command = "cat out; exit 1", {keys} }}')) == 3


@pytest.mark.parametrize(
    ("printed", "code", "format"),
    [('[{"line": 1},', 1, "json"), ('{"errors": ["no"]}', 1, "json"), ("[]", 1, "json"), ("a\n", 1, "lines")],
)
def test_output_that_may_be_a_crashs_is_refused(desk, printed, code, format):
    desk.write("out", printed)

    assert "it exited 1" in desk.error(
        phase(f'{CAT}for_each = {{ command = "cat out; exit {code}", format = "{format}" }}')
    )


def test_the_remedy_for_another_exit_code_works(desk):
    desk.write("lint it", "echo '[1, 2]'; exit 16")
    error = desk.error(phase(CAT + 'for_each = { command = ["sh", "lint it"], format = "json" }'))
    remedy = error.partition("write ")[2].removesuffix(".")

    assert desk.names(f'{{ {remedy}, format = "json" }}') == ["1", "2"]
