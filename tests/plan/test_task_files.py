"""Task lists as people keep them, and the dependencies in them."""

import json

import pytest

from tests.plan.desk import CAT, phase

CHECKLIST = """\
---
title: Sprint 12
---
Some prose, with a [x](link).

## Backend

- [x] Set up the database
- [ ] Add `POST /login`\x20\x20
  It returns a token.

  - [ ] Hash the password
  - After: Set up the database
* [ ] Add logout, too
  after: Add `POST /login`

```md
- [ ] Only an example
```

<!--
- [ ] Put off
-->

Frontend
--------
1. [ ] Draw the form
\t**After:** Add logout, too; Add `POST /login`
2. [X] Choose colours
- A note
"""
TASK_MASTER = {
    "master": {
        "tasks": [
            {"id": 1, "title": "Set up", "status": "done", "dependencies": [], "subtasks": [{"id": 1}]},
            {"id": 2, "title": "Parse", "status": "pending", "dependencies": [1], "subtasks": []},
            {"id": "3", "title": "Print", "status": "pending", "dependencies": ["1", 2]},
        ],
        "metadata": {"created": "2025-06-13T23:52:56.848Z"},
    },
    "v1.2": {"tasks": [{"id": 9}]},
}


def items(desk, name, text, keys=""):
    desk.write(name, text.encode())
    return [unit.item for unit in desk.units(f'{{ file = "{name}" {keys} }}')]


def error(desk, name, text, keys=""):
    desk.write(name, text.encode())
    return desk.error(phase(f'{CAT}for_each = {{ file = "{name}" {keys} }}'))


def warnings(desk, each):
    return desk.load(phase(f"{CAT}for_each = {each}")).warnings


def graph(units):
    return {unit.id[5:]: [id[5:] for id in unit.after] for unit in units}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_checklist_gives_its_open_tasks(desk, ending):
    desk.write("PRD.md", CHECKLIST.replace("\n", ending).encode())
    each = '{ file = "PRD.md", format = "checklist", after = "after" }'
    units = desk.units(each)

    assert units[0].item == {
        "title": "Add `POST /login`",
        "body": "It returns a token.\n\n- [ ] Hash the password\n- After: Set up the database",
        "section": "Backend",
    }
    assert graph(units) == {
        "Add `POST /login`": [],
        "Add logout, too": ["Add `POST /login`"],
        "Draw the form": ["Add logout, too", "Add `POST /login`"],
    }
    assert (units[2].item["section"], [unit.chain for unit in units]) == ("Frontend", [2, 1, 0])
    assert warnings(desk, each) == []


def test_checkboxes_that_are_not_run_are_warned_of(desk):
    text = "- [ ] a\n-[ ] b\n- [] c\n- [~] d\n- Group\n  - [ ] e\n"

    assert items(desk, "t.md", text, ', format = "checklist"') == [{"title": "a", "body": "", "section": ""}]
    assert "in line 2, 3, 4, 6" in warnings(desk, '{ file = "t.md", format = "checklist" }')[0]
    assert "every task is ticked" in error(desk, "t.md", "- [x] a\n", ', format = "checklist"')


def test_what_is_read_as_lines_but_looks_like_more_gets_a_warning(desk):
    desk.write("PRD.md", "## Tasks\n- [x] a\n- [ ] b\n")
    command = """command = ["echo", '[{"number": 7, "labels": []}]']"""

    assert 'for_each.format to "checklist"' in warnings(desk, '{ file = "PRD.md" }')[0]
    assert 'for_each.format to "json"' in warnings(desk, f"{{ {command} }}")[0]
    assert warnings(desk, '{ file = "PRD.md", format = "lines" }') == []
    assert 'for_each.format to "checklist"' in error(desk, "repeats.md", CHECKLIST)
    assert desk.names(f'{{ {command}, format = "json", id = "number" }}') == ["7"]
    assert desk.names("""{ command = 'printf "id,n\\na,1"', format = "csv" }""") == ["a"]


def test_task_masters_file_with_done_tasks_left_out(desk):
    text = json.dumps(TASK_MASTER, indent=2)
    assert 'for_each.at = "master.tasks" or "v1.2.tasks"' in error(desk, "tasks.json", text)
    assert 'Did you mean "tasks"' in error(desk, "tasks.json", text, ', at = "master.task"')
    assert "is not an array" in error(desk, "tasks.json", text, ', at = "master"')
    assert items(desk, "tasks.json", text, ', at = "v1.2.tasks"') == [{"id": 9}]
    assert items(desk, "tasks.json", text, ', at = "master.tasks.0.subtasks"') == [{"id": 1}]

    keys = """at = "master.tasks", after = "dependencies", where = "item.status != 'done'" """
    assert graph(desk.units(f'{{ file = "tasks.json", {keys} }}')) == {"2": [], "3": ["2"]}


def test_a_cell_of_a_table_can_list_several(desk):
    desk.write("t.csv", 'ID,Depends on\n1,\n2,1\n3,"1, 2"\n4,2 3\n')

    units = desk.units('{ file = "t.csv", after = "Depends on" }')

    assert graph(units) == {"1": [], "2": ["1"], "3": ["1", "2"], "4": ["2", "3"]}


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ({"a": ["b"], "b": ["c"], "c": ["a"], "d": []}, 'cycle: "a" after "b" after "c" after "a"'),
        ({"a": ["a"]}, 'cycle: "a" after "a"'),
        (
            {"parse": [], "b": ["prase"]},
            '"b" comes after "prase", but no item has that id. Did you mean "parse"',
        ),
    ],
)
def test_a_cycle_or_an_unknown_id_is_named(desk, tasks, words):
    text = json.dumps([{"id": id, "needs": needs} for id, needs in tasks.items()])

    assert words in error(desk, "t.json", text, ', after = "needs"')
    assert 'Did you mean "needs"' in error(desk, "t.json", text, ', after = "need"')


def test_yaml_keeps_values_as_they_were_typed(desk):
    text = """\
defaults: &usual {model: sonnet, retries: 2}
tasks:
  - id: 007
    <<: *usual
    model: opus
    values: [no, 1.10, 1.5, 12, -3, 0x1F, 1e3, 12:30, 2025-01-02, true, "true", null, !!str 5]
    prompt: |
      One.
      Two.
  - plain
"""
    first, second = items(desk, "t.yml", text)

    assert first.pop("values") == [
        *("no", "1.10", 1.5, 12, -3, "0x1F", "1e3", "12:30", "2025-01-02", True, "true", None, "5")
    ]
    assert (first, second) == (
        {"id": "007", "model": "opus", "retries": 2, "prompt": "One.\nTwo.\n"},
        "plain",
    )


def test_yaml_warns_where_a_number_is_taken_for_a_comment(desk):
    desk.write("t.yaml", "- é ü\n- Fix issue #12\n- Other # a comment\n")

    (warning,) = warnings(desk, '{ file = "t.yaml" }')

    assert warning.startswith("t.yaml:2: YAML drops")


LAUGHS = "a0: &a0 [lol, lol]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("- !!python/object/apply:os.getpid []", "t.yaml:1: the tag"),
        ("- id: a\n  id: b", 't.yaml:2: the key "id" is there twice'),
        ("- title: Fix: this", "t.yaml:1: not valid YAML"),
        ("- a\n---\n- b", "t.yaml:3: a second document"),
        ("- {{ item }}", "this key is not text"),
        ("- &a [*a]", "names no anchor"),
        ("- a\x07", "control character"),
        ("just words", "there is no list"),
        ("# nothing", "holds no items"),
        pytest.param(LAUGHS, "aliases multiply", id="laughs"),
        pytest.param("[" * 200, "nested too deeply", id="deep"),
        pytest.param("[" * 100_000, "nest", id="deeper"),
    ],
)
def test_yaml_that_cannot_be_used_is_refused_with_its_cause(desk, text, words):
    assert words in error(desk, "t.yaml", text)
