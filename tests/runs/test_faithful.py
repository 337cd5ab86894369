"""Nothing is dropped, cut or changed in silence, on the way in or on the way to a child."""

import json
import os
import pty
import subprocess

import pytest

from fansup.plan.units.ids import digest
from tests.editing.repository import Repository
from tests.project import FANSUP, UNTIL_GO, eventually, toml

QUOTED = r'"caf\303\251.py"'
SPLIT = """
[[phase]]
name = "each"
for_each = { phase = "work", split = "json" }
command = ["echo", "{{ item.v }}", "{{ item }}", "{{ item.v > 1.05 }}"]
"""


def test_a_path_that_git_has_quoted_reaches_the_command_as_it_is_on_disk(project):
    repository = Repository(project, {"café.py": "one", 'say "hi".py': "two"})
    listed = repository.git("ls-files", "*.py")
    assert QUOTED in listed

    events = project.fansup("map", "--json", "--", "cat", input=listed).stdout
    assert '"unit":"map:café.py"' in events

    project.plan(
        '[[phase]]\nname = "w"\nfor_each.command = "git ls-files *.py"\ncommand = ["cat", "{{ item }}"]'
    )
    project.run()
    assert project.results() == {"w:café.py": "one", 'w:say "hi".py': "two"}


def test_a_unit_that_ran_with_a_quoted_path_keeps_its_id_and_is_not_paid_for_again(project):
    phase = '[[phase]]\nname = "w"\nshell = "echo \\"$FANSUP_ITEM\\" >>ran.log"\n'
    project.plan(phase + f"for_each = {toml([QUOTED])}")  # The first release read the line like this.
    project.run()
    project.write("list.txt", QUOTED)
    project.plan(phase + 'for_each.file = "list.txt"')

    assert "they keep those ids" in project.run()
    assert (project.states(), len(project.lines("ran.log"))) == ({f"w:{QUOTED}": "done"}, 1)
    project.run("--rerun-changed")
    assert project.states() == {"w:café.py": "done"}


@pytest.mark.parametrize("more", ["", 'result = "json"'])
def test_the_numbers_of_an_answer_keep_their_spelling_and_their_units_keep_their_ids(project, more):
    project.shell("""echo '[{"v": 1.10}, {"v": 1e999}, {"v": 1.1}]'""", more=more + SPLIT)
    project.run()

    results = project.results()
    assert list(results.values())[1:] == [f'{v} {{"v": {v}}} true' for v in ("1.10", "1e999", "1.1")]
    assert list(results)[1] == f"each:a#{digest({'v': 1.1})}"
    assert '"item":{"v":1.10}' in project.fansup("results", "plan.toml", "--json").stdout
    assert "0 new, 0 changed, 0 gone" in project.run()


@pytest.mark.parametrize(
    ("line", "split", "said"),
    [
        (r"printf 'caf\351\n'", "lines", "bytes that were not UTF-8"),
        (r"""printf '["caf\351"]'""", "json", "bytes that were not UTF-8"),
        (r"""printf %s '["\ud83d"]'""", "json", "half of a surrogate pair"),
    ],
)
def test_what_is_no_text_is_not_replaced_in_silence(project, line, split, said):
    later = f'[[phase]]\nname = "b"\nshell = "true"\nfor_each = {{ phase = "work", split = "{split}" }}'
    project.shell(line, more=later)

    assert said in project.run()


def test_a_planner_that_names_its_field_otherwise_is_still_followed(project):
    tasks = [
        {"id": "b", "depends_on": ["a"], "done": "no"},
        {"id": "a", "done": "No"},
        {"id": "c", "done": "yes"},
    ]
    each = 'for_each = { phase = "work", split = "json", after = "needs", where = "not item.done" }'
    later = f'[[phase]]\nname = "b"\n{each}\nshell = "cat >>ran.log"\nprompt = "{{{{ item.id }}}}"'
    project.write("tasks", json.dumps(tasks))
    project.shell("cat tasks", more=later, run="concurrency = 1")

    assert 'what their "depends_on" lists' in project.run()
    assert "".join(project.lines("ran.log")) == "ab"


def test_a_key_that_an_answer_has_twice_brings_a_warning(project):
    project.shell("""echo '{"bug": 1, "bug": 2}'""", more='result = "json"')

    assert 'its JSON has "bug" twice' in project.run()


@pytest.mark.parametrize(
    ("answer", "code", "said"),
    [
        ('{"a": 1}\n{"a": 22}\n', 0, "only the longest is kept"),
        ("```json\n[1]\n```\nAlso:\n```json\n[2, 3", 1, "is cut off"),
        ('Example: {"file": "example.py", "line": 1}\nAnswer: [{"file": "a', 1, "is cut off"),
        ('{"a": 1} as asked [', 0, "1 done"),
    ],
)
def test_json_beside_the_value_that_is_used_is_not_dropped_in_silence(project, answer, code, said):
    project.write("answer", answer)
    project.shell("cat answer", more='result = "json"')

    assert said in project.run(code=code)


def test_a_table_whose_only_item_may_be_the_header_names_the_key_that_settles_it(project):
    project.write("a.csv", "Task,\nFix login,urgent\n")
    project.plan('[[phase]]\nname = "w"\nshell = "true"\nfor_each.file = "a.csv"')

    assert "for_each.header" in project.fansup("run", "plan.toml", code=2).stderr


def test_a_search_that_finds_nothing_gives_no_items(project):
    Repository(project, {"a.py": "new"})
    phase = '[[phase]]\nname = "w"\nshell = "true"\nfor_each.command = ["git", "grep", "-l", "old", {}]\n'
    project.plan(phase.format('"a.py"'))
    assert "set for_each.allow_empty" in project.fansup("run", "plan.toml", code=2).stderr
    project.plan(phase.format('"a.py"') + "for_each.allow_empty = true")
    project.run()
    project.plan(phase.format('"--no-such-flag"') + "for_each.allow_empty = true")
    project.run(code=2)


def test_check_shows_a_directory_that_is_not_known_yet_as_it_is_written(project):
    later = '[[phase]]\nname = "b"\nfor_each.phase = "work"\ncwd = "{{ source.cwd }}"\nshell = "true"'
    project.shell("true", more=later)

    assert "in: {{ source.cwd }}" in project.fansup("check", "plan.toml").stdout


@pytest.mark.parametrize("verb", ["run", "status", "results"])
def test_json_on_a_terminal_has_escapes_in_place_of_control_characters(project, verb):
    item = "a\x9b\u202eb"
    project.shell("true", [item])
    if verb != "run":
        project.run()
    reader, terminal = pty.openpty()
    subprocess.run([FANSUP, verb, "plan.toml", "--json"], cwd=project.path, env=project.env, stdout=terminal)
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader), os.close(terminal)

    assert json.dumps(f"work:{item}") in shown
    assert not {"\x9b", "\u202e"} & set(shown)


def test_an_item_that_no_variable_can_hold_is_not_dropped_in_silence(project):
    big = f"for_each = [{{ id = 1, text = '{'x' * 200_000}' }}]\n"
    project.plan(f'[[phase]]\nname = "w"\ncommand = ["cat"]\nprompt = "{{{{ item.text }}}}"\n{big}')
    assert "FANSUP_ITEM is not set" in project.run()
    project.plan(f'[[phase]]\nname = "v"\ncommand = ["true"]\n{big}')
    assert "could not be started" in project.run(code=1)


def test_a_child_gets_the_variables_that_macos_would_remove(project):
    project.shell(f'echo "$DYLD_LIBRARY_PATH"; {UNTIL_GO}', more='env = { DYLD_LIBRARY_PATH = "/opt/a b" }')
    run = project.start()
    project.until(running=1)
    assert any("DYLD_LIBRARY_PATH=/opt/a b" in process.cmdline() for process in project.processes())
    project.touch("go")

    assert (run.wait(), project.results()) == (0, {"work:a": "/opt/a b"})


def test_a_unit_prints_only_its_released_fields_and_has_the_others_by_name(project):
    Repository(project, {})
    later = '[[phase]]\nname = "b"\nfor_each.phase = "work"\n'
    later += 'command = ["echo", "[{{ source.changed_files }}, {{ source }}]"]'
    project.shell("touch made", more="worktree = true\n" + later)
    project.run()

    count, printed = json.loads(project.results()["b:a"])
    assert (count, list(printed)) == (1, ["id", "item", "result", "cwd", "branch", "source"])


def test_a_result_that_no_template_uses_is_not_read(project):
    later = """
    [[phase]]
    name = "tidy"
    shell = "rm .fansup/plan/units/*/work*/1/stdout"
    [[phase]]
    name = "summary"
    command = ["echo", "{{ phases.tidy | length }} {{ phases.work[0].item }}"]
    """
    project.shell("head -c 2000000 /dev/zero", more=later)
    project.run(code=1)

    assert project.units()["summary"]["state"] == "done"


def test_a_long_answer_is_searched_beside_the_loop(project):
    """The first unit's answer takes many seconds to search, and the run still ends the second, and stops."""
    line = f"[ $FANSUP_ITEM = long ] && yes '[1x' | head -c 30000000 || ({UNTIL_GO}; echo [])"
    project.shell(line, ["long", "short"], 'result = "json"')
    run = project.start()
    eventually(lambda: project.stored().units[0].work.activity == "reading its answer")
    project.touch("go")
    project.until(done=1, running=1)

    project.fansup("stop", "plan.toml")
    assert run.wait() == 75
