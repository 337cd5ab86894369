"""Running a plan again, after it or its input has changed."""

import json

from tests.project import UNTIL_GO, eventually

WORK = """
    [[phase]]
    name = "work"
    for_each.file = "items.csv"
    shell = 'echo "$FANSUP_UNIT" >> ran; cat; ! [ -e "break-$FANSUP_UNIT" ]'
    prompt = "{{ vars.verb }} {{ item.text }}"

    [vars]
    verb = "say"
"""


def items(project, *rows):
    project.write("items.csv", "\n".join(["id,text", *rows]))


def ran(project):
    """The units that have run since the last look."""
    names = sorted(line.removeprefix("work:") for line in project.lines("ran"))
    project.write("ran", "")
    return names


def test_units_keep_their_work_when_items_are_reordered_added_edited_or_removed(project):
    project.plan(
        WORK + '[[phase]]\nname = "all"\ncommand = ["echo", "{{ phases.work | join(\' \', \'id\') }}"]'
    )
    items(project, "a,one", "b,two", "c,three")
    project.run()
    assert ran(project) == ["a", "b", "c"]

    items(project, "d,four", "c,three", "a,uno")
    assert "1 new, 1 changed, 1 gone" in project.run()
    assert ran(project) == ["d"]
    assert list(project.results().values())[:3] == ["say four", "say three", "say one"]

    project.run("--rerun-changed")
    assert ran(project) == ["a"]
    assert list(project.results().values()) == ["say four", "say three", "say uno", "work:d work:c work:a"]

    items(project, "b,two")
    assert "0 new" in project.run()
    assert ran(project) == []
    assert project.results()["work:b"] == "say two"


def test_a_failed_unit_stays_so_until_it_is_retried(project):
    project.plan(WORK)
    items(project, "a,one", "b,two")
    project.touch("break-work:b")
    project.run(code=1)
    (project.path / "break-work:b").unlink()
    assert "--retry-failed" in project.run(code=1)
    assert ran(project) == ["a", "b"]
    project.run("--retry-failed")
    assert ran(project) == ["b"]


def test_a_trial_of_the_first_units_is_carried_on_and_a_variable_changes_them(project):
    project.plan(WORK)
    items(project, "a,one", "b,two", "c,three")
    log = project.run("--first", "2", "--var", "verb=try it", code=75)
    assert "To carry on: fansup run plan.toml --var 'verb=try it'" in log
    assert ran(project) == ["a", "b"]
    assert "0 new, 2 changed" in project.run()
    assert list(project.results().values()) == ["try it one", "try it two", "say three"]


def test_a_fresh_run_sets_the_old_one_aside_and_a_state_folder_keeps_runs_apart(project):
    def results(folder):
        lines = project.fansup(
            "results", "plan.toml", "--json", "--state-dir", str(folder)
        ).stdout.splitlines()
        return [json.loads(line)["result"] for line in lines]

    project.plan(WORK)
    items(project, "a,one")
    project.run("--var", "verb=old")
    project.run("--state-dir", "elsewhere", "--var", "verb=other")
    project.run("--fresh")

    (aside,) = (project.path / ".fansup/plan/earlier").iterdir()
    assert [results(aside), results("elsewhere"), results(".fansup/plan")] == [
        ["old one"],
        ["other one"],
        ["say one"],
    ]


def test_moving_the_project_changes_no_unit(project):
    project.write("old/tool", "#!/bin/sh\necho x >> ran\n", executable=True)
    project.write("old/plan.toml", '[[phase]]\nname = "work"\ncommand = ["./tool"]')
    project.fansup("run", "old/plan.toml")
    (project.path / "old").rename(project.path / "new")
    assert "0 changed" in project.fansup("run", "new/plan.toml", "--rerun-changed").stdout
    assert project.lines("new/ran") == ["x"]


def test_hostile_items_stay_text_and_inside_the_state_folder(project):
    hostile = [
        "a b",
        "'\"",
        "$(touch run)",
        "`touch run`",
        "{{ 7*7 }}",
        "../../../up",
        "/abs",
        "-n",
        "..",
        "x\ny",
    ]
    hostile += ["é" * 400, "\x1b]0;title\x07", "A", "a"]
    project.write("items.json", json.dumps(hostile))
    project.plan("""
        [[phase]]
        name = "work"
        for_each.file = "items.json"
        command = ["sh", "-c", 'printf "%s|%s|" "$1" "$FANSUP_ITEM"; cat', "sh", "{{ item }}"]
        prompt = "{{ item | default }}"
    """)
    before = set(project.path.parent.rglob("*"))
    project.run()

    assert project.results() == {f"work:{item}": f"{item}|{item}|{item}" for item in hostile}
    state = project.path / ".fansup/plan"
    assert {path for path in project.path.parent.rglob("*") if state not in path.parents} - before == {
        state,
        state.parent,
    }
    assert len(list(state.glob("units/*/*/1"))) == len(hostile)


def test_an_adopted_attempt_is_charged_to_the_pool_that_it_was_started_on(project):
    refused = 'echo "Claude AI usage limit reached|4000000000" >&2; exit 1'
    line = f"[ -e second ] && exit 0; touch up; {UNTIL_GO}; {refused}"
    project.shell(line, "ab", 'pool = "old"', run="concurrency = 1")
    running = project.start()
    eventually((project.path / "up").exists)
    running.kill()
    project.touch("second")
    project.shell(line, "ab", 'pool = "new"', run="concurrency = 1")
    running = project.start()
    project.touch("go")
    assert running.wait() == 0
    assert "Limit L1 on old" in running.output
    assert project.states() == {"work:a": "done", "work:b": "done"}


def test_the_command_that_lists_the_items_runs_only_when_its_items_are_needed(project):
    project.write("items", "a\nb\n")
    lister = 'for_each.command = "echo >>listed; cat items"'
    project.plan(f"[[phase]]\nname = 'work'\nshell = '{UNTIL_GO}'\n{lister}", run="concurrency = 1")
    running = project.start()
    project.until(running=1)
    assert "already running" in project.fansup("run", "plan.toml", code=2).stderr
    running.kill()
    project.ctl("cancel", "work:b")
    project.fansup("stop", "plan.toml")
    assert (len(project.lines("listed")), list(project.states().values())) == (
        1,
        ["interrupted", "cancelled"],
    )

    project.write("items", "a\nb\nc\n")
    project.ctl("cancel", "work:c")
    assert (len(project.lines("listed")), project.states()["work:c"]) == (2, "cancelled")
